package consistency

import (
	"context"
	"flag"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

var seedFlag = flag.Uint64("seed", 1, "the seed of the faults and the traffic")

func topologies() []sandbox.Topology {
	return []sandbox.Topology{sandbox.Single, sandbox.Sentinel, sandbox.Cluster}
}

func mixedFleet() []member {
	return []member{
		{Name: "refresher", Refresher: true, Proxied: true},
		{Name: "mortal-refresher", Refresher: true, Mortal: true},
		{Name: "local-loader", Local: true, Loader: true, Proxied: true},
		{Name: "local", Local: true, Proxied: true},
		{Name: "loader", Loader: true, Proxied: true},
		{Name: "mortal-plain", Mortal: true},
		{Name: "mortal-local-loader", Local: true, Loader: true, Mortal: true},
	}
}

func churning(ttl time.Duration, rate int) workload {
	return workload{Table: table{96, 96, 96, 16, 24, 3 * boardSize}, TTL: ttl, Seed: *seedFlag, Rate: rate, SlowLoads: 0.02, Rebuilds: "@every 3s"}
}

// underLoad runs a scenario while the fleet reads and writes.
func (f *fleet) underLoad(longest time.Duration, scenario func(nemesis)) {
	writing, stop := context.WithCancel(f.t.Context())
	var writer sync.WaitGroup
	writer.Go(func() { f.writeWatched(writing) })
	defer writer.Wait()
	defer stop()
	f.tellAll(order{Verb: churn})
	scenario(nemesis{f, rand.New(rand.NewPCG(f.Seed, uint64(len(f.topology)))), longest})
	f.tellAll(order{Verb: rest})
}

// settle waits until every reader's every key equals Postgres, twice in a row.
// Nothing but reads brings that about.
func (f *fleet) settle(keys uint32) {
	deadline := time.Now().Add(f.TTL + time.Minute)
	for equal := 0; equal < 2; time.Sleep(200 * time.Millisecond) {
		wrong := f.differences(keys)
		switch {
		case wrong == "":
			equal++
		case time.Now().After(deadline):
			f.t.Errorf("promise 6: at rest, reads differ from Postgres:\n%s", wrong)
			return
		default:
			equal = 0
		}
	}
}

func TestPromisesHoldUnderFaults(t *testing.T) {
	// Faults excuse a lag. Before the first, there is time to spend the eager budget and for values to get late.
	const calm = 4 * time.Second
	// A run mostly waits, so all go at once, whatever the number of cores.
	var runs sync.WaitGroup
	for _, topology := range topologies() {
		runs.Go(func() {
			t.Run(string(topology), func(t *testing.T) {
				f := startFleet(t, topology, churning(3*time.Second, 300), mixedFleet())
				f.underLoad(1500*time.Millisecond, func(n nemesis) {
					time.Sleep(calm)
					for _, do := range n.deck() {
						n.pause(time.Second)
						n.inject(do)
					}
					n.pause(time.Second)
				})
				f.refundRebuilds(ranked) // On a busy machine, slow builds can put the next one off for minutes.
				f.settle(f.Table.size())
				r := check(f.stop(), false)
				t.Logf("seed %d, %d faults, %v", f.Seed, len(f.faults), r)
				if r.violations() > 0 || r.verdicts[fine] == 0 || r.latest == 0 || r.currentMembers == 0 || r.changes == 0 || r.loads == r.verdicts[loneLoad] {
					t.Error("want current reads, reads with Latest, current members of boards, changes, leased loads, and no violation")
				}
			})
		})
	}
	runs.Wait()
}

// A flush takes the leases of running loads. Without the check, a slow one
// then overwrites its successor.
func TestCheckerCatchesPublishWithoutLease(t *testing.T) {
	w := churning(time.Minute, 1000)
	w.Table, w.SlowLoads = table{Announced: busyKeys, Watched: busyKeys}, 0.3
	// This takes a lost lease for the caller's own, and keeps the marks of one that is.
	w.Sabotage = sabotageOf(t, "store/lua/publish.lua", `(?m)^\s*local ours = plain or .*$`,
		`if holder(lease) ~= token then lease, plain = unmarked, true end local ours = true`)
	members := []member{{Name: "refresher", Refresher: true}, {Name: "a", Loader: true}, {Name: "b", Loader: true}, {Name: "c", Loader: true}}
	for flushes := 20; flushes <= 160; flushes *= 2 {
		f := startFleet(t, sandbox.Single, w, members)
		f.underLoad(0, func(n nemesis) {
			for range flushes {
				n.pause(300 * time.Millisecond)
				n.inject(n.flushRedis)
			}
		})
		if r := check(f.stop(), false); r.verdicts[wentBack] > 0 {
			t.Logf("as it should, the checker %v", r)
			return
		}
	}
	t.Error("the checker saw no read go back")
}

// Only its old values link a deleted detail to its key.
func TestCheckerCatchesAReverseQueryWithoutOldValues(t *testing.T) {
	w := churning(time.Minute, 1000)
	const key = busyKeys // the first that has no copies
	w.Table = table{Joined: key + 1}
	f := startFleet(t, sandbox.Single, w, []member{{Name: "refresher", Refresher: true}, {Name: "reader"}})
	_, err := f.db.Exec(t.Context(), `
		create function forget() returns trigger language plpgsql as $$ begin new.old_values := new.new_values; return new; end $$;
		create trigger forget before insert on everwarm_feed_default.outbox for each row execute function forget()`)
	must(err)
	f.settle(f.Table.size())
	for version := 2; version <= cycle; version++ {
		c, err := f.Table.write(t.Context(), f.db, f.journal, key)
		must(err)
		sandboxtest.Eventually(t, "the feed to take the change", func() bool {
			waiting, err := f.undrained(t.Context())
			return err == nil && !slices.Contains(waiting, c.xid)
		})
		c.record(f.journal, fed)
		if version < cycle {
			f.settle(f.Table.size())
		}
	}
	f.tellAll(order{Verb: survey, First: key, Keys: 1})
	if r := check(f.stop(), false); r.verdicts[lostChange] == 0 {
		t.Errorf("want a lost change, but the checker %v", r)
	}
}
