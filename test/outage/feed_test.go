package outage_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/dataset"
)

func TestADeadMasterDoesNotStopTheFeed(t *testing.T) {
	g := privateRig(t, partialCluster)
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
			g := privateRig(t, partialCluster)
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
