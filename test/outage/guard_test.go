package outage_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
)

// stampede has two workers, and four readers of which two load, fetch 4n cold ids of each dataset, a query each.
func (g *rig) stampede(n int64, names ...string) {
	g.def.Batch, g.def.Timeout = 1, 30*time.Second
	defs := []skuDef{g.def}
	var others []dataset.Source
	for _, name := range names {
		def := g.def
		def.Name = name
		defs, others = append(defs, def), append(others, def)
	}
	g.start(others...)
	g.start(others...)
	var reading sync.WaitGroup
	defer reading.Wait()
	for i := range int64(4) {
		client := g.client()
		for _, def := range defs {
			if i%2 == 0 {
				def = testbed.Remote(def)
			}
			r := testbed.For(client, def)
			reading.Go(func() {
				if found, err := r.GetMany(g.t.Context(), span(i*n+1, i*n+n)); int64(len(found)) != n {
					g.t.Errorf("found %d of %d ids: %v", len(found), n, err)
				}
			})
		}
	}
}

func TestTheFleetKeepsToMaxConcurrent(t *testing.T) {
	onEach(t, func(t *testing.T, topology sandbox.Topology) {
		g, queries := sharedRig(t, topology), &meter{reach: 3}
		g.guard.MaxConcurrent, g.def.MaxConcurrent = 3, 3
		g.table.Before(queries.slow(100 * time.Millisecond))
		g.stampede(6, "other")
		if queries.peak() != 3 {
			t.Errorf("%d queries ran at once, want 3", queries.peak())
		}
	}, sandbox.Sentinel)
}

func TestADatasetKeepsToItsOwnMaxConcurrent(t *testing.T) {
	g, queries := sharedRig(t, sandbox.Single), &meter{reach: 2}
	g.def.MaxConcurrent = 2
	g.table.Before(queries.slow(100 * time.Millisecond))
	g.stampede(8)
	if queries.peak() != 2 {
		t.Errorf("%d queries ran at once, want 2", queries.peak())
	}
}

func TestTheFleetKeepsToMaxRate(t *testing.T) {
	onEach(t, func(t *testing.T, topology sandbox.Topology) {
		g, began := sharedRig(t, topology), time.Now()
		g.guard.MaxRate = 10
		g.stampede(5, "other")
		if queries, took := g.table.Calls(), time.Since(began); queries != 40 || took < 3900*time.Millisecond {
			t.Errorf("%d queries in %v, want 40 at 10 a second", queries, took)
		}
	})
}

func TestASlowQueryKeepsItsPlace(t *testing.T) {
	g := sharedRig(t, sandbox.Single)
	g.guard.MaxConcurrent, g.def.Timeout = 1, 30*time.Second
	hold := g.table.Hold()
	var reading sync.WaitGroup
	for id := range int64(2) {
		r := g.loading()
		reading.Go(func() {
			if _, err := r.Get(t.Context(), id+1); err != nil {
				t.Error(err)
			}
		})
	}
	hold.Wait()
	// A place's value starts with the time at which it expires.
	expiries := map[string]bool{}
	g.until("the place to be renewed twice", func() bool {
		for field, value := range g.RDB.HGetAll(t.Context(), g.Prefix+"everwarm:guard").Val() {
			if field[0] == 'q' {
				expiries[value] = true
			}
		}
		return len(expiries) >= 3
	})
	if calls := g.table.Calls(); calls != 1 {
		t.Errorf("%d queries are running", calls)
	}
	hold.Release()
	reading.Wait()
}

// backlog starts workers that are slowly working through a bulk refresh.
func (g *rig) backlog(workers int) *skuReader {
	g.t.Helper()
	g.guard.MaxConcurrent, g.def.Batch = 2, 5
	var hurry atomic.Bool
	g.table.Before(func(context.Context, []int64) error {
		if hurry.Load() {
			return dataset.ErrUnavailable
		}
		time.Sleep(50 * time.Millisecond)
		return nil
	})
	for range workers {
		g.start()
	}
	g.t.Cleanup(func() { hurry.Store(true) })
	r := g.remote()
	must(g.t, r.Refresh(g.t.Context(), span(1001, 2500)...))
	g.until("the backlog to be under way", func() bool { return g.table.Calls() > 2 })
	g.t.Cleanup(func() {
		if g.table.Calls() >= 300 {
			g.t.Error("the backlog ended before the test did, so there was nothing to overtake")
		}
	})
	return r
}

func TestUrgentWorkOvertakesABacklog(t *testing.T) {
	onEach(t, func(t *testing.T, topology sandbox.Topology) {
		g := sharedRig(t, topology)
		r, loading := g.backlog(2), g.loading()
		for what, ask := range map[string]func(){
			"a refresh of one id": func() {
				must(t, r.Refresh(t.Context(), 1))
				g.until("its load", func() bool { return g.table.Loads(1) > 0 })
			},
			"a refresh of an id in the backlog": func() { must(t, r.RefreshAndWait(t.Context(), 2500)) },
			"a read without a loader":           func() { g.expect(r, 2, 100) },
			"a read with a loader":              func() { g.expect(loading, 3, 100) },
		} {
			before := g.table.Calls()
			ask()
			if waited := g.table.Calls() - before; waited > 40 {
				t.Errorf("%s waited for %d of the backlog's 300 queries", what, waited)
			}
		}
	})
}

func TestAFreedPlaceGoesToAWaitingReader(t *testing.T) {
	g := sharedRig(t, sandbox.Single)
	g.backlog(4)
	r := g.loading()
	var waits []int
	for _, id := range span(1, 11) {
		before := g.table.Calls()
		g.expect(r, id, 100)
		waits = append(waits, g.table.Calls()-before-1)
	}
	if slices.Sort(waits); waits[len(waits)/2] > 1 {
		t.Errorf("reads were overtaken by this many background queries: %v", waits)
	}
}

func TestSlowDatasetsStarveNoOther(t *testing.T) {
	g := sharedRig(t, sandbox.Single)
	g.guard.MaxConcurrent = 8
	stuck := testbed.NewProbe(t, func(context.Context, []int64) (map[int64]testbed.SKU, error) { return nil, nil })
	hold := stuck.Hold()
	defer hold.Release()
	a := skuDef{Name: "a", Load: stuck.Load, Batch: 1, Timeout: time.Minute}
	b := a
	b.Name = "b"
	g.start(a, b)
	client := g.client()
	for _, def := range []skuDef{a, b} {
		r := testbed.For(client, testbed.Remote(def))
		// More jobs than a worker holds, each with a reader that waits.
		for id := range int64(40) {
			must(t, r.Refresh(t.Context(), id))
		}
		keep(t, func(ctx context.Context) { _, _ = r.Get(ctx, 0) })
	}
	g.until("the slow datasets to take what they can", func() bool { return hold.Reached() >= 6 })

	r := testbed.For(client, testbed.Remote(g.def))
	g.expect(r, 1, 100)
	must(t, r.Refresh(t.Context(), span(2, 1000)...))
	g.until("background work too", func() bool { return g.Raw("sku:1000") != "" })
}

func TestReadsThatFindNoRoomAreShed(t *testing.T) {
	g := sharedRig(t, sandbox.Single)
	g.guard.MaxConcurrent = 1
	g.def.TTL, g.def.MaxStale, g.def.Timeout = 10*time.Millisecond, 10*time.Millisecond, time.Second
	g.def.Fallback = func(_ context.Context, id int64) (testbed.SKU, error) {
		if id == 2 {
			return testbed.SKU{Price: 1}, nil
		}
		return testbed.SKU{}, errors.New("no default")
	}
	client := g.client()
	r := testbed.For(client, g.def)
	g.until("a first load", func() bool { _, err := r.Get(t.Context(), 1); return err == nil })
	g.table.Set(1, 50)

	hog := testbed.NewProbe(t, func(context.Context, []int64) (map[int64]testbed.SKU, error) { return nil, nil })
	hold, hogging := hog.Hold(), testbed.For(g.client(), skuDef{Name: "hog", Load: hog.Load, Timeout: time.Minute})
	keep(t, func(ctx context.Context) { _, _ = hogging.Get(ctx, 1) })
	hold.Wait()
	queries, shed := g.table.Calls(), client.Counts.Of(dataset.ReadShed)

	if e := g.expect(r, 2, 1); e.Source != reader.FromFallback || !e.Stale {
		t.Errorf("Fallback's value came as %+v", e)
	}
	if e := g.expect(r, 1, 100); !e.Stale {
		t.Errorf("the old value came as %+v", e)
	}
	_ = g.expectUnavailable(r, 3)
	if queries, shed = g.table.Calls()-queries, client.Counts.Of(dataset.ReadShed)-shed; queries != 0 || shed != 3 {
		t.Errorf("%d queries ran and %d reads were shed, want 0 and 3", queries, shed)
	}
	hold.Release()
	g.until("real values", func() bool {
		found, _ := r.GetMany(t.Context(), span(1, 3))
		return found[1].Price == 50 && found[2].Price == 100 && found[3].Price == 100
	})
}

func TestTheBreakerOpensProbesAndCloses(t *testing.T) {
	g := sharedRig(t, sandbox.Single)
	other := g.def
	other.Name, other.Load = "other", func(context.Context, []int64) (map[int64]testbed.SKU, error) {
		return map[int64]testbed.SKU{1: {Price: 1}}, nil
	}
	client := g.client()
	r, began := testbed.For(client, g.def), time.Now()
	g.table.Fail(dataset.ErrUnavailable)
	var err error
	for id := int64(1); id < 50 || err == nil || !strings.Contains(err.Error(), "circuit breaker"); id++ {
		if err = g.expectUnavailable(r, id); id > 200 {
			t.Fatalf("the breaker is still closed: %v", err)
		}
	}
	g.until("the breaker to show, and two probes", func() bool {
		_ = g.expectUnavailable(r, 1)
		return client.Counts.Level(dataset.BreakerOpen) == 1 && g.table.Calls() >= 7
	})
	if queries, took := g.table.Calls(), time.Since(began); queries > 5+int(took/time.Second) {
		t.Errorf("%d queries in %v", queries, took)
	}
	g.expect(testbed.For(client, other), 1, 1)

	g.table.Fail(nil)
	g.awaitFresh(r, 1, 100)
	for _, id := range span(2, 20) {
		g.expect(r, id, 100)
	}
}

func TestBadIDsAndCancelledCallersLeaveTheBreakerClosed(t *testing.T) {
	g := sharedRig(t, sandbox.Single)
	r := g.loading()
	untyped, err := seal.Open(g.client().Client).ForAny(g.def)
	must(t, err)
	for range 10 {
		if _, err := untyped.Get(t.Context(), "abc"); !errors.Is(err, reader.ErrBadKey) {
			t.Fatalf("id abc: %v", err)
		}
	}
	if _, err := untyped.Get(t.Context(), "1"); err != nil || g.table.Calls() != 1 {
		t.Fatalf("after bad keys: %v, and %d queries", err, g.table.Calls())
	}

	g.table.Before(func(ctx context.Context, ids []int64) error {
		_, err := g.table.DB.Exec(ctx, "select 1 / $1::int", min(ids[0]/100, 1))
		return err
	})
	for _, id := range span(10, 19) {
		if err := g.expectUnavailable(r, id); !strings.Contains(err.Error(), "division by zero") {
			t.Fatal(err)
		}
	}
	g.expect(r, 100, 100)

	for _, id := range span(200, 209) {
		ctx, cancel := context.WithCancel(t.Context())
		left := make(chan struct{})
		g.table.Before(func(ctx context.Context, _ []int64) error {
			cancel()
			<-left
			return ctx.Err()
		})
		_, err := r.Get(ctx, id)
		close(left)
		if !errors.Is(err, context.Canceled) {
			t.Fatalf("a cancelled read returned %v", err)
		}
	}
	g.table.Before(nil)
	g.expect(r, 300, 100)
}

func TestAKeyWithASecondRowIsNotQueriedAtEachRead(t *testing.T) {
	g := sharedRig(t, sandbox.Single)
	probe := testbed.NewProbe(t, postgres.Load[int64, testbed.SKU](g.table.DB, g.table.SQL("select id, name, price from TABLE where id in (key.id, 2)")))
	g.def.Load, g.def.TTL = probe.Load, time.Hour
	g.start()
	r := g.remote()
	for range 3 {
		if err := g.expectUnavailable(r, 1); !strings.Contains(err.Error(), "more than one row") {
			t.Fatal(err)
		}
	}
	testbed.Equal(t, "queries", probe.Loads(1), 1)

	g.table.Exec("delete from TABLE where id = 2")
	must(t, r.Invalidate(t.Context(), 1))
	g.expect(r, 1, 100)
}
