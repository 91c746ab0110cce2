// Package sandboxtest ties sandbox servers to the life of a test, or of a package's tests.
package sandboxtest

import (
	"context"
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/sandbox"
)

// Redis starts a deployment that ends with the test.
func Redis(t testing.TB, opts sandbox.RedisOptions) *sandbox.Redis {
	t.Helper()
	r, err := sandbox.StartRedis(t.Context(), opts)
	return own(t, r, err)
}

// Postgres starts a server that ends with the test.
func Postgres(t testing.TB) *sandbox.Postgres {
	t.Helper()
	p, err := startPostgres(t.Context())
	return own(t, p, err)
}

// startPostgres puts PgBouncer before the server if EVERWARM_TEST_PGBOUNCER is set, as `make versions` does.
func startPostgres(ctx context.Context) (*sandbox.Postgres, error) {
	p, err := sandbox.StartPostgres(ctx)
	if err == nil && os.Getenv("EVERWARM_TEST_PGBOUNCER") != "" {
		if err = p.UsePgBouncer(ctx); err != nil {
			return nil, errors.Join(err, p.Close())
		}
	}
	return p, err
}

// Standby starts a hot standby that ends with the test.
func Standby(t testing.TB, primary *sandbox.Postgres) *sandbox.Postgres {
	t.Helper()
	p, err := primary.StartStandby(t.Context())
	return own(t, p, err)
}

// Proxy starts a proxy to target that ends with the test.
func Proxy(t testing.TB, target string) *sandbox.Proxy {
	t.Helper()
	p, err := sandbox.StartProxy(target)
	return own(t, p, err)
}

// Client returns a new client of r that is closed when the test ends.
func Client(t testing.TB, r *sandbox.Redis) redis.UniversalClient {
	client := r.Client()
	t.Cleanup(func() { client.Close() })
	return client
}

// Eventually waits until done returns true, and fails the test after 30 seconds.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

func own[S io.Closer](t testing.TB, server S, err error) S {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := server.Close(); err != nil {
			t.Error(err)
		}
	})
	return server
}
