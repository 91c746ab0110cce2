// Package maintenance_test checks, from outside, the chores that workers share: the
// Bloom filter, the change feed, schedules and the sweeper.
package maintenance_test

import (
	"context"
	"errors"
	"iter"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

var servers sandboxtest.Shared

var span, must = testbed.Span, testbed.Must

func TestMain(m *testing.M) {
	if err := testbed.Parallel(8); err != nil {
		log.Fatal(err)
	}
	os.Exit(servers.Run(m))
}

type skuReader = reader.Reader[int64, testbed.SKU]

// shop is a fleet and a table. Change def before the first worker starts.
type shop struct {
	*testbed.Fleet
	table      *testbed.Table
	def        dataset.Def[int64, testbed.SKU]
	guard      dataset.Guard
	deployment string

	t         *testing.T
	scans     atomic.Int64                 // how many times Keys has read the table
	afterScan atomic.Pointer[func() error] // runs when Keys has read it, before it yields
	unused    atomic.Int64                 // how many absent ids have been handed out
}

func newShop(t *testing.T, server *sandbox.Redis, rows int) *shop {
	t.Helper()
	return shopOn(t, server, testbed.NewTable(t, testbed.Pool(t, servers.Postgres(t).URL()), rows))
}

func shopOn(t *testing.T, server *sandbox.Redis, table *testbed.Table) *shop {
	s := &shop{Fleet: testbed.New(t, server), table: table, def: table.Def(), deployment: table.Name, t: t}
	s.def.Keys = s.keys
	return s
}

// onEach runs a test in parallel on one Redis, on a cluster, and on any further topologies.
func onEach(t *testing.T, rows int, test func(*testing.T, *shop), more ...sandbox.Topology) {
	t.Parallel()
	for _, topology := range append(more, sandbox.Single, sandbox.Cluster) {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			test(t, newShop(t, servers.Redis(t, topology), rows))
		})
	}
}

// onSingle is for what no topology can affect.
func onSingle(t *testing.T, rows int) *shop {
	t.Parallel()
	return newShop(t, servers.Redis(t, sandbox.Single), rows)
}

func (s *shop) keys(ctx context.Context) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		var ids []int64
		var failure error
		for id, err := range s.table.Def().Keys(ctx) {
			ids, failure = append(ids, id), err
		}
		s.scans.Add(1)
		if hook := s.afterScan.Load(); hook != nil && failure == nil {
			failure = (*hook)()
		}
		if failure != nil {
			yield(0, failure)
			return
		}
		for _, id := range ids {
			if !yield(id, nil) {
				return
			}
		}
	}
}

// holdScan stops the nth scan from now when it has read the table. A build of
// the filter scans twice: to count, and to fill.
func (s *shop) holdScan(n int64) (await, release func()) {
	var seen atomic.Int64
	released := make(chan struct{})
	s.afterScan.Store(new(func() error {
		if seen.Add(1) == n {
			select {
			case <-released:
			case <-s.t.Context().Done():
				return s.t.Context().Err()
			}
		}
		return nil
	}))
	return func() { s.until("the scan", func() bool { return seen.Load() >= n }) }, func() { close(released) }
}

func (s *shop) feed() *postgres.Feed {
	s.t.Helper()
	feed, err := postgres.NewFeed(s.table.DB, s.deployment)
	must(s.t, err)
	return feed
}

func (s *shop) install(source dataset.Source) {
	s.t.Helper()
	must(s.t, s.feed().Install(s.t.Context(), source))
}

func (s *shop) watch() {
	s.t.Helper()
	s.def.Watch = []dataset.Watch{{Table: s.table.Name, Key: []string{"id"}}}
	s.install(s.def)
}

// filter turns on a filter whose schedule never fires in a test.
func (s *shop) filter() {
	s.def.Bloom = &dataset.Bloom{Schedule: "0 0 29 2 *", WritesAnnounced: len(s.def.Watch) == 0}
}

func (s *shop) serve(source dataset.Source) *testbed.Worker {
	s.t.Helper()
	w := s.WorkerOn(sandboxtest.Client(s.t, s.Redis), worker.Config{Feed: s.feed(), Guard: s.guard}, source)
	if ds, _ := spec.Of(source); ds.Watched() {
		s.awaitFeed(ds.Name)
	}
	return w
}

// awaitFeed waits until a new feed has marked a dataset stale, as it does once.
func (s *shop) awaitFeed(name string) {
	s.t.Helper()
	s.until("the feed to start", func() bool {
		return s.RDB.HExists(s.t.Context(), s.Prefix+"everwarm:{"+name+"}:state", "marked").Val()
	})
}

func (s *shop) start() *testbed.Worker { return s.serve(s.def) }

// idle returns a worker that is not running.
func (s *shop) idle(rdb redis.UniversalClient) *worker.Worker {
	s.t.Helper()
	w, err := worker.New(rdb, worker.Config{Prefix: s.Prefix, Feed: s.feed(), Logger: s.Log.Logger()})
	must(s.t, err)
	must(s.t, w.Add(s.def))
	return w
}

// startFreezable starts a worker that freeze stops dead until the test ends.
func (s *shop) startFreezable() (freeze func()) {
	s.t.Helper()
	rdb, ice := s.freezable()
	s.WorkerOn(rdb, worker.Config{Feed: s.feed()}, s.def)
	return func() { s.t.Cleanup(ice.freeze()) }
}

func (s *shop) freezable() (redis.UniversalClient, *freezer) {
	rdb, ice := sandboxtest.Client(s.t, s.Redis), new(freezer)
	rdb.AddHook(ice)
	return rdb, ice
}

// freezer holds back a client's commands, as a stopped process would.
type freezer struct{ thawed atomic.Pointer[chan struct{}] }

func (f *freezer) freeze() (thaw func()) {
	thawed := make(chan struct{})
	f.thawed.Store(&thawed)
	return sync.OnceFunc(func() { close(thawed) })
}

func held[T any](f *freezer, next func(context.Context, T) error) func(context.Context, T) error {
	return func(ctx context.Context, commands T) error {
		if thawed := f.thawed.Load(); thawed != nil {
			<-*thawed
		}
		return next(ctx, commands)
	}
}

func (f *freezer) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (f *freezer) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return held(f, next) }
func (f *freezer) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return held(f, next)
}

// reader returns the reader of a new process that has no loader.
func (s *shop) reader() *skuReader {
	return testbed.For(s.Client(reader.Config{}), testbed.Remote(s.def))
}

// awaitDone waits until a run of a task is on record, so that the next worker need not repeat it.
func (s *shop) awaitDone(task fleet.Task) {
	s.t.Helper()
	s.until("a run of "+string(task), func() bool { return s.RDB.HExists(s.t.Context(), s.Prefix+"everwarm:{sku}:state", string(task)).Val() })
}

// until waits for done. It asks rarely, since most checks here list keys or cause queries.
func (s *shop) until(what string, done func() bool) {
	s.t.Helper()
	sandboxtest.Eventually(s.t, what, func() bool {
		if done() {
			return true
		}
		time.Sleep(50 * time.Millisecond)
		return false
	})
}

// gone is the price of an id that reads as ErrNotFound.
const gone = -1

func (s *shop) price(r *skuReader, id int64) int64 {
	s.t.Helper()
	defer testbed.AwaitStores(r, id)
	sku, err := r.Get(s.t.Context(), id)
	if errors.Is(err, reader.ErrNotFound) {
		return gone
	}
	must(s.t, err)
	return sku.Price
}

func (s *shop) expect(r *skuReader, id, want int64) {
	s.t.Helper()
	if got := s.price(r, id); got != want {
		s.t.Fatalf("id %d has price %d, want %d", id, got, want)
	}
}

func (s *shop) awaitPrice(r *skuReader, id, want int64) {
	s.t.Helper()
	s.until("the committed price", func() bool { return s.price(r, id) == want })
}

func (s *shop) expectAll(r *skuReader, ids []int64) {
	s.t.Helper()
	defer testbed.AwaitStores(r, ids...)
	found, err := r.GetMany(s.t.Context(), ids)
	if err != nil || len(found) != len(ids) {
		s.t.Fatalf("found %d of %d real rows: %v", len(found), len(ids), err)
	}
}

// rejects reports whether the filter answers for nearly all of some absent ids that nobody has read.
func (s *shop) rejects(r *skuReader) bool {
	s.t.Helper()
	passed := 0
	for i := 0; i < 20 && passed <= 2; i++ {
		if e, _ := r.Lookup(s.t.Context(), -s.unused.Add(1)); e.Source != reader.FromFilter {
			passed++
		}
	}
	return passed <= 2
}

func (s *shop) awaitFilter(r *skuReader) {
	s.t.Helper()
	s.until("a whole filter that is in use", func() bool { return len(s.shards()) == 256 && s.rejects(r) })
}

func (s *shop) shards() []string { return s.Keys("everwarm:filter:*}") }

// awaitDrained returns when a worker has applied every committed change.
func (s *shop) awaitDrained() {
	s.t.Helper()
	s.until("the outbox to be empty", func() bool { return s.undrained() == 0 })
}

func (s *shop) undrained() (rows int) {
	s.t.Helper()
	must(s.t, s.table.DB.QueryRow(s.t.Context(), "select count(*) from everwarm_feed_"+s.deployment+".outbox").Scan(&rows))
	return rows
}

func (s *shop) insert(first, last int64) {
	s.table.Exec("insert into TABLE select n, 'new', 100 from generate_series($1::bigint, $2) n", first, last)
}
