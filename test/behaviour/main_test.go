// Package behaviour_test checks the cache's promises through its public API, on
// real Redis and Postgres. Tests share the servers, each under its own prefix.
package behaviour_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9/logging"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
)

var (
	servers    sandboxtest.Shared
	topologies = []sandbox.Topology{sandbox.Single, sandbox.Sentinel, sandbox.Cluster}
	shared     struct {
		once sync.Once
		db   *pgxpool.Pool
		err  error
	}
	errBroken = errors.New("the query is broken")
)

var span, must = testbed.Span, testbed.Must

func TestMain(m *testing.M) {
	// West of Greenwich, a date that passes through local time moves back a day.
	zone, err := time.LoadLocation("America/New_York")
	if err = errors.Join(err, testbed.Parallel(10)); err != nil {
		log.Fatal(err)
	}
	time.Local = zone
	logging.Disable()
	os.Exit(servers.Run(m))
}

func database(t *testing.T) *pgxpool.Pool {
	t.Helper()
	url := servers.Postgres(t).URL()
	shared.once.Do(func() { shared.db, shared.err = postgres.Open(context.Background(), url, 16) })
	must(t, shared.err)
	return shared.db
}

// mode is one way to deploy the cache.
type mode struct {
	topology sandbox.Topology
	local    bool // readers have a local cache
	remote   bool // readers have no loader, and a worker loads
}

func (m mode) String() string {
	return fmt.Sprintf("%s,%s,%s", m.topology,
		map[bool]string{true: "local", false: "nolocal"}[m.local], map[bool]string{true: "worker", false: "loader"}[m.remote])
}

// world is a fleet in one mode.
type world struct {
	*testbed.Fleet
	mode
	t *testing.T
}

// inModes runs test in each mode that keep accepts.
func inModes(t *testing.T, keep func(mode) bool, test func(*testing.T, *world)) {
	t.Parallel()
	for _, topology := range topologies {
		for _, m := range []mode{{topology, true, true}, {topology, true, false}, {topology, false, true}, {topology, false, false}} {
			if keep(m) {
				t.Run(m.String(), func(t *testing.T) {
					t.Parallel()
					test(t, newWorld(t, servers.Redis(t, topology), m))
				})
			}
		}
	}
}

func newWorld(t *testing.T, server *sandbox.Redis, m mode) *world {
	return &world{testbed.New(t, server), m, t}
}

func all(mode) bool { return true }

// mixed has each topology with and without the local cache, and alternates who loads.
func mixed(m mode) bool { return m.remote == (m.local == (m.topology != sandbox.Single)) }

func withWorker(m mode) bool { return m.remote }
func withLoader(m mode) bool { return !m.remote }

// perTopology has one mode of each topology, for what the local cache has no part in.
func perTopology(m mode) bool { return m.remote && m.local == (m.topology != sandbox.Sentinel) }

// once is for what no mode has a part in.
func once(m mode) bool { return m == mode{sandbox.Single, true, true} }

func onCluster(m mode) bool { return m.topology == sandbox.Cluster && m.local == m.remote }

func (w *world) client() *testbed.Client { return w.Client(reader.Config{DisableLocal: !w.local}) }

// served is a dataset in a world.
type served[K comparable, V any] struct {
	w      *world
	def    dataset.Def[K, V] // as readers have it
	worker *testbed.Worker   // nil if readers load
}

func serve[K comparable, V any](w *world, def dataset.Def[K, V]) served[K, V] {
	w.t.Helper()
	if w.remote {
		return served[K, V]{w, testbed.Remote(def), w.Worker(def)}
	}
	return served[K, V]{w: w, def: def}
}

// process starts a client, and returns its reader.
func (s served[K, V]) process() *reader.Reader[K, V] { return testbed.For(s.w.client(), s.def) }

// tapped is process with a wire between it and Redis.
func (s served[K, V]) tapped() (*reader.Reader[K, V], *wire) {
	rdb, wire := tap(s.w.t, s.w.Redis)
	return testbed.For(s.w.ClientOn(rdb, reader.Config{DisableLocal: !s.w.local}), s.def), wire
}

type (
	sku       = testbed.SKU
	skuDef    = dataset.Def[int64, sku]
	skuReader = reader.Reader[int64, sku]
)

// shop is the dataset "sku", whose ids 1 to rows have price 100.
type shop struct {
	*testbed.Table
	served[int64, sku]
}

func (w *world) shop(rows int, settings ...func(*skuDef)) shop {
	w.t.Helper()
	table := testbed.NewTable(w.t, database(w.t), rows)
	def := table.Def()
	for _, set := range settings {
		set(&def)
	}
	return shop{table, serve(w, def)}
}

func ttl(d time.Duration) func(*skuDef) { return func(def *skuDef) { def.TTL = d } }

// computed returns a probe of a loader that needs no table.
func computed[K comparable, V any](t *testing.T, value func(K) V) *testbed.Probe[K, V] {
	return testbed.NewProbe(t, func(_ context.Context, keys []K) (map[K]V, error) {
		values := map[K]V{}
		for _, key := range keys {
			values[key] = value(key)
		}
		return values, nil
	})
}

// age makes the value at a key older, as if time had passed. Only a new process is sure to notice.
func (w *world) age(key string, by time.Duration) {
	w.t.Helper()
	h, payload, err := envelope.Open(w.Raw(key))
	must(w.t, err)
	h.Begun, h.Loaded = h.Begun.Add(-by), h.Loaded.Add(-by)
	raw, err := h.Seal([]byte(payload))
	must(w.t, err)
	w.put(key, raw)
}

func (w *world) put(key, raw string) {
	w.t.Helper()
	must(w.t, w.RDB.Set(w.t.Context(), w.Prefix+key, raw, 0).Err())
}

// fresh reports whether Redis holds a value at key that needs no rebuild.
func (w *world) fresh(key string) bool {
	h := w.Header(key)
	generation, _ := w.RDB.HGet(w.t.Context(), w.Prefix+"everwarm:{"+strings.Split(key, ":")[0]+"}:state", "generation").Uint64()
	state, _ := h.State(envelope.Generation{Current: uint32(generation)}, now())
	return state.Fresh()
}

// now is Redis's time, since it runs on this machine.
func now() envelope.Time { return envelope.Time(time.Now().UnixMicro()) }

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// wantError checks that err matches target and holds each of words.
func wantError(t *testing.T, err, target error, words ...string) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got error %.500v, want %v", err, target)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("the error %.500q does not say %q", err, word)
		}
	}
}

func lookup[K comparable, V any](t *testing.T, r *reader.Reader[K, V], key K) reader.Entry[V] {
	t.Helper()
	defer testbed.AwaitStores(r, key)
	e, err := r.Lookup(t.Context(), key)
	must(t, err)
	return e
}

func get[K comparable, V any](t *testing.T, r *reader.Reader[K, V], key K) V {
	t.Helper()
	defer testbed.AwaitStores(r, key)
	value, err := r.Get(t.Context(), key)
	must(t, err)
	return value
}

// preload loads the ids from 1 to n, and waits until they are stored.
func preload(t *testing.T, r *skuReader, n int64) {
	t.Helper()
	_, err := r.GetMany(t.Context(), span(1, n))
	must(t, err)
	testbed.AwaitStores(r, span(1, n)...)
}

func failure[K comparable, V any](t *testing.T, r *reader.Reader[K, V], key K) error {
	defer testbed.AwaitStores(r, key)
	_, err := r.Get(t.Context(), key)
	return err
}

func wantPrice(t *testing.T, r *skuReader, id, price int64) {
	t.Helper()
	equal(t, fmt.Sprint("the price of ", id), get(t, r, id).Price, price)
}

// awaitPrice reads until the price is served as fresh.
func awaitPrice(t *testing.T, r *skuReader, id, price int64) {
	t.Helper()
	defer testbed.AwaitStores(r, id)
	eventually(t, fmt.Sprint("the fresh price ", price), func() bool {
		e, err := r.Lookup(t.Context(), id)
		return err == nil && e.Value.Price == price && !e.Stale
	})
}

// warm reads until the answer comes from the nearest cache that the mode has.
func warm[K comparable, V any](w *world, r *reader.Reader[K, V], key K) {
	w.t.Helper()
	nearest := reader.FromRedis
	if w.local {
		nearest = reader.FromLocal
	}
	eventually(w.t, "a read from "+nearest.String(), func() bool { return lookup(w.t, r, key).Source == nearest })
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	sandboxtest.Eventually(t, what, done)
}

// start runs call in the background. Once that is running, it returns a function that waits for the result.
func start[T any](call func() (T, error)) func() (T, error) {
	running := make(chan struct{})
	result := sync.OnceValues(func() (T, error) {
		close(running)
		return call()
	})
	go result() //nolint:errcheck // the caller asks again
	<-running
	return result
}

func startGet(ctx context.Context, r *skuReader, id int64) func() (sku, error) {
	return start(func() (sku, error) { return r.Get(ctx, id) })
}

// keep repeats step in the background, a pause apart, until stop is called or the test ends.
func keep(t *testing.T, pause time.Duration, step func()) (stop func()) {
	stopped := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(pause):
				step()
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(stopped)
		running.Wait()
	})
	t.Cleanup(stop)
	return stop
}

// change is a way to tell the cache that rows have changed.
type change struct {
	name  string
	apply func(*skuReader, context.Context, ...int64) error
}

var (
	refresh        = change{"Refresh", (*skuReader).Refresh}
	refreshAndWait = change{"RefreshAndWait", (*skuReader).RefreshAndWait}
	invalidate     = change{"Invalidate", (*skuReader).Invalidate}
	invalidateAll  = change{"InvalidateAll", func(r *skuReader, ctx context.Context, _ ...int64) error { return r.InvalidateAll(ctx) }}
)
