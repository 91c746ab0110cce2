package outage_test

import (
	"context"
	"fmt"
	"iter"
	"testing"

	"github.com/everwarm/everwarm/internal/bloom"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/worker"
)

// If the master is only cut off, a refresher may later trust its part of such a filter, which lacks the new rows.
func TestADeadMasterFailsAChangeToAFilterThatIsNotYetInUse(t *testing.T) {
	g := privateRig(t, partialCluster)
	g.def.Bloom = &dataset.Bloom{WritesAnnounced: true}
	victim, id := g.spareMaster(), int64(1)
	for g.holds(victim, fmt.Sprint(g.Prefix, "sku:", id)) || !g.holds(victim, fmt.Sprint("{sku:", bloom.Sum(fmt.Sprint(id)).Shard(), "}")) {
		id++
	}

	// No refresher has run, and the first build has only begun.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	g.def.Keys = func(context.Context) iter.Seq2[int64, error] {
		return func(yield func(int64, error) bool) {
			cancel()
			yield(0, ctx.Err())
		}
	}
	idle, err := worker.New(g.RDB, worker.Config{Prefix: g.Prefix, Logger: g.Log.Logger()})
	must(t, err)
	must(t, idle.Add(g.def))
	testbed.Equal(t, "the build has failed", idle.RebuildFilter(ctx, g.def.Name) != nil, true)

	must(t, victim.Kill())
	r := g.remote()
	testbed.Equal(t, "Invalidate has failed", r.Invalidate(t.Context(), id) != nil, true)
	testbed.Equal(t, "InvalidateAll has failed", r.InvalidateAll(t.Context()) != nil, true)
}

func TestAFilterThatIsTurnedOffIsRemovedOnceEveryMasterIsUp(t *testing.T) {
	t.Parallel()
	for _, watched := range []bool{false, true} {
		t.Run(fmt.Sprint("watched=", watched), func(t *testing.T) {
			g := privateRig(t, partialCluster)
			g.def.Bloom = &dataset.Bloom{WritesAnnounced: true}
			if watched {
				g.watch()
			}
			victim := g.spareMaster()
			first := g.start()
			g.until("the filter", func() bool { return g.Log.Has("built the filter") })
			first.Stop()

			must(t, victim.Kill())
			g.def.Bloom = nil
			g.Launch(g.RDB, g.config(), g.def)
			g.until("a removal to fail", func() bool { return g.Log.Has("the heartbeat failed") })
			must(t, g.restart(victim))
			data := g.Process().Open(g.def)
			g.until("the filter to be gone", func() bool {
				state, err := data.State.Poll(t.Context())
				return err == nil && !state.HasFilter()
			})
			testbed.Equal(t, "the shards that are left", len(g.Keys("everwarm:filter:*")), 0)

			must(t, victim.Kill())
			must(t, g.remote().InvalidateAll(t.Context()))
		})
	}
}
