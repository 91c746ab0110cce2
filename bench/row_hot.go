package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

const (
	hotKeyRate = 1000 // the default threshold

	busiestShare    = "busiest master / even share"
	untilCopies     = "ms until copies are read"
	hotRecall       = "% promoted of those over 2x"
	coldPromotions  = "promoted under half"
	detectionMemory = "detection MB per reader"
	addedTime       = "ns added"
	addedAllocs     = "allocs added"
)

func hotRows() []row {
	spread := row{name: "hot-spread", title: "One hot key on a cluster, local cache off", group: wide, rounds: 3}
	for _, masters := range []int{3, 6} {
		name := fmt.Sprintf("%d masters", masters)
		spread.contestants = append(spread.contestants,
			contestant{name, ours, hotSpread(masters, true)}, contestant{name + " without copies", ours, hotSpread(masters, false)})
		spread.targets = append(spread.targets, atMost(name, busiestShare, 1.15), atMost(name, untilCopies, 1000))
	}
	return []row{
		spread,
		{
			name: "hot-zipf", title: "Detection over Zipf traffic on 1M keys from 4 readers, with 5 hot sets in turn", group: wide, rounds: 1,
			contestants: []contestant{{us, ours, hotZipf}},
			targets:     []target{atLeast(us, hotRecall, 99), atMost(us, coldPromotions, 0), atMost(us, detectionMemory, 1)},
		},
		{
			name: "hot-cost", title: "What detection adds to a local hit, for each of 2 callers", group: wide,
			contestants: []contestant{{us, ours, hotCost}},
			targets:     []target{atMost(us, addedTime, 10), atMost(us, addedAllocs, 0)},
		},
	}
}

// hotSpread has one caller, so that each read is one command in the servers' counts.
func hotSpread(masters int, copies bool) func(*trial) {
	return func(t *trial) {
		t.startRedis(sandbox.RedisOptions{Topology: sandbox.Cluster, Masters: masters})
		nodes := mapped(t.server.Nodes(), (*sandbox.Node).Client)
		gets := func() []float64 {
			return mapped(nodes, func(node *redis.Client) float64 {
				return t.info(node, "commandstats", "cmdstat_get") + t.info(node, "commandstats", "cmdstat_getrange") + t.info(node, "commandstats", "cmdstat_mget")
			})
		}
		resetCounts := func() {
			for _, node := range nodes {
				check(node.ConfigResetStat(t.ctx).Err())
			}
		}
		fill(t, small(), 1, time.Minute)
		r := newReader(t, reader.Config{DisableLocal: true, DisableHotKeys: !copies}, dataset.Def[int64, sku]{})
		reads := randomReads(small(), 1, getterOf(r))

		if copies {
			// The key turns hot at only twice the threshold: a hotter one is found sooner.
			const step, someReads = 20 * time.Millisecond, 10
			resetCounts()
			var spread atomic.Bool
			var reading sync.WaitGroup
			reading.Go(func() {
				for !spread.Load() {
					t.pace(1, 2*hotKeyRate, 10*step, reads)
				}
			})
			t.report(untilCopies, milliseconds(await("reads of copies", time.Minute, func() bool {
				time.Sleep(step)
				return slices.Min(gets()) >= someReads
			})))
			spread.Store(true)
			reading.Wait()
		}
		resetCounts()
		t.timed(func() { t.drive(1, 2*t.Duration, reads) })
		var total float64
		counts := gets()
		for _, n := range counts {
			total += n
		}
		t.report(busiestShare, slices.Max(counts)/(total/float64(masters)))
	}
}

// hotZipf judges each key by the reads that it really got while its hot set lasted.
func hotZipf(t *trial) {
	const readers, phases, perSecond, length = 4, 5, 300_000, 2 * time.Second
	n, values := t.scaled(1_000_000), counter()
	fill(t, values, n, time.Hour)
	t.report(detectionMemory, (readerHeap(t, n, false)-readerHeap(t, n, true))/megabyte)
	var fleet [readers]getter[int64]
	for i := range fleet {
		fleet[i] = getterOf(newReader(t, reader.Config{}, dataset.Def[int64, int64]{}))
	}

	data, wasHot := t.inspect(), map[string]bool{}
	var due, found, wrong, total float64
	for phase := range phases {
		counts := make([]atomic.Int32, n)
		t.pace(128, perSecond, length, func(c *caller) func() {
			zipf, value := rand.NewZipf(rand.New(rand.NewPCG(c.state, 0)), 1.2, 10, uint64(n-1)), new(int64)
			return func() {
				id := (int64(zipf.Uint64()) + int64(phase*n/phases)) % int64(n)
				if err := fleet[c.pick(readers)](c.ctx, id, value); err != nil || !values.is(id, value) {
					misread(id, err)
				}
				counts[id].Add(1)
			}
		})
		hot := map[string]bool{}
		for _, key := range must(data.HotSet.List(t.ctx)) {
			hot[key.ID] = true
		}
		for i := range counts {
			id, rate := formatID(int64(i)), float64(counts[i].Load())/length.Seconds()
			total += rate / phases
			switch {
			case rate > 2*hotKeyRate && hot[id]:
				due, found = due+1, found+1
			case rate > 2*hotKeyRate:
				due++
			case rate < hotKeyRate/2 && hot[id] && !wasHot[id]:
				wrong++
			}
		}
		wasHot = hot
	}
	t.report("reads/s", total)
	t.report("keys over 2x", due)
	t.report(hotRecall, 100*found/max(due, 1))
	t.report(coldPromotions, wrong)
}

// readerHeap returns the heap that a reader with no local cache holds after reading many keys.
func readerHeap(t *trial, n int, disableHotKeys bool) float64 {
	const readers = 4
	before := heapBytes()
	for range readers {
		r := newReader(t, reader.Config{DisableLocal: true, DisableHotKeys: disableHotKeys}, dataset.Def[int64, int64]{})
		readAll(t, counter(), min(n, 50_000), getterOf(r))
	}
	return (heapBytes() - before) / readers
}

func hotCost(t *trial) {
	const callers = 2
	costOf := func(cfg reader.Config) cost {
		client, r := openReader(t.redis(), cfg, dataset.Def[int64, sku]{Load: small().load})
		defer client.Close()
		return t.measure(callers, warmReads(t, small(), localIDs, getterOf(r)))
	}
	without, with := costOf(reader.Config{DisableHotKeys: true}), costOf(reader.Config{})
	t.report("ns with", callers*with.ns)
	t.report("ns without", callers*without.ns)
	t.report(addedTime, callers*(with.ns-without.ns))
	t.report(addedAllocs, with.allocs-without.allocs)
}
