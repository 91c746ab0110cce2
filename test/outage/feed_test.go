package outage_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/worker"
)

func TestADeadMasterDoesNotStopTheFeed(t *testing.T) {
	g := privateRig(t, sandbox.RedisOptions{Topology: sandbox.Cluster, Args: []string{"--cluster-require-full-coverage", "no"}})
	g.watch()
	g.def.Bloom = &dataset.Bloom{}
	victim := g.spareMaster()
	onVictim := func(id int64) bool { return g.holds(victim, fmt.Sprint(g.Prefix, "sku:", id)) }
	ids := span(1, 60)
	lost := ids[slices.IndexFunc(ids, onVictim)]
	live := slices.DeleteFunc(ids, onVictim)[0]
	g.start()
	r := g.remote()
	g.until("the filter", func() bool { return g.Log.Has("built the filter") })
	g.expect(r, live, 100)
	// The master also takes the feed's lock and the fleet's identity with it.
	slots := []int{redisconn.Slot(g.Prefix + g.Keys("everwarm:lock:feed:*")[0]), redisconn.Slot(g.Prefix + "everwarm:identity")}
	must(t, g.Redis.MoveSlots(t.Context(), slots, victim))

	must(t, victim.Kill())
	for price := range int64(3) {
		g.table.Exec("update TABLE set price = $1 where id in ($2, $3)", price, lost, live)
		g.until("the new price of the live master's key", func() bool {
			got, err := r.Get(t.Context(), live)
			return err == nil && got.Price == price
		})
	}
}

func TestAChangeToAWholeDatasetReachesTheLiveMasters(t *testing.T) {
	t.Parallel()
	for name, filter := range map[string]*dataset.Bloom{"no filter": nil, "a filter": {WritesAnnounced: true}} {
		t.Run(name, func(t *testing.T) {
			g := privateRig(t, sandbox.RedisOptions{Topology: sandbox.Cluster, Args: []string{"--cluster-require-full-coverage", "no"}})
			g.def.TTL, g.def.Bloom = time.Hour, filter
			victim := g.spareMaster()
			live := slices.DeleteFunc(span(1, 60), func(id int64) bool { return g.holds(victim, fmt.Sprint(g.Prefix, "sku:", id)) })[0]
			g.start()
			r := g.remote()
			g.until("the filter", func() bool { return filter == nil || g.Log.Has("built the filter") })
			g.expect(r, live, 100)

			must(t, victim.Freeze())
			for price, change := range []func(context.Context) error{r.RefreshAll, r.InvalidateAll} {
				g.table.Set(live, int64(price))
				// Waiting for the master would take all of this time.
				ctx, cancel := context.WithTimeout(t.Context(), redisconn.CallTimeout)
				if err := change(ctx); (err != nil) != (filter != nil) {
					t.Errorf("change %d gave the error %v", price, err)
				}
				cancel()
				g.until("the new price", func() bool {
					got, err := r.Get(t.Context(), live)
					return err == nil && got.Price == int64(price)
				})
			}
		})
	}
}

// A refresher would later trust the dead master's part of such a filter, which lacks the new rows.
func TestADeadMasterFailsAChangeForAsLongAsAFilterExists(t *testing.T) {
	g := privateRig(t, sandbox.RedisOptions{Topology: sandbox.Cluster, Args: []string{"--cluster-require-full-coverage", "no"}})
	g.def.Bloom = &dataset.Bloom{WritesAnnounced: true}
	victim := g.spareMaster()
	state := g.Process().Open(g.def).State
	filterIs := func(what string, is func(*fleet.State) bool) {
		g.until("the filter to be "+what, func() bool {
			now, err := state.Poll(t.Context())
			return err == nil && is(now)
		})
	}

	// With no refresher, the call builds the filter and then waits in vain for readers to use it.
	idle, err := worker.New(g.RDB, worker.Config{Prefix: g.Prefix, Logger: g.Log.Logger()})
	must(t, err)
	must(t, idle.Add(g.def))
	ctx, cancel := context.WithCancel(t.Context())
	built := testbed.Start(func() (struct{}, error) { return struct{}{}, idle.RebuildFilter(ctx, g.def.Name) })
	filterIs("built", func(s *fleet.State) bool { return s.Done[fleet.Filter] != 0 })
	cancel()
	_, _ = built()

	must(t, victim.Kill())
	client := g.client()
	if err := testbed.For(client, testbed.Remote(g.def)).InvalidateAll(t.Context()); err == nil {
		t.Error("the change succeeded, and left a part of the filter")
	}
	must(t, client.Close())
	must(t, g.restart(victim))

	with := g.start()
	filterIs("trusted", func(s *fleet.State) bool { return s.FilterLabel != "" })
	with.Stop()
	g.def.Bloom = nil
	g.start()
	filterIs("gone", func(s *fleet.State) bool { return !s.HasFilter() })
	must(t, victim.Kill())
	must(t, g.remote().InvalidateAll(t.Context()))
}
