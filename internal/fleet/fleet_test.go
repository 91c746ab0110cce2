package fleet_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/envelope"
)

func poll(t *testing.T, d *fleet.Dataset) *fleet.State {
	t.Helper()
	state, err := d.Poll(t.Context())
	must(t, err)
	return state
}

func TestARefresherAnnouncesItsDatasetUntilItLeaves(t *testing.T) {
	f := servers.Fleet(t)
	p, other := f.Process(), f.Process().Named("sku").State
	d := p.Open(testbed.NewPrices(t, 1).Def())
	d.State.Register(d.Def, "")
	poll(t, d.State)
	if s := poll(t, other); s.PickRefresher() != p.Member.Name || !s.Key.Matches(d.Def.Key) || s.Timeout != d.Def.Timeout {
		t.Errorf("the state is %+v", s)
	}
	p.Member.Leave(t.Context(), []*fleet.Dataset{d.State})
	if s := poll(t, other); len(s.Refreshers) > 0 || !s.KeyKnown {
		t.Errorf("after it left, the state is %+v", s)
	}
}

func TestMarkingKeepsOldGenerationsAndInvalidatingKeepsNone(t *testing.T) {
	d := servers.Fleet(t).Process().Named("sku").State
	first := poll(t, d).Generation.Current
	must(t, d.MarkStaleAndWait(t.Context()))
	testbed.Equal(t, "after a mark", d.Generation(), envelope.Generation{Current: first + 1, Stale: 1})
	must(t, d.InvalidateAll(t.Context()))
	if g := d.Generation(); g.Includes(first) || g.Includes(first+1) || g != poll(t, d).Generation {
		t.Errorf("after InvalidateAll of %d, the generation is %+v", first, g)
	}
}

func TestMarksAreMergedAndTheLastOutlivesItsProcess(t *testing.T) {
	f := servers.Fleet(t)
	p, other := f.Process(), f.Process().Named("sku").State
	d, began := p.Named("sku").State, time.Now()
	var beforeLast uint32
	for range 20 {
		beforeLast = poll(t, other).Generation.Stale
		must(t, d.MarkStale(t.Context()))
	}
	p.Close()
	sandboxtest.Eventually(t, "the last mark", func() bool { return poll(t, other).Generation.Stale > beforeLast })
	if marks, took := other.Generation().Stale, time.Since(began); marks < 2 || time.Duration(marks-1)*time.Second > took {
		t.Errorf("%d marks took effect in %v", marks, took)
	}
}

func TestWhatARestoredServerHoldsIsStale(t *testing.T) {
	t.Parallel()
	f := testbed.New(t, sandboxtest.Redis(t, sandbox.RedisOptions{}))
	p := f.Process()
	d, key := p.Named("sku").State, p.Conn.DatasetKey("sku", "state")
	d.Follow()
	sandboxtest.Eventually(t, "the history to be noted", func() bool { return f.RDB.HExists(t.Context(), key, "history").Val() })
	saved := poll(t, d).Generation.Current
	backup, err := f.RDB.Dump(t.Context(), key).Result()
	must(t, errors.Join(err, d.MarkStale(t.Context()), d.InvalidateAll(t.Context())))
	p.Close()

	node := f.Redis.Nodes()[0]
	must(t, errors.Join(node.Kill(), node.Start(t.Context())))
	must(t, sandboxtest.Client(t, f.Redis).Restore(t.Context(), key, 0, backup).Err())
	d = f.Process().Named("sku").State
	d.Follow()
	sandboxtest.Eventually(t, "the saved values to be stale", func() bool {
		g := poll(t, d).Generation
		return g.Current != saved && g.Includes(saved)
	})
}

func TestALockHasOneHolderWhoseWorkEndsIfItIsLost(t *testing.T) {
	f := servers.Fleet(t)
	p, other := f.Process(), f.Process()
	nothing := func(context.Context) error { return nil }
	must(t, other.Member.Exclusively(t.Context(), fleet.Sweep, nothing))
	err := p.Member.Exclusively(t.Context(), fleet.Sweep, func(ctx context.Context) error {
		testbed.Equal(t, "another's try", other.Member.Exclusively(ctx, fleet.Sweep, nothing), fleet.ErrLocked)
		must(t, other.Member.Exclusively(ctx, fleet.Evict, nothing))
		must(t, f.RDB.Set(ctx, p.Conn.Key("lock:sweep"), other.Member.Name, 0).Err())
		sandboxtest.Eventually(t, "the loss to be noticed", func() bool { return ctx.Err() != nil })
		return ctx.Err()
	})
	testbed.Equal(t, "the error", err, fleet.ErrLocked)
	testbed.Equal(t, "the lock's holder", f.Raw("everwarm:lock:sweep"), other.Member.Name)
}
