package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/everwarm/everwarm/pkg/dataset"
)

const (
	coldLoads      = "cold loads"
	loadsPerExpiry = "loads per expiry"
	stalls         = "stalls"

	stampedeTTL   = time.Second
	stampedeQuery = 100 * time.Millisecond
	stampedeTime  = 2400 * time.Millisecond // the cold load and two expiries
)

func stampedeRows() []row {
	return []row{{
		name: "stampede", group: speed,
		title:       "4 processes, one key, cold and then expiring each second; a stall is a warm read that takes half of the 100 ms query",
		contestants: enter(stampede, lineUp(localPeers[sku]())...),
		targets:     []target{atMost(us, coldLoads, 1), atMost(us, loadsPerExpiry, 1), atMost(us, stalls, 0)},
	}}
}

// A herd is what one process saw.
type herd struct {
	mu      sync.Mutex
	Loads   []time.Time
	Stalls  int
	Slowest time.Duration
}

func (h *herd) load(ctx context.Context, ids []int64) (map[int64]sku, error) {
	h.mu.Lock()
	h.Loads = append(h.Loads, time.Now())
	h.mu.Unlock()
	time.Sleep(stampedeQuery)
	return small().load(ctx, ids)
}

func (h *herd) noteRead(took time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.Slowest = max(h.Slowest, took); took >= stampedeQuery/2 {
		h.Stalls++
	}
}

// runHerd says when it is ready, reads on its cue, and sends what it saw.
func runHerd(t *trial, c cache[sku]) {
	const callers = 8
	var h herd
	get := c.open(t, setup[sku]{origin: h.load, ids: 1, callers: callers, local: true, ttl: stampedeTTL})
	send(true)
	<-t.cue
	end := time.Now().Add(stampedeTime)
	t.together(callers, func(c *caller) {
		read := randomReads(small(), 1, get)(c)
		for read(); time.Now().Before(end); time.Sleep(2 * time.Millisecond) {
			start := time.Now()
			read()
			h.noteRead(time.Since(start))
		}
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	send(&h)
}

func stampede(t *trial, c cache[sku]) {
	if t.Part {
		runHerd(t, c)
		return
	}
	var all herd
	if rdb := t.redis(); c.role == ours {
		startWorker(t, rdb, nil, dataset.Def[int64, sku]{Load: all.load, TTL: stampedeTTL})
	}
	part, parts := t.order, make([]*process, 4)
	part.Part = true
	for i := range parts {
		parts[i] = startProcess(t.ctx, part)
		check(parts[i].out.Decode(new(bool)))
	}
	for _, p := range parts {
		must(fmt.Fprintln(p.in))
	}
	herds := mapped(parts, func(p *process) *herd { return must(finish[*herd](p)) })

	all.mu.Lock()
	defer all.mu.Unlock()
	for _, h := range herds {
		all.Loads, all.Stalls, all.Slowest = append(all.Loads, h.Loads...), all.Stalls+h.Stalls, max(all.Slowest, h.Slowest)
	}
	waves := countWaves(all.Loads)
	if len(waves) < 2 {
		check(fmt.Errorf("the key was not loaded again within %v", stampedeTime))
	}
	t.report(coldLoads, float64(waves[0]))
	t.report(loadsPerExpiry, float64(len(all.Loads)-waves[0])/float64(len(waves)-1))
	t.report(stalls, float64(all.Stalls))
	t.report("slowest warm read ms", milliseconds(all.Slowest))
}

// countWaves returns the loads of each expiry: those within half a TTL of its first.
func countWaves(loads []time.Time) (waves []int) {
	var first time.Time
	for _, load := range slices.SortedFunc(slices.Values(loads), time.Time.Compare) {
		if load.Sub(first) > stampedeTTL/2 {
			first, waves = load, append(waves, 0)
		}
		waves[len(waves)-1]++
	}
	return waves
}
