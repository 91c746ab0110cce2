package sandboxtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox"
)

// Shared holds the servers that a package's tests share, each started on first use.
// The zero value is ready, and parallel tests may use it:
//
//	var servers sandboxtest.Shared
//
//	func TestMain(m *testing.M) { os.Exit(servers.Run(m)) }
//
// A test that flushes, freezes, kills or replicates a server starts its own instead.
type Shared struct {
	single, sentinel, cluster lazy[*sandbox.Redis]
	postgres                  lazy[*sandbox.Postgres]
}

// Run runs the tests, closes the servers and returns the exit code.
func (s *Shared) Run(m *testing.M) int {
	code := m.Run()
	if err := s.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}

// Close ends the servers that were started. No test may be running.
func (s *Shared) Close() error {
	return errors.Join(s.single.close(), s.sentinel.close(), s.cluster.close(), s.postgres.close())
}

// Redis returns the shared deployment of a topology, which has the default options.
func (s *Shared) Redis(t testing.TB, topology sandbox.Topology) *sandbox.Redis {
	t.Helper()
	var server *lazy[*sandbox.Redis]
	switch topology {
	case sandbox.Single, "":
		server = &s.single
	case sandbox.Sentinel:
		server = &s.sentinel
	case sandbox.Cluster:
		server = &s.cluster
	default:
		t.Fatalf("unknown topology %q", topology)
	}
	return server.get(t, func(ctx context.Context) (*sandbox.Redis, error) {
		return sandbox.StartRedis(ctx, sandbox.RedisOptions{Topology: topology})
	})
}

// Postgres returns the shared server.
func (s *Shared) Postgres(t testing.TB) *sandbox.Postgres {
	t.Helper()
	return s.postgres.get(t, startPostgres)
}

// Database returns the URL of a new, empty database on the shared server.
func (s *Shared) Database(t testing.TB) string {
	t.Helper()
	url, err := s.Postgres(t).NewDatabase(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return url
}

type lazy[S io.Closer] struct {
	once    sync.Once
	server  S
	err     error
	started bool
}

func (l *lazy[S]) get(t testing.TB, start func(context.Context) (S, error)) S {
	t.Helper()
	l.once.Do(func() {
		l.server, l.err = start(context.Background())
		l.started = l.err == nil
	})
	if l.err != nil {
		t.Fatal(l.err)
	}
	return l.server
}

func (l *lazy[S]) close() error {
	if !l.started {
		return nil
	}
	return l.server.Close()
}
