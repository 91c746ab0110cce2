package main

import (
	"runtime"
	"time"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

const (
	heapShare     = "local heap / limit"
	envelopeBytes = "envelope adds B"
	idleCPU       = "% of a core"
)

func memoryRows() []row {
	memory := row{name: "memory", title: "A full local cache of 16 MB, and values in Redis", group: wide, rounds: 1, contestants: []contestant{
		{"integer", ours, memoryOf(counter())},
		{"1 KB text", ours, memoryOf(text(1000))},
		{"small struct", ours, memoryOf(small())},
		{"100 rows", ours, memoryOf(large())},
		{"nested", ours, memoryOf(nested())},
		{"map", ours, memoryOf(untyped())},
	}}
	for _, name := range memory.names() {
		memory.targets = append(memory.targets, atMost(name, heapShare, 1.5), atMost(name, envelopeBytes, 64))
	}
	return []row{memory, {
		name: "idle", title: "An idle refresher with a change feed and a filter", group: wide, rounds: 1, postgres: true,
		contestants: []contestant{{us, ours, idleRefresher}},
		targets:     []target{atMost(us, refresherPeak, 50), atMost(us, idleCPU, 2)},
	}}
}

func heapBytes() float64 {
	runtime.GC()
	runtime.GC() // empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// memoryOf reads at least twice as many values as the local cache can hold.
// The envelope's figure is negative where compression saves more than the header costs.
func memoryOf[V any](values shape[V]) func(*trial) {
	return func(t *trial) {
		const limit, leastOverhead = 16 << 20, 150
		payload := len(must(must(codec.New[V]()).Encode(values.make(0))))
		n := 2 * limit / (payload + leastOverhead)
		fill(t, values, n, time.Hour)
		t.report("value B", float64(payload))
		t.report(envelopeBytes, float64(must(t.redis().StrLen(t.ctx, redisKey(0)).Result())-int64(payload)))

		before := heapBytes()
		readAll(t, values, n, getterOf(newReader(t, reader.Config{LocalBytes: limit}, dataset.Def[int64, V]{})))
		t.report(heapShare, (heapBytes()-before)/limit)
	}
}

func idleRefresher(t *trial) {
	const window = 10 * time.Second
	t.createSKUs(1000)
	member := t.refresher(watchedSettings + ", bloom: {false_positive_rate: 0.01}").start()
	t.awaitTask(t.inspect(), fleet.Filter)
	before := member.cpuSeconds()
	time.Sleep(window)
	t.report(idleCPU, 100*(member.cpuSeconds()-before)/window.Seconds())
	t.report(refresherPeak, member.peakMB())
}
