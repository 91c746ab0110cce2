package queue

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/jobs"
)

var servers sandboxtest.Shared

func TestMain(m *testing.M) { os.Exit(servers.Run(m)) }

// rig is a set of queues under a prefix of their own.
type rig struct {
	*testing.T
	rdb    redis.UniversalClient
	prefix string
	client *Client
}

func newRig(t *testing.T, r *sandbox.Redis) *rig {
	rdb, prefix := sandboxtest.Client(t, r), t.Name()+time.Now().Format(":05.000000:")
	return &rig{t, rdb, prefix, NewClient(rdb, prefix)}
}

func sharedRig(t *testing.T) *rig {
	t.Parallel()
	return newRig(t, servers.Redis(t, sandbox.Single))
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) serve(handlers map[string]Handler) *Server {
	server := Serve(r.rdb, r.prefix, handlers, slog.New(slog.DiscardHandler))
	r.Cleanup(server.Drain)
	return server
}

func (r *rig) enqueue(dataset string, options Options, ids ...string) {
	r.Helper()
	r.must(r.client.Enqueue(r.Context(), jobs.Refresh{Dataset: dataset, IDs: ids}, options))
}

func (r *rig) backlog(dataset string, priority Priority) Backlog {
	r.Helper()
	backlog, err := r.client.Backlog(r.Context(), dataset, priority)
	r.must(err)
	return backlog
}

// inbox collects the jobs that its handlers get.
type inbox chan Job

func newInbox() inbox { return make(inbox, 100) }

func (in inbox) handle(_ context.Context, job Job) error {
	in <- job
	return nil
}

// holdUntil returns a handler whose jobs run until release is closed.
func (in inbox) holdUntil(release <-chan struct{}) Handler {
	return func(_ context.Context, job Job) error {
		in <- job
		<-release
		return nil
	}
}

func (in inbox) next(t testing.TB) Job {
	t.Helper()
	select {
	case job := <-in:
		return job
	case <-time.After(30 * time.Second):
		t.Fatal("no job arrived")
		return Job{}
	}
}

// recorder notes the commands that a client sends.
type recorder struct {
	mu       sync.Mutex
	commands [][]any
}

func record(rdb redis.UniversalClient) *recorder {
	r := new(recorder)
	rdb.AddHook(r)
	return r
}

func (r *recorder) note(commands ...redis.Cmder) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, cmd := range commands {
		if name := cmd.Name(); name != "hello" && name != "client" {
			r.commands = append(r.commands, cmd.Args())
		}
	}
}

func (r *recorder) sent() [][]any {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.commands)
}

func (r *recorder) DialHook(next redis.DialHook) redis.DialHook { return next }

func (r *recorder) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		r.note(cmd)
		return next(ctx, cmd)
	}
}

func (r *recorder) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		r.note(commands...)
		return next(ctx, commands)
	}
}
