// Package outage_test checks, from outside, how the cache protects Postgres and
// what it serves while Redis, Postgres or a refresher is in trouble.
package outage_test

import (
	"context"
	"errors"
	"log"
	"os"
	"sync"
	"testing"
	"time"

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
	if addrs := os.Getenv(childRedis); addrs != "" {
		log.Fatal(runChild(addrs))
	}
	if err := testbed.Parallel(10); err != nil {
		log.Fatal(err)
	}
	os.Exit(servers.Run(m))
}

type (
	skuDef    = dataset.Def[int64, testbed.SKU]
	skuReader = reader.Reader[int64, testbed.SKU]
)

// rig is a fleet and a table. Change def, guard and feed before the members start.
type rig struct {
	*testbed.Fleet
	table *testbed.Table
	def   skuDef
	guard dataset.Guard
	feed  *postgres.Feed
	t     *testing.T
}

func newRig(t *testing.T, server *sandbox.Redis, postgresURL string) *rig {
	t.Helper()
	table := testbed.NewTable(t, testbed.Pool(t, postgresURL), 1000)
	return &rig{Fleet: testbed.New(t, server), table: table, def: table.Def(), t: t}
}

func sharedRig(t *testing.T, topology sandbox.Topology) *rig {
	t.Parallel()
	return newRig(t, servers.Redis(t, topology), servers.Postgres(t).URL())
}

// privateRig has a Redis of its own, to break.
func privateRig(t *testing.T, options sandbox.RedisOptions) *rig {
	t.Parallel()
	return newRig(t, sandboxtest.Redis(t, options), servers.Postgres(t).URL())
}

func onEach(t *testing.T, test func(*testing.T, sandbox.Topology), more ...sandbox.Topology) {
	t.Parallel()
	for _, topology := range append(more, sandbox.Single, sandbox.Cluster) {
		t.Run(string(topology), func(t *testing.T) { test(t, topology) })
	}
}

func (g *rig) config() worker.Config { return worker.Config{Guard: g.guard, Feed: g.feed} }

func (g *rig) start(more ...dataset.Source) *testbed.Worker {
	g.t.Helper()
	return g.WorkerOn(sandboxtest.Client(g.t, g.Redis), g.config(), append(more, g.def)...)
}

func (g *rig) client() *testbed.Client { return g.Client(reader.Config{Guard: g.guard}) }

// loading returns the reader of a new process that has the loader.
func (g *rig) loading() *skuReader { return testbed.For(g.client(), g.def) }

// remote returns the reader of a new process that has none.
func (g *rig) remote() *skuReader { return testbed.For(g.client(), testbed.Remote(g.def)) }

// watch installs the change feed, and makes it the only way for a change to be seen.
func (g *rig) watch() {
	g.t.Helper()
	g.def.TTL, g.def.NullTTL, g.def.Watch = time.Hour, time.Hour, []dataset.Watch{{Table: g.table.Name, Key: []string{"id"}}}
	ds, err := spec.Of(g.def)
	must(g.t, err)
	g.feed, err = postgres.NewFeed(g.table.DB, g.table.Name)
	must(g.t, err)
	must(g.t, g.feed.Install(g.t.Context(), ds))
}

func (g *rig) eachNode(act func(*sandbox.Node) error) {
	g.t.Helper()
	for _, node := range g.Redis.Nodes() {
		must(g.t, act(node))
	}
}

func (g *rig) restart(node *sandbox.Node) error { return node.Start(g.t.Context()) }

func (g *rig) until(what string, done func() bool) {
	g.t.Helper()
	sandboxtest.Eventually(g.t, what, done)
}

func (g *rig) expect(r *skuReader, id, price int64) reader.Entry[testbed.SKU] {
	g.t.Helper()
	defer testbed.AwaitStores(r, id)
	e, err := r.Lookup(g.t.Context(), id)
	if err != nil || e.Value.Price != price {
		g.t.Fatalf("id %d read as %+v, %v; want price %d", id, e, err, price)
	}
	return e
}

func (g *rig) expectUnavailable(r *skuReader, id int64) error {
	g.t.Helper()
	sku, err := r.Get(g.t.Context(), id)
	if !errors.Is(err, reader.ErrUnavailable) {
		g.t.Fatalf("id %d read as %+v, %v; want ErrUnavailable", id, sku, err)
	}
	return err
}

func (g *rig) awaitFresh(r *skuReader, id, price int64) {
	g.t.Helper()
	g.until("a fresh value", func() bool {
		e, err := r.Lookup(g.t.Context(), id)
		return err == nil && e.Value.Price == price && !e.Stale
	})
}

// awaitStale waits until id 1 is served with its first price, marked stale.
func (g *rig) awaitStale(r *skuReader) {
	g.t.Helper()
	g.until("a stale value", func() bool { return g.expect(r, 1, 100).Stale })
}

// meter slows a loader down, and records how many of its calls run at once.
type meter struct {
	reach int // no call ends until so many have run at once

	mu            sync.Mutex
	running, most int
}

func (m *meter) slow(by time.Duration) func(context.Context, []int64) error {
	return func(ctx context.Context, _ []int64) error {
		m.add(1)
		defer m.add(-1)
		time.Sleep(by)
		for m.peak() < m.reach && ctx.Err() == nil {
			time.Sleep(by)
		}
		return ctx.Err()
	}
}

func (m *meter) add(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running += n
	m.most = max(m.most, m.running)
}

func (m *meter) peak() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.most
}

// keep runs step again and again, until the end of the test. It returns as the first one begins.
func keep(t *testing.T, step func(ctx context.Context)) {
	var running sync.WaitGroup
	ctx, begun := t.Context(), make(chan struct{})
	running.Go(func() {
		for close(begun); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			step(ctx)
		}
	})
	<-begun
	t.Cleanup(running.Wait)
}
