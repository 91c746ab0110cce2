// Package freshness_test checks, from outside, how far a watched value may lag behind
// commits, what its reloads may cost, and that reader.Latest sees every commit.
package freshness_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

var servers testbed.Servers

var must, span = testbed.Must, testbed.Span

func TestMain(m *testing.M) { servers.Main(m) }

type skuReader = reader.Reader[int64, testbed.SKU]

// shop is a fleet and a watched table whose rows have the price 100. Change def and guard before start.
type shop struct {
	*testbed.Fleet
	table *testbed.Table
	def   dataset.Def[int64, testbed.SKU]
	guard dataset.Guard

	t    *testing.T
	data *engine.Dataset // the view of a process that only looks on
}

func newShop(t *testing.T, topology sandbox.Topology, rows int) *shop {
	t.Parallel()
	table := testbed.NewTable(t, testbed.Pool(t, servers.Postgres(t).URL()), rows)
	s := &shop{Fleet: testbed.New(t, servers.Redis(t, topology)), table: table, def: table.Def(), t: t}
	s.def.TTL, s.def.NullTTL = time.Hour, time.Hour
	s.def.WatchAll, s.def.Query = true, table.SQL("select id, name, price from TABLE where id = key.id")
	s.data = s.Process().Open(testbed.Remote(s.def))
	s.data.State.Follow() // So that awaitFeed learns of each failover, as a reader does.
	return s
}

// onEach runs a test on one Redis and on a cluster.
func onEach(t *testing.T, rows int, test func(*testing.T, *shop)) {
	t.Parallel()
	for _, topology := range []sandbox.Topology{sandbox.Single, sandbox.Cluster} {
		t.Run(string(topology), func(t *testing.T) { test(t, newShop(t, topology, rows)) })
	}
}

// launch installs the feed, and starts a worker.
func (s *shop) launch(others ...dataset.Source) *testbed.Worker {
	s.t.Helper()
	sources := append([]dataset.Source{s.def}, others...)
	feed, err := postgres.NewFeed(s.table.DB, s.table.Name)
	must(s.t, err)
	must(s.t, feed.Install(s.t.Context(), sources...))
	return s.WorkerOn(sandboxtest.Client(s.t, s.Redis), worker.Config{Feed: feed, Guard: s.guard}, sources...)
}

// start is launch, and also waits for the marks with which a feed begins.
func (s *shop) start(others ...dataset.Source) *testbed.Worker {
	s.t.Helper()
	w := s.launch(others...)
	s.awaitFeed()
	return w
}

// awaitFeed returns when every earlier commit has marked its keys.
func (s *shop) awaitFeed() {
	s.t.Helper()
	s.until("the change feed", func() bool {
		_, err := s.data.State.Poll(s.t.Context())
		return err == nil && s.data.Process.Polls.AwaitFeed(s.t.Context(), s.data.State, time.Now())
	})
}

// spendBudget leaves no room for eager reloads during the test.
func (s *shop) spendBudget() {
	s.t.Helper()
	_, err := s.data.Process.Guard.SpendEager(s.t.Context(), s.def.Name, time.Hour)
	must(s.t, err)
}

func (s *shop) until(what string, done func() bool) {
	s.t.Helper()
	sandboxtest.Eventually(s.t, what, done)
}

// standing judges what Redis holds of an id.
func (s *shop) standing(id int64) fleet.Standing {
	s.t.Helper()
	_, err := s.data.State.Poll(s.t.Context())
	must(s.t, err)
	h := s.Header("sku:" + strconv.FormatInt(id, 10))
	return s.data.State.Judge(&h, s.data.Clock.Now())
}

func (s *shop) awaitLate(id int64) {
	s.t.Helper()
	s.until("the value to be late", func() bool { return s.standing(id).Late })
}

// remote returns the reader of a new process that has no loader.
func (s *shop) remote() *skuReader {
	return testbed.For(s.Client(reader.Config{}), testbed.Remote(s.def))
}

// readers returns a reader of each kind, each in a new process.
func (s *shop) readers() []*skuReader {
	return []*skuReader{
		s.remote(), testbed.For(s.Client(reader.Config{}), s.def), testbed.For(s.Client(reader.Config{DisableLocal: true}), testbed.Remote(s.def)),
	}
}

// gone is the price of an id that reads as ErrNotFound.
const gone = -1

func (s *shop) lookup(ctx context.Context, r *skuReader, id int64) reader.Entry[testbed.SKU] {
	s.t.Helper()
	defer testbed.AwaitStores(r, id)
	e, err := r.Lookup(ctx, id)
	if errors.Is(err, reader.ErrNotFound) {
		e.Value.Price, err = gone, nil
	}
	must(s.t, err)
	return e
}

func (s *shop) read(r *skuReader, id int64) reader.Entry[testbed.SKU] {
	s.t.Helper()
	return s.lookup(s.t.Context(), r, id)
}

func (s *shop) latest(r *skuReader, id int64) reader.Entry[testbed.SKU] {
	s.t.Helper()
	return s.lookup(reader.Latest(s.t.Context()), r, id)
}

func (s *shop) preload(r *skuReader, ids []int64) {
	s.t.Helper()
	_, err := r.GetMany(s.t.Context(), ids)
	must(s.t, err)
	testbed.AwaitStores(r, ids...)
}

// catchUp makes a reader forget its local entries and read the shared state, as its announcements soon would.
func (s *shop) catchUp(r *skuReader) {
	s.t.Helper()
	_, err := seal.Open(r).State.Poll(s.t.Context())
	must(s.t, err)
	seal.Open(r).Topic.Reset()
}
