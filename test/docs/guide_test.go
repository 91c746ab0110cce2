package docs

import (
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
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
	for _, file := range []string{"schema.sql", "cache/cache.go", "product/main.go", "leaderboard/main.go", "timeline/site.go", "timeline/site_test.go"} {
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
	// The guide runs in a folder beside the examples. A copy of the generated file stands for theirs.
	if err := os.CopyFS(filepath.Join(u.dir, "cache"), os.DirFS(filepath.Join(u.root, "examples/cache"))); err != nil {
		t.Fatal(err)
	}
	address := freeAddress(t)
	u.env = append(u.env, "SITE_ADDRESS="+address)
	site := u.command("./timeline")
	if err := site.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = site.Wait() })
	transcript := strings.Join(blocks(guide, "console"), "")
	u.replay(strings.NewReplacer("../examples/", "", "localhost:8080", address).Replace(transcript), 10)
	u.expect(u.run("./refresher", "refresh", "leaderboard", "--where", "game=1"), "Queued a refresh of 1 id of leaderboard.\n")

	// These are the examples that the guide leaves out.
	u.replay(`$ ./feed
Post 50 and 4 more, from redis
Post 50 and 4 more, from local
$ psql -q "$DATABASE_URL" -c "insert into posts values (51, 1, 'eu', 'de', 'News')"
$ ./feed
News and 4 more, from redis
News and 4 more, from local
`, 3)
}

// TestStandalone starts the example twice, as a deployment would, on servers that no refresher has seen.
func TestStandalone(t *testing.T) {
	t.Parallel()
	u := newUser(t, "examples/schema.sql", "./examples/standalone")
	u.expect(u.run("./standalone"), "Product 7 has 3 reviews\nProduct 7 has 4 reviews\n")
	u.expect(u.run("./standalone"), "Product 7 has 4 reviews\nProduct 7 has 5 reviews\n")
	var claimed string
	if err := u.db.QueryRow(t.Context(), "select name from everwarm_feed_standalone.datasets").Scan(&claimed); err != nil || claimed != "rating" {
		t.Errorf("its worker has followed %q: %v", claimed, err)
	}
}

func freeAddress(t *testing.T) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	return listener.Addr().String()
}

// curl does what the guide's two uses of that command do. It returns "" if the site is not up yet.
func (u *user) curl(args []string) string {
	address := "http://" + args[len(args)-1]
	request := must(http.NewRequest(http.MethodGet, address, nil))(u.t)
	if i := slices.Index(args, "-d"); i >= 0 {
		request = must(http.NewRequest(http.MethodPost, address, strings.NewReader(args[i+1])))(u.t)
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body))(u.t))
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
			must(u.db.Exec(t.Context(), strings.Trim(strings.TrimSuffix(sql, "; sleep 0.2"), `"`)))(t)
			continue
		}
		args, got := strings.Fields(command), ""
		run := func() string { return u.run(args[0], args[1:]...) }
		if args[0] == "curl" {
			run = func() string { return u.curl(args[1:]) }
		}
		if slices.Contains(args, "-d") { // The page after a write must show it the first time.
			u.expect(run(), want)
			continue
		}
		sandboxtest.Eventually(t, command+" to print "+want, func() bool {
			if next := run(); next != got {
				got = next
				t.Logf("%s printed %q", command, got)
			}
			return got == want
		})
	}
}
