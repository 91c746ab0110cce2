package docs

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

// blocks returns the code blocks of a page that are in a language.
func blocks(page, language string) (found []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(page, -1) {
		found = append(found, match[1])
	}
	return found
}

// TestGuide checks that the guide quotes the examples, and that its commands print what it shows.
func TestGuide(t *testing.T) {
	t.Parallel()
	u := newUser(t, "examples/schema.sql", "./examples/...")
	guide, config := u.read("docs/guide.md"), u.read("examples/everwarm.yaml")
	sources := config
	for _, file := range []string{"schema.sql", "product/main.go", "leaderboard/main.go", "feed/homepage/homepage.go"} {
		sources += u.read("examples/" + file)
	}
	for _, quoted := range slices.Concat(blocks(guide, "yaml"), blocks(guide, "sql"), blocks(guide, "go")) {
		for line := range strings.Lines(quoted) {
			if line = strings.TrimSpace(line); line != "// ..." && !strings.Contains(sources, line) {
				t.Errorf("the guide has a line that the examples lack: %s", line)
			}
		}
	}

	u.write("everwarm.yaml", config)
	u.run("./refresher", "feed", "install")
	u.serve("product", "1")
	if report := u.run("./refresher", "check"); regexp.MustCompile(`(?m)^warn\w* +leaderboard`).MatchString(report) {
		t.Errorf("check finds fault with the guide's ranking or its indexes:\n%s", report)
	}
	u.replay(strings.Join(blocks(guide, "console"), ""), 10)
	u.expect(u.run("./refresher", "refresh", "leaderboard", "--where", "game=1"), "Queued a refresh of 1 id of leaderboard.\n")
}

// replay types each command of a console transcript, until it prints what the transcript shows.
func (u *user) replay(transcript string, minCommands int) {
	t, steps := u.t, strings.Split(transcript, "$ ")[1:]
	if len(steps) < minCommands {
		t.Fatalf("found only %d commands", len(steps))
	}
	for _, step := range steps {
		command, want, _ := strings.Cut(step, "\n")
		if sql, ok := strings.CutPrefix(command, `psql -q "$DATABASE_URL" -c `); ok {
			must(u.db.Exec(t.Context(), strings.Trim(sql, `"`)))(t)
			continue
		}
		args, got := strings.Fields(command), ""
		sandboxtest.Eventually(t, command+" to print "+want, func() bool {
			if next := u.run(args[0], args[1:]...); next != got {
				got = next
				t.Logf("%s printed %q", command, got)
			}
			return got == want
		})
	}
}
