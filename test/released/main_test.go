// Package released checks that what the first release stored still opens, and
// that a program written from its manual still compiles. It uses only the public
// API and the refresher command, so it holds however the internals change.
package released

import (
	"encoding/json"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/cli"
	"github.com/everwarm/everwarm/pkg/dataset"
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

// deployment is a Redis of one test's own, since the saved keys have no prefix.
type deployment struct {
	*testing.T
	rdb redis.UniversalClient
	env []string
}

func newDeployment(t *testing.T, snapshots ...string) *deployment {
	t.Parallel()
	server := sandboxtest.Redis(t, sandbox.RedisOptions{})
	d := &deployment{T: t, rdb: sandboxtest.Client(t, server)}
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
	cmd := exec.CommandContext(d.Context(), self, append([]string{"-c", "testdata/everwarm.yaml"}, args...)...)
	cmd.Env, cmd.Stderr = d.env, d.Output()
	return cmd
}

// startRefresher runs `refresher run` until the test ends.
func (d *deployment) startRefresher() {
	cmd := d.command("run")
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	d.must(cmd.Start())
	d.Cleanup(func() {
		if _ = cmd.Wait(); !cmd.ProcessState.Success() {
			d.Errorf("the refresher ended with %v", cmd.ProcessState)
		}
	})
}

// inspection is part of what `refresher inspect --json` prints.
type inspection struct {
	State string
	Entry struct {
		Version int64
		Pinned  bool
		Copies  []struct{ Current bool }
	}
}

func (d *deployment) inspect(name, id string) (result inspection) {
	d.Helper()
	output, err := d.command("inspect", name, id, "--json").Output()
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
