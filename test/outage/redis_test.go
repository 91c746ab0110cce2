package outage_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

// inEachOutage runs a test for each way to lose all of Redis and get it back.
func inEachOutage(t *testing.T, test func(t *testing.T, g *rig, begin, end func())) {
	t.Parallel()
	for _, c := range []struct {
		name     string
		topology sandbox.Topology
	}{{"killed", sandbox.Single}, {"frozen", sandbox.Single}, {"frozen", sandbox.Cluster}} {
		t.Run(fmt.Sprint(c.name, " ", c.topology), func(t *testing.T) {
			g := privateRig(t, sandbox.RedisOptions{Topology: c.topology})
			begin, end := (*sandbox.Node).Freeze, (*sandbox.Node).Thaw
			if c.name == "killed" {
				begin, end = (*sandbox.Node).Kill, g.restart
			}
			test(t, g, func() { g.eachNode(begin) }, func() { g.eachNode(end) })
		})
	}
}

func TestReadersOutlastAnOutageAndNeverGoBack(t *testing.T) {
	inEachOutage(t, func(t *testing.T, g *rig, begin, end func()) {
		g.def.TTL = time.Hour
		g.start()
		remote, loading, plain := g.remote(), g.loading(), testbed.For(g.Client(reader.Config{DisableLocal: true}), g.def)
		for _, r := range []*skuReader{remote, loading, plain} {
			g.awaitFresh(r, 1, 100)
			g.awaitFresh(r, 2, 100)
		}
		begin()

		// The client's own timeouts are 3 seconds and more, and it tries again.
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		began := time.Now()
		if _, err := remote.Get(ctx, 3); !errors.Is(err, reader.ErrUnavailable) || time.Since(began) > 1900*time.Millisecond {
			t.Errorf("a read with a deadline of 50ms returned %v after %v", err, time.Since(began))
		}
		g.awaitStale(remote)
		_ = g.expectUnavailable(remote, 3)
		g.awaitStale(loading)

		g.table.Exec("update TABLE set price = 50 where id <= 2")
		if err := loading.Invalidate(t.Context(), 1); !errors.Is(err, reader.ErrUnavailable) {
			t.Errorf("Invalidate returned %v", err)
		}
		g.expect(loading, 1, 50)
		g.expect(plain, 2, 50)

		end()
		g.until("the readers to use Redis again", func() bool {
			g.expect(loading, 1, 50)
			return g.expect(plain, 2, 50).Source == reader.FromRedis
		})
		g.awaitFresh(loading, 1, 50)
		g.awaitFresh(remote, 1, 50)
		g.awaitFresh(remote, 3, 100)
	})
}

func TestALoneReaderRunsOneQueryAtATimeAndFiveASecond(t *testing.T) {
	inEachOutage(t, func(t *testing.T, g *rig, begin, _ func()) {
		other, queries := g.def, new(meter)
		other.Name = "other"
		g.table.Before(queries.slow(20 * time.Millisecond))
		client := g.client()
		readers := []*skuReader{testbed.For(client, g.def), testbed.For(client, other)}
		begin()
		g.expect(readers[0], 1000, 100)

		began := time.Now()
		var reading sync.WaitGroup
		for caller := range int64(40) {
			reading.Go(func() {
				for _, id := range span(caller*5+1, caller*5+5) {
					if sku, err := readers[caller%2].Get(t.Context(), id); err != nil || sku.ID != id {
						t.Errorf("id %d read as %+v, %v", id, sku, err)
					}
				}
			})
		}
		reading.Wait()
		if calls, took := g.table.Calls()-1, time.Since(began); queries.peak() != 1 || calls > 1+int(5*took.Seconds()) || calls > 50 {
			t.Errorf("200 reads took %d queries in %v, %d at once", calls, took, queries.peak())
		}
	})
}

func TestALoneReaderFindsANewRowAfterNullTTL(t *testing.T) {
	g := privateRig(t, sandbox.RedisOptions{})
	g.def.NullTTL = 2 * time.Second
	r := g.loading()
	g.expect(r, 1, 100)
	if _, err := r.Get(t.Context(), 2000); !errors.Is(err, reader.ErrNotFound) {
		t.Fatal(err)
	}
	g.eachNode((*sandbox.Node).Kill)
	g.table.Set(2000, 7)
	g.until("the new row", func() bool { _, err := r.Get(t.Context(), 2000); return err == nil })
}

func TestTheFeedLosesNothingInAnOutage(t *testing.T) {
	inEachOutage(t, func(_ *testing.T, g *rig, begin, end func()) {
		g.watch()
		g.def.Bloom = &dataset.Bloom{}
		w, r := g.start(), g.remote()
		g.until("the filter", func() bool { return w.Counts.Level(dataset.FilterInUse) == 1 })
		g.awaitFresh(r, 1, 100)
		begin()
		g.table.Set(1, 50)
		g.table.Set(2000, 7)
		g.until("the worker to notice", func() bool { return w.Ready() != nil })
		end()
		g.awaitFresh(r, 1, 50)
		g.awaitFresh(r, 2000, 7)
		g.until("the worker to be ready", func() bool { return w.Ready() == nil })
	})
}

// tap shows each command to a function, which may change it, before it is sent.
type tap func(redis.Cmder)

func (see tap) DialHook(next redis.DialHook) redis.DialHook { return next }

func (see tap) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		see(cmd)
		return next(ctx, cmd)
	}
}

func (see tap) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			see(cmd)
		}
		return next(ctx, cmds)
	}
}

func TestProcessesStartWithoutRedisAndNeitherSpinNorFloodTheLog(t *testing.T) {
	g := privateRig(t, sandbox.RedisOptions{})
	g.watch()
	g.def.Bloom, g.def.Schedule = &dataset.Bloom{}, "@every 1h"
	g.eachNode((*sandbox.Node).Kill)
	// With no retries, only our own pauses slow the commands down.
	rdb := redis.NewClient(&redis.Options{Addr: g.Redis.Nodes()[0].Addr, MaxRetries: -1, DialerRetries: 1})
	t.Cleanup(func() { rdb.Close() })
	var commands atomic.Int64
	rdb.AddHook(tap(func(redis.Cmder) { commands.Add(1) }))
	began := time.Now()
	w := g.launch(rdb)
	r := testbed.For(g.ClientOn(rdb, reader.Config{}), testbed.Remote(g.def))
	g.expect(g.loading(), 1, 100)
	for ; time.Since(began) < 3*time.Second; time.Sleep(time.Millisecond) {
		_ = g.expectUnavailable(r, 1)
	}
	took := time.Since(began)
	if sent := commands.Load(); float64(sent) > 60*took.Seconds() {
		t.Errorf("%d commands in %v", sent, took)
	}
	if lines := strings.Count(g.Log.String(), "\n"); lines > 50*(1+int(took/(10*time.Second))) || !g.Log.Has("connection refused") {
		t.Errorf("%d lines were logged in %v, and one must name the cause", lines, took)
	}
	if w.Ready() == nil {
		t.Error("the worker is ready without Redis")
	}

	g.eachNode(g.restart)
	g.awaitFresh(r, 1, 100)
	g.table.Set(1, 50)
	g.awaitFresh(r, 1, 50)
	g.until("the schedule and the filter", func() bool { return g.Raw("sku:1000") != "" && g.Log.Has("built the filter") })
}

// launch starts a worker, and does not wait until it is ready.
func (g *rig) launch(rdb redis.UniversalClient) *worker.Worker {
	g.t.Helper()
	cfg := g.config()
	cfg.Prefix, cfg.Logger = g.Prefix, g.Log.Logger()
	w, err := worker.New(rdb, cfg)
	must(g.t, err)
	must(g.t, w.Add(g.def))
	keep(g.t, func(ctx context.Context) {
		if err := w.Run(ctx); err != nil || ctx.Err() == nil {
			g.t.Errorf("Run ended early: %v", err)
			<-ctx.Done()
		}
	})
	return w
}

func TestAWorkerAndAReaderStopWhileRedisIsFrozen(t *testing.T) {
	g := privateRig(t, sandbox.RedisOptions{})
	w, client := g.start(), g.client()
	g.expect(testbed.For(client, testbed.Remote(g.def)), 1, 100)
	g.eachNode((*sandbox.Node).Freeze)
	defer g.eachNode((*sandbox.Node).Thaw)
	g.until("the worker to notice", func() bool { return w.Ready() != nil })
	stopped := make(chan struct{}, 1)
	go func() {
		client.Close()
		w.Stop()
		stopped <- struct{}{}
	}()
	g.until("both to stop", func() bool { return len(stopped) > 0 })
}

func TestAReaderThatWasCutOffSeesTheChangesThatItMissed(t *testing.T) {
	g := sharedRig(t, sandbox.Single)
	g.def.TTL = time.Hour
	proxy := sandboxtest.Proxy(t, g.Redis.Nodes()[0].Addr)
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr()})
	t.Cleanup(func() { rdb.Close() })
	g.start()
	r, writer := testbed.For(g.ClientOn(rdb, reader.Config{}), testbed.Remote(g.def)), g.remote()
	g.awaitFresh(r, 1, 100)
	g.awaitFresh(r, 2, 100)

	proxy.Pause()
	g.table.Exec("update TABLE set price = 50")
	must(t, writer.RefreshAndWait(t.Context(), 1, 2))
	g.awaitStale(r)
	proxy.Drop()
	proxy.Resume()
	g.until("the local cache to be trusted again", func() bool {
		e, _ := r.Lookup(t.Context(), 1)
		return e.Value.Price == 50 && e.Source == reader.FromLocal && !e.Stale
	})
	// Id 2 has not been read, so no recheck can have mended it.
	g.expect(r, 2, 50)
	g.table.Set(1, 25)
	must(t, writer.Invalidate(t.Context(), 1))
	g.awaitFresh(r, 1, 25)
}

func TestFlushesUnderLoadHideNoRow(t *testing.T) {
	onEach(t, func(t *testing.T, topology sandbox.Topology) {
		g := privateRig(t, sandbox.RedisOptions{Topology: topology})
		g.def.Bloom = &dataset.Bloom{WritesAnnounced: true}
		g.start()
		g.start()
		writer := g.remote()
		var newest, served atomic.Int64
		newest.Store(1000)
		keep(t, func(ctx context.Context) {
			id := newest.Load() + 1
			if g.table.Set(id, 100); writer.Invalidate(ctx, id) == nil {
				newest.Store(id)
			}
		})
		for _, r := range []*skuReader{g.remote(), g.loading()} {
			keep(t, func(ctx context.Context) {
				for _, id := range []int64{newest.Load(), 1 + served.Load()%newest.Load()} {
					if _, err := r.Get(ctx, id); err == nil {
						served.Add(1)
					} else if ctx.Err() == nil {
						t.Errorf("id %d: %v", id, err)
					}
				}
			})
		}
		// Every other flush comes as soon as a build has begun.
		for _, shards := range []int{256, 1, 256, 1} {
			enough, last := served.Load()+10, newest.Load()
			g.until("reads, an insert and the filter", func() bool {
				return (shards == 1 || (served.Load() > enough && newest.Load() > last)) && len(g.Keys("everwarm:filter:*")) >= shards
			})
			must(t, g.Redis.FlushAll(t.Context()))
		}
		g.until("a whole filter", func() bool { return len(g.Keys("everwarm:filter:*}")) == 256 })
		ids := span(900, newest.Load())
		if found, err := g.remote().GetMany(t.Context(), ids); len(found) != len(ids) {
			t.Errorf("found %d of %d rows: %v", len(found), len(ids), err)
		}
	})
}
