// Package overload_test checks that slow, large or abandoned work fails no other
// reader, and that the cache recovers by itself. Its loaders need no database.
package overload_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

var (
	servers testbed.Servers

	span, must, eventually = testbed.Span, testbed.Must, sandboxtest.Eventually
)

type (
	priceDef    = dataset.Def[int64, int64]
	priceReader = reader.Reader[int64, int64]
)

func TestMain(m *testing.M) {
	logging.Disable()
	servers.Main(m)
}

// shop is a fleet and the source of its dataset "sku".
type shop struct {
	*testbed.Fleet
	*testbed.Prices
	def    priceDef
	remote bool // readers have no loader, and a worker loads
	t      *testing.T
}

func newShop(t *testing.T, remote bool) *shop {
	t.Parallel()
	return newShopOn(t, servers.Redis(t, sandbox.Single), remote)
}

func newShopOn(t *testing.T, server *sandbox.Redis, remote bool) *shop {
	prices := testbed.NewPrices(t, 2000)
	return &shop{testbed.New(t, server), prices, prices.Def(), remote, t}
}

// bothWays runs a test with a loader in the reader, and through a worker.
func bothWays(t *testing.T, test func(*testing.T, *shop)) {
	t.Parallel()
	t.Run("loader", func(t *testing.T) { test(t, newShop(t, false)) })
	t.Run("worker", func(t *testing.T) { test(t, newShop(t, true)) })
}

// serve starts the worker, if there is to be one, and returns a reader.
func (s *shop) serve() *priceReader {
	if s.remote {
		s.Worker(s.def)
		s.def = testbed.Remote(s.def)
	}
	return s.reader()
}

// reader returns the reader of a new process.
func (s *shop) reader() *priceReader { return testbed.For(s.Client(reader.Config{}), s.def) }

// tapped is reader with a tap on its Redis client.
func (s *shop) tapped() (*priceReader, *testbed.Tap) {
	tap := s.Tap()
	return testbed.For(s.ClientOn(tap.UniversalClient, reader.Config{DisableHotKeys: true}), s.def), tap
}

// hang makes each query that has an id up to last wait until release is called
// or its context ends. hanging counts those that wait.
func (s *shop) hang(last int64) (hanging *atomic.Int32, release func()) {
	released, release := context.WithCancel(s.t.Context())
	hanging = new(atomic.Int32)
	s.Before(func(ctx context.Context, ids []int64) error {
		if slices.Min(ids) <= last {
			hanging.Add(1)
			defer hanging.Add(-1)
			select {
			case <-released.Done():
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})
	return hanging, release
}

// patient returns a context that outlasts any read that is not stuck.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func wantPrice(t *testing.T, r *priceReader, id, price int64) reader.Entry[int64] {
	t.Helper()
	defer testbed.AwaitStores(r, id)
	e, err := r.Lookup(patient(t), id)
	if err != nil || e.Value != price {
		t.Fatalf("the price of %d is %+v, %v; want %d", id, e, err, price)
	}
	return e
}

// awaitNewPrice reads until the price of 50 is served as fresh.
func awaitNewPrice(t *testing.T, r *priceReader, id int64) {
	t.Helper()
	eventually(t, "a fresh price", func() bool {
		e, err := r.Lookup(patient(t), id)
		return err == nil && e.Value == 50 && !e.Stale
	})
}

// awaitLocal reads until the local cache answers with the first price, 100.
func awaitLocal(t *testing.T, r *priceReader, id int64) {
	t.Helper()
	eventually(t, "a fresh local hit", func() bool {
		e := wantPrice(t, r, id, 100)
		return e.Source == reader.FromLocal && !e.Stale
	})
}

// wantError checks that reading an id fails with target, and says each of words.
func wantError[V any](t *testing.T, r *reader.Reader[int64, V], id int64, target error, words ...string) {
	t.Helper()
	_, err := r.Get(patient(t), id)
	if !errors.Is(err, target) || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(err.Error(), word) }) {
		t.Fatalf("reading %d: got %v, want %v with %q", id, err, target, words)
	}
}
