package command_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/command"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/dataset"
)

var (
	servers  sandboxtest.Shared
	prefixes atomic.Int64
)

func TestMain(m *testing.M) {
	if megabytes := os.Getenv(capVariable); megabytes != "" {
		runCapped(megabytes)
	}
	os.Exit(servers.Run(m))
}

const (
	tables = `
create table skus (id bigint primary key, name text, price numeric(8,2));
insert into skus select n, 'sku ' || n, n from generate_series(1, 1200) n;`

	// sku leaves its last line open for more settings.
	sku = `
  sku:
    key: {id: int}
    query: select id, name, price from skus where id = key.id
    keys: select id from skus
`
	watchedSKU = sku + "    watch: [{table: skus, key: [id]}]\n    bloom: true\n"
)

// site is a deployment of a test's own: a prefix, a database and a file.
type site struct {
	*testing.T
	redis, postgres, prefix string
	datasets                string // the YAML under datasets:
	goDatasets              []dataset.Source
}

func newSite(t *testing.T, datasets string) site {
	t.Parallel()
	s := site{
		T: t, redis: servers.Redis(t, sandbox.Single).URL(), postgres: servers.Database(t),
		prefix: fmt.Sprintf("p%d:", prefixes.Add(1)), datasets: datasets,
	}
	s.exec(tables)
	return s
}

// withoutDatabase returns the site as somebody who has no credentials sees it.
func (s site) withoutDatabase() site {
	s.postgres = "${EVERWARM_TEST_UNSET}"
	return s
}

func (s site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s site) connect() *pgx.Conn {
	s.Helper()
	conn, err := pgx.Connect(s.Context(), s.postgres)
	s.must(err)
	return conn
}

func (s site) exec(sql string) {
	s.Helper()
	conn := s.connect()
	defer conn.Close(s.Context())
	_, err := conn.Exec(s.Context(), sql)
	s.must(err)
}

func (s site) client() redis.UniversalClient {
	return sandboxtest.Client(s, servers.Redis(s, sandbox.Single))
}

func (s site) write(name, content string) string {
	path := filepath.Join(s.TempDir(), name)
	s.must(os.WriteFile(path, []byte(content), 0o600))
	return path
}

// config writes the file. The first dataset's name is on line 6.
func (s site) config() string {
	return s.write("everwarm.yaml", fmt.Sprintf("redis: %s\npostgres: %s\nprefix: %q\nlisten: 127.0.0.1:0\ndatasets:%s", s.redis, s.postgres, s.prefix, s.datasets))
}

// outcome is how a command ended.
type outcome struct {
	t              *testing.T
	line           string
	code           int
	stdout, stderr string
}

// run runs a command whose arguments hold no spaces.
func (s site) run(line string) outcome { return s.pipe("", line) }

func (s site) pipe(stdin, line string) outcome {
	var stdout, stderr bytes.Buffer
	args := append([]string{"-c", s.config()}, strings.Fields(line)...)
	code := command.Run(s.Context(), args, strings.NewReader(stdin), &stdout, &stderr, s.goDatasets...)
	return outcome{s.T, line, code, stdout.String(), stderr.String()}
}

// exits checks the code, and that the output holds each text, however its spaces are laid out.
func (o outcome) exits(code int, texts ...string) outcome {
	o.t.Helper()
	output := strings.Join(strings.Fields(o.stdout+o.stderr), " ")
	for _, text := range append(texts, "") {
		if o.code != code || !strings.Contains(output, text) {
			o.t.Fatalf("%s: exit %d, want %d and %q\n%s%s", o.line, o.code, code, text, o.stdout, o.stderr)
		}
	}
	return o
}

// prints checks the code and all of stdout.
func (o outcome) prints(code int, lines ...string) outcome {
	o.t.Helper()
	if want := strings.Join(append(lines, ""), "\n"); o.exits(code).stdout != want {
		o.t.Fatalf("%s printed\n%swant\n%s", o.line, o.stdout, want)
	}
	return o
}

func decode[T any](o outcome) (result T) {
	o.t.Helper()
	if err := json.Unmarshal([]byte(o.stdout), &result); err != nil {
		o.t.Fatalf("%s: %v\n%s%s", o.line, err, o.stdout, o.stderr)
	}
	return result
}

// eventually repeats a command until it prints a text.
func (s site) eventually(line, text string) {
	s.Helper()
	sandboxtest.Eventually(s, line+" prints "+text, func() bool { return strings.Contains(s.run(line).stdout, text) })
}

// transcript is the output of a command that is still running.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *transcript) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *transcript) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// await returns the groups of a pattern, once it has been written.
func (l *transcript) await(t *testing.T, pattern string) (groups []string) {
	t.Helper()
	sandboxtest.Eventually(t, "the log has "+pattern, func() bool {
		groups = regexp.MustCompile(pattern).FindStringSubmatch(l.String())
		return groups != nil
	})
	return groups
}

// fetch gets one of a refresher's pages.
func (l *transcript) fetch(t *testing.T, path string) (status int, body string) {
	t.Helper()
	response, err := http.Get("http://" + l.await(t, `address\W+([\d.:]+)`)[1] + path)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(page)
}

func (l *transcript) awaitReady(t *testing.T) {
	t.Helper()
	sandboxtest.Eventually(t, "the refresher is ready", func() bool {
		status, _ := l.fetch(t, "/readyz")
		return status == http.StatusOK
	})
}

// launch starts a refresher that ends with the test. wait returns its exit code.
func (s site) launch(flags ...string) (log *transcript, wait func() int) {
	log, done := new(transcript), make(chan int, 1)
	args := append([]string{"run", "-c", s.config()}, flags...)
	go func() { done <- command.Run(s.Context(), args, nil, io.Discard, log, s.goDatasets...) }()
	wait = sync.OnceValue(func() int { return <-done })
	s.Cleanup(func() {
		if wait(); s.Failed() {
			s.Log(log)
		}
	})
	return log, wait
}

// serve starts a refresher, and waits until it is ready.
func (s site) serve(flags ...string) *transcript {
	s.Helper()
	log, _ := s.launch(flags...)
	log.awaitReady(s.T)
	return log
}

// goDataset returns a dataset of integer keys whose values come from load.
func goDataset[V any](name string, load func(id int64) V) dataset.Def[int64, V] {
	return dataset.Def[int64, V]{Name: name, Load: func(_ context.Context, ids []int64) (map[int64]V, error) {
		values := map[int64]V{}
		for _, id := range ids {
			values[id] = load(id)
		}
		return values, nil
	}}
}
