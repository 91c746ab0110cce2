// Package docs runs the README's snippets and the examples as a user would.
package docs

import (
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/postgres"
)

const module = "github.com/everwarm/everwarm"

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// user has servers, a folder, and the repository's programs in it.
type user struct {
	t         *testing.T
	root, dir string
	redisURL  string
	db        *pgxpool.Pool
	env       []string
}

func newUser(t *testing.T, schema string, programs ...string) *user {
	u := &user{t: t, root: must(filepath.Abs("../.."))(t), dir: t.TempDir(), redisURL: sandboxtest.Redis(t, sandbox.RedisOptions{}).URL()}
	database := sandboxtest.Postgres(t).URL()
	u.db = must(postgres.Open(t.Context(), database, 1))(t)
	t.Cleanup(u.db.Close)
	must(u.db.Exec(t.Context(), u.read(schema)))(t)
	u.env = append(os.Environ(), "REDIS_URL="+u.redisURL, "DATABASE_URL="+database, "LISTEN=off")
	u.run("go", append([]string{"build", "-C", u.root, "-o", u.dir}, programs...)...)
	return u
}

func (u *user) read(path string) string {
	return string(must(os.ReadFile(filepath.Join(u.root, path)))(u.t))
}

func (u *user) write(name, text string) {
	if err := os.WriteFile(filepath.Join(u.dir, name), []byte(text), 0o600); err != nil {
		u.t.Fatal(err)
	}
}

func (u *user) command(name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(u.t.Context(), name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = u.dir, u.env, u.t.Output()
	return cmd
}

func (u *user) run(name string, args ...string) string {
	u.t.Helper()
	return string(must(u.command(name, args...).Output())(u.t))
}

// serve runs a refresher until the test ends, and returns once it answers for an id.
func (u *user) serve(dataset, id string) {
	u.start("run")
	sandboxtest.Eventually(u.t, "the refresher answers", func() bool { return u.command("./refresher", "get", dataset, id).Run() == nil })
}

// start runs a command until the test ends.
func (u *user) start(command string) {
	cmd := u.command("./refresher", command)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Start(); err != nil {
		u.t.Fatal(err)
	}
	u.t.Cleanup(func() {
		if _ = cmd.Wait(); !cmd.ProcessState.Success() {
			u.t.Errorf("after SIGTERM, %s ended with %v", command, cmd.ProcessState)
		}
	})
}

func (u *user) expect(got, want string) {
	u.t.Helper()
	if got != want {
		u.t.Errorf("got %q, want %q", got, want)
	}
}

// TestREADME follows the README from top to bottom.
func TestREADME(t *testing.T) {
	t.Parallel()
	u := newUser(t, "examples/schema.sql", "./cmd/refresher")
	// The test's servers are not on the usual ports, and its programs are not in bin.
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	gateway, token := listener.Addr().String(), strings.Repeat("t", 32)
	u.env = append(u.env, "GATEWAY_TOKEN="+token)
	readme := strings.NewReplacer(
		"bin/refresher", "./refresher",
		"localhost:6379", must(url.Parse(u.redisURL))(t).Host,
		"localhost:8480", gateway,
		"gateway: {", `gateway: {listen: "`+gateway+`", `,
	).Replace(u.read("README.md"))
	shell, console := strings.Join(blocks(readme, "sh"), ""), blocks(readme, "console")
	command := func(start string) string {
		found := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(start) + `[^#\n]*`).FindString(shell)
		if found == "" {
			t.Fatalf("the README has no command that starts with %s", start)
		}
		return found
	}

	// newUser has done what these two do.
	command(`psql -q "$DATABASE_URL" -f examples/schema.sql`)
	command("go build -o bin/ ./cmd/refresher")
	u.write("everwarm.yaml", "listen: off\n"+blocks(readme, "yaml")[0])
	u.run("sh", "-c", command("./refresher feed"))
	command("./refresher run &")
	u.serve("product", "1")
	u.replay(console[0], 3)
	u.run("./refresher", "init", "products", "-c", "first.yaml")

	program := blocks(readme, "go")[0]
	u.write("main.go", program)
	u.write("go.sum", u.read("go.sum"))
	u.write("go.mod", strings.Replace(u.read("go.mod"), module, "shop", 1)+"require "+module+" v0.0.0\nreplace "+module+" => "+u.root+"\n")
	_, promised, _ := strings.Cut(program, "42)) // ")
	promised, _, _ = strings.Cut(promised, "\n")
	u.expect(u.run("go", "run", "."), promised+"\n")

	u.run("sh", "-c", command("echo"))
	command("./refresher gateway &")
	listener.Close()
	u.start("gateway")
	curl, want, _ := strings.Cut(console[1], "\n")
	address, ok := strings.CutPrefix(curl, `$ curl -H "Authorization: Bearer $GATEWAY_TOKEN" `)
	if !ok {
		t.Fatalf("got %s, want a curl command with the token", curl)
	}
	request := must(http.NewRequest(http.MethodGet, "http://"+address, nil))(t)
	request.Header.Set("Authorization", "Bearer "+token)
	sandboxtest.Eventually(t, "the gateway answers", func() bool {
		response, err := http.DefaultClient.Do(request)
		if err == nil {
			defer response.Body.Close()
			u.expect(string(must(io.ReadAll(response.Body))(t)), want)
		}
		return err == nil
	})

	// The deployment's sample file shares these servers, which saves starting others.
	must(u.db.Exec(t.Context(), u.read("deploy/schema.sql")))(t)
	u.write("deploy.yaml", u.read("deploy/everwarm.yaml")+"prefix: deploy\n")
	u.run("./refresher", "feed", "install", "-c", "deploy.yaml")
	u.run("./refresher", "check", "-c", "deploy.yaml")
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := append(must(filepath.Glob("../../docs/*.md"))(t), "../../README.md", "../../CONTRIBUTING.md", "../../CHANGELOG.md", "../../examples/README.md")
	links := 0
	for _, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(string(must(os.ReadFile(page))(t)), -1) {
			links++
			target := filepath.Join(filepath.Dir(page), link[1])
			if link[1] == "" {
				target = page
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if heading := "# " + strings.ReplaceAll(link[2], "-", " ") + "\n"; link[2] != "" &&
				!strings.Contains(strings.ToLower(string(must(os.ReadFile(target))(t))), heading) {
				t.Errorf("%s: %s has no heading for #%s", page, target, link[2])
			}
		}
	}
	if links == 0 {
		t.Error("found no link to check")
	}
}
