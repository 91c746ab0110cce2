// Package released checks that what each release stored still opens, and
// that a program written from its manual still compiles. It uses only the public
// API and the refresher command, so it holds however the internals change.
package released

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/cli"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
)

// asRefresher is the variable that makes the test binary run as the refresher command.
const asRefresher = "EVERWARM_TEST_AS_REFRESHER"

func TestMain(m *testing.M) {
	if os.Getenv(asRefresher) != "" {
		cli.Main()
	}
	os.Exit(m.Run())
}

// The folders of what each release stored.
const (
	firstRelease  = "testdata/first"
	secondRelease = "testdata/second"
)

// deployment is a Redis of one test's own, since the saved keys have no prefix.
type deployment struct {
	*testing.T
	release string
	rdb     redis.UniversalClient
	db      *pgxpool.Pool // nil until startPostgres
	env     []string
}

func newDeployment(t *testing.T, release string, snapshots ...string) *deployment {
	t.Parallel()
	server := sandboxtest.Redis(t, sandbox.RedisOptions{})
	d := &deployment{T: t, release: release, rdb: sandboxtest.Client(t, server)}
	d.env = append(os.Environ(), asRefresher+"=1", "GORACE=atexit_sleep_ms=0", "REDIS_URL="+server.URL(), "DATABASE_URL=")
	for _, name := range snapshots {
		d.restore(name)
	}
	return d
}

func (d *deployment) must(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d *deployment) command(args ...string) *exec.Cmd {
	self, err := os.Executable()
	d.must(err)
	cmd := exec.CommandContext(d.Context(), self, append([]string{"-c", filepath.Join(d.release, "everwarm.yaml")}, args...)...)
	cmd.Env, cmd.Stderr = d.env, d.Output()
	return cmd
}

// startPostgres gives the deployment a database, and runs some of the release's files in it.
func (d *deployment) startPostgres(files ...string) {
	d.Helper()
	url := sandboxtest.Postgres(d.T).URL()
	d.env = append(d.env, "DATABASE_URL="+url)
	var err error
	d.db, err = postgres.Open(d.Context(), url, 1)
	d.must(err)
	d.Cleanup(d.db.Close)
	for _, name := range files {
		d.exec(string(d.readFile(name)))
	}
}

func (d *deployment) exec(sql string) {
	d.Helper()
	_, err := d.db.Exec(d.Context(), sql)
	d.must(err)
}

// awaitSQL waits until a query returns true.
func (d *deployment) awaitSQL(what, query string, args ...any) {
	d.Helper()
	sandboxtest.Eventually(d.T, what, func() (done bool) {
		d.must(d.db.QueryRow(d.Context(), query, args...).Scan(&done))
		return done
	})
}

func (d *deployment) awaitEmptyOutbox() {
	d.Helper()
	d.awaitSQL("the outbox to be drained", "select not exists (select from everwarm_feed_default.outbox)")
}

// adoptPostgres migrates the feed, and makes it take this database for the one that it has always followed. A
// refresher that finds another server marks every key stale, which would hide what a test looks
// for. So one runs now, until it has done that and drained the outbox, and then Redis is
// replaced with the snapshot.
func (d *deployment) adoptPostgres(snapshot string) {
	d.Helper()
	var began time.Time
	d.must(d.db.QueryRow(d.Context(), "select now()").Scan(&began))
	d.restore(snapshot)
	d.must(d.command("feed", "install").Run())
	stop := d.startRefresher()
	d.awaitSQL("the claims", "select coalesce(bool_and(coalesce(claimed > $1, false) and repair is null), false) from everwarm_feed_default.datasets", began)
	d.awaitEmptyOutbox()
	stop()
	d.must(d.rdb.FlushAll(d.Context()).Err())
	d.restore(snapshot)
}

// startRefresher runs `refresher run` until stop is called or the test ends.
func (d *deployment) startRefresher() (stop func()) {
	cmd := d.command("run")
	cmd.Cancel = nil // The end of the test stops it as stop does.
	d.must(cmd.Start())
	stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // It may have ended, which its status shows.
		if _ = cmd.Wait(); !cmd.ProcessState.Success() {
			d.Errorf("the refresher ended with %v", cmd.ProcessState)
		}
	})
	d.Cleanup(stop)
	return stop
}

// inspection is part of what `refresher inspect --json` prints.
type inspection struct {
	State string
	Entry struct {
		Version int64
		Pinned  bool
		Copies  []struct{ Current bool }
		Value   json.RawMessage
	}
}

// inspect looks at a key such as sku:4, and causes no load.
func (d *deployment) inspect(key string) (result inspection) {
	d.Helper()
	args := strings.FieldsFunc(key, func(r rune) bool { return r == ':' })
	output, err := d.command(append([]string{"inspect", "--json"}, args...)...).Output()
	d.must(err)
	d.must(json.Unmarshal(output, &result))
	return result
}

// newReader returns a reader that asks Redis on every read.
func newReader[K comparable, V any](d *deployment, def dataset.Def[K, V]) *reader.Reader[K, V] {
	d.Helper()
	client, err := reader.New(d.rdb, reader.Config{DisableLocal: true})
	d.must(err)
	d.Cleanup(func() { client.Close() })
	r, err := reader.For(client, def)
	d.must(err)
	return r
}
