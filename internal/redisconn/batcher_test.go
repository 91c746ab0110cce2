package redisconn_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/testbed"
)

// offlineConn returns a connection for a test that sends nothing through it.
func offlineConn(t *testing.T) *redisconn.Conn {
	conn, err := redisconn.New(new(redis.Client), "", slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(conn.Tasks.Close)
	return conn
}

// echo stands in for Redis, in the fake time of synctest. It answers each key
// with itself, after a delay that the batch's first key decides.
type echo struct {
	mu      sync.Mutex
	batches [][]string
	delays  map[string]time.Duration
}

func newBatcher(t *testing.T, delays map[string]time.Duration) (*redisconn.Batcher[string, string], *echo) {
	e := &echo{delays: delays}
	return redisconn.NewBatcher(offlineConn(t), 100, e.send, func(string) string { return "probe" }), e
}

func (e *echo) send(ctx context.Context, keys []string) ([]string, error) {
	e.mu.Lock()
	e.batches = append(e.batches, keys)
	delay := e.delays[keys[0]]
	e.mu.Unlock()
	if !background.Sleep(ctx, delay) {
		return nil, ctx.Err()
	}
	if i := slices.Index(keys, "secret"); i >= 0 {
		return keys, redisconn.Refusals{i: errRefused}
	}
	return keys, nil
}

var errRefused = errors.New("refused")

func wantReply(t *testing.T, ticket redisconn.Ticket[string, string], key string) {
	t.Helper()
	if reply, err := ticket.Wait(t.Context()); reply != key || err != nil {
		t.Fatalf("got %q, %v; want %q", reply, err, key)
	}
}

func wantFailure(t *testing.T, ticket redisconn.Ticket[string, string], target error) {
	t.Helper()
	if _, err := ticket.Wait(t.Context()); !errors.Is(err, target) {
		t.Fatalf("got %v, want %v", err, target)
	}
}

func TestReadsThatComeDuringABatchShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, server := newBatcher(t, map[string]time.Duration{"a": time.Millisecond})
		first := b.Add("a", false)
		synctest.Wait()
		again, refused, last := b.Add("a", false), b.Add("secret", false), b.Add("b", false)
		wantReply(t, first, "a")
		wantReply(t, again, "a")
		wantFailure(t, refused, errRefused)
		wantReply(t, last, "b")
		testbed.Equal(t, "the batches", server.batches, [][]string{{"a"}, {"a", "secret", "b"}})
	})
}

func TestASlowReplyHoldsUpNoOtherAndIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := newBatcher(t, map[string]time.Duration{"large": time.Hour})
		slow, began := b.Add("large", false), time.Now()
		synctest.Wait()
		if wantReply(t, b.Add("small", false), "small"); time.Since(began) > 100*time.Millisecond {
			t.Errorf("the small read waited %v", time.Since(began))
		}
		wantFailure(t, slow, redisconn.ErrSlow)
		wantReply(t, b.Add("small", false), "small")
	})
}

func TestAFrozenServerFailsReadsAtOnceUntilAProbeGetsThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, server := newBatcher(t, map[string]time.Duration{"a": time.Hour, "probe": time.Hour})
		began := time.Now()
		wantFailure(t, b.Add("a", false), redisconn.ErrRedis)
		wantFailure(t, b.Add("b", false), redisconn.ErrRedis)
		testbed.Equal(t, "the wait", time.Since(began).Truncate(time.Second), redisconn.CallTimeout)

		server.mu.Lock()
		server.delays = nil
		server.mu.Unlock()
		time.Sleep(2 * redisconn.CallTimeout)
		wantReply(t, b.Add("a", false), "a")
		time.Sleep(time.Minute) // its goroutines end, and come back
		wantReply(t, b.Add("b", false), "b")
	})
}

func TestCallersWhoComeDuringAWriteShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &echo{delays: map[string]time.Duration{"a": time.Second}}
		m := redisconn.NewMerger(offlineConn(t), server.send)
		var calling sync.WaitGroup
		for _, items := range [][]string{{"a"}, {"b", "c"}, {"d"}} {
			calling.Go(func() {
				if results, err := m.Do(t.Context(), items...); !slices.Equal(results, items) {
					t.Errorf("%q gave %q, %v", items, results, err)
				}
			})
			synctest.Wait()
		}
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := m.Do(impatient, "e"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the impatient caller got %v", err)
		}
		calling.Wait()
		testbed.Equal(t, "the writes", server.batches, [][]string{{"a"}, {"b", "c", "d", "e"}})
	})
}

func TestQueuedWritesWaitOnlyOnceForAFrozenServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := redisconn.NewMerger(offlineConn(t), func(ctx context.Context, _ []int) ([]int, error) {
			return nil, redisconn.Do(ctx, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		})
		began := time.Now()
		var calling sync.WaitGroup
		for range 20 {
			calling.Go(func() {
				if _, err := m.Do(t.Context(), make([]int, 100)...); !errors.Is(err, redisconn.ErrRedis) || errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("got %v", err)
				}
			})
		}
		calling.Wait()
		testbed.Equal(t, "the wait", time.Since(began), redisconn.CallTimeout)
	})
}
