package outage_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/jobs"
	"github.com/everwarm/everwarm/pkg/reader"
)

// holds reports whether a node is a key's master.
func (g *rig) holds(node *sandbox.Node, key string) bool {
	g.t.Helper()
	master, err := g.RDB.(*redis.ClusterClient).MasterForKey(g.t.Context(), key)
	must(g.t, err)
	return master.Options().Addr == node.Addr
}

// partialCluster goes on serving the keys of its other masters while one is down.
var partialCluster = sandbox.RedisOptions{Topology: sandbox.Cluster, Args: []string{"--cluster-require-full-coverage", "no"}}

// spareMaster picks a prefix with which some master holds values, but not the
// dataset's state, its queues or the guard. It returns that master.
func (g *rig) spareMaster() *sandbox.Node {
	for n := 0; ; n++ {
		g.Prefix = fmt.Sprint("p", n, ":")
		own := g.Prefix + "everwarm:"
		for _, node := range g.Redis.Nodes() {
			if !slices.ContainsFunc([]string{"sku", own + "guard", own + "sku:urgent", own + "sku:background", "asynq:queues"},
				func(key string) bool { return g.holds(node, key) }) {
				return node
			}
		}
	}
}

func TestADeadMasterHoldsUpNoOtherMastersKeys(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*sandbox.Node) error{"killed": (*sandbox.Node).Kill, "frozen": (*sandbox.Node).Freeze} {
		t.Run(name, func(t *testing.T) {
			g := privateRig(t, partialCluster)
			victim := g.spareMaster()
			var live, lost []int64
			for _, id := range span(1, 60) {
				if g.holds(victim, fmt.Sprint(g.Prefix, "sku:", id)) {
					lost = append(lost, id)
				} else {
					live = append(live, id)
				}
			}
			g.def.TTL = time.Second
			g.start()
			r, plain := g.remote(), testbed.For(g.Client(reader.Config{DisableLocal: true}), testbed.Remote(g.def))
			warm := slices.Concat(live[:3], lost[:3])
			g.until("a warm cache", func() bool { found, _ := r.GetMany(t.Context(), warm); return len(found) == len(warm) })
			g.expect(plain, live[3], 100)

			tap := g.Tap()
			tapped := testbed.For(g.ClientOn(tap.UniversalClient, reader.Config{}), testbed.Remote(g.def))

			must(t, lose(victim))
			defer func() { must(t, victim.Kill()) }()
			keep(t, func(ctx context.Context) { _, _ = plain.Get(ctx, lost[0]) })
			_ = g.expectUnavailable(plain, lost[1])
			g.expect(plain, live[3], 100)
			// Enough loads and changes for commands that take turns to come to the dead master.
			for _, id := range live[4:10] {
				g.expect(plain, id, 100)
				must(t, plain.Invalidate(t.Context(), id))
			}

			// A key of the dead master must stay out of the batches of loads, however long its call waits for another.
			g.table.Before(func(_ context.Context, ids []int64) error {
				if slices.Contains(ids, live[10]) {
					time.Sleep(1200 * time.Millisecond)
				}
				return nil
			})
			if name == "killed" { // A client that starts beside a frozen master can take longer to learn the slots.
				tapped = testbed.For(g.ClientOn(tap.UniversalClient, reader.Config{}), testbed.Remote(g.def))
			}
			found, err := tapped.GetMany(t.Context(), []int64{lost[3], live[10]})
			if leases := tap.Trips(fmt.Sprint("rebuild:{", g.Prefix, "sku:", lost[3], "}")); len(found) != 1 || len(leases) > 0 {
				t.Errorf("got %v and %v, and asked %d times for the lost key's lease", found, err, len(leases))
			}

			g.table.Set(live[0], 50)
			g.until("a stale key to be refreshed, though it is read with keys of the dead master", func() bool {
				found, _ := r.GetMany(t.Context(), warm)
				return found[live[0]].Price == 50
			})
		})
	}
}

func TestPinnedKeysLoadThoughAMasterOfTheirCopiesIsFrozen(t *testing.T) {
	g := privateRig(t, partialCluster)
	victim := g.spareMaster()
	onVictim := func(key string) bool { return g.holds(victim, g.Prefix+key) }
	pinned := slices.DeleteFunc(span(1, 60), func(id int64) bool { return onVictim(fmt.Sprint("sku:", id)) })[:6]
	g.def.TTL, g.def.Hot.IDs = time.Hour, pinned
	r := g.loading()
	g.until("copies on the master", func() bool {
		_, err := r.GetMany(t.Context(), pinned)
		return err == nil && slices.ContainsFunc(g.Keys("sku:*:*"), onVictim)
	})

	must(t, victim.Freeze())
	defer func() { must(t, victim.Kill()) }()
	g.table.Exec("update TABLE set price = 50")
	must(t, r.Invalidate(t.Context(), pinned...))
	found, err := r.GetMany(t.Context(), pinned)
	must(t, err)
	for _, id := range pinned {
		if found[id].Price != 50 {
			t.Errorf("id %d read as %+v", id, found[id])
		}
	}
}

func TestADeadMasterHoldsUpNoOtherMastersPinsOrJobs(t *testing.T) {
	g := privateRig(t, partialCluster)
	victim := g.spareMaster()
	key := func(id int64) string { return fmt.Sprint("sku:", id) }
	onVictim := func(id int64) bool { return g.holds(victim, g.Prefix+key(id)) }
	live := slices.DeleteFunc(span(1, 60), onVictim)
	pinned, lost := live[0], int64(1+slices.IndexFunc(span(1, 60), onVictim))
	g.def.TTL, g.def.Hot.IDs = time.Hour, []int64{lost, pinned}
	g.start()
	g.until("the pinned key", func() bool { return g.Raw(key(pinned)) != "" })

	must(t, victim.Kill())
	must(t, g.RDB.Del(t.Context(), g.Prefix+key(pinned)).Err())
	g.until("the pinned key to be loaded again", func() bool { return g.Raw(key(pinned)) != "" })

	// A job adds its ids to the filter, if there is one. The dead master would hold some of its shards.
	job := jobs.Refresh{Dataset: "sku"}
	for _, id := range live[1:] {
		job.IDs = append(job.IDs, fmt.Sprint(id))
	}
	must(t, queue.NewClient(g.RDB, g.Prefix).Enqueue(t.Context(), job, queue.Options{Priority: queue.Background}))
	g.until("the job's keys", func() bool { return !slices.ContainsFunc(live, func(id int64) bool { return g.Raw(key(id)) == "" }) })
}

func TestAChangeReachesTheLiveMastersThoughTheClusterHasGivenOneUp(t *testing.T) {
	g := privateRig(t, partialCluster)
	victim := g.spareMaster()
	key := func(id int64) string { return fmt.Sprint("sku:", id) }
	onVictim := func(id int64) bool { return g.holds(victim, g.Prefix+key(id)) }
	live, lost := slices.DeleteFunc(span(1, 60), onVictim)[0], int64(1+slices.IndexFunc(span(1, 60), onVictim))
	rdb := sandboxtest.Client(t, g.Redis).(*redis.ClusterClient)
	r := testbed.For(g.ClientOn(rdb, reader.Config{}), g.def)
	g.expect(r, live, 100)

	must(t, victim.Kill())
	g.until("the client to know that the master has failed", func() bool {
		rdb.ReloadState(t.Context())
		_, err := rdb.MasterForKey(t.Context(), g.Prefix+key(lost))
		return errors.Is(err, redis.ErrClusterTopologyUnhealthy)
	})
	if err := r.Invalidate(t.Context(), live, lost); !errors.Is(err, reader.ErrUnavailable) {
		t.Errorf("Invalidate returned %v", err)
	}
	g.until("the live master's key to go", func() bool { return g.Raw(key(live)) == "" })
}
