package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

const (
	localIDs = 1000
	// redisIDs is enough for concurrent callers seldom to ask for the same id.
	redisIDs = 4000
	usShared = us + "+shared"
)

func hitRows() []row {
	redisHit := func(name, title string, contestants []contestant, ratio float64, against string) row {
		return row{
			name: name, title: title, group: speed, contestants: contestants,
			targets: []target{atLeast(us, opsPerSecond, ratio).times(against)},
		}
	}
	return []row{
		{
			name: "local-small", title: "Local hit, small value, 2 callers", group: speed,
			contestants: enter(hits(small(), 2, true), append(lineUp(localPeers[sku]()), otterFloor[sku]())...),
			targets:     []target{atLeast(us, opsPerSecond, 5).times(sturdycName), atMost(us, allocsPerOp, 0)},
		},
		{
			name: "local-large", title: "Local hit, large value, 2 callers", group: speed,
			contestants: enter(hits(large(), 2, true),
				append(lineUp(localPeers[[]standing]()), everwarm[[]standing](usShared, true), otterFloor[[]standing]())...),
			targets: []target{atLeast(us, opsPerSecond, 10).times(redisCacheName), atLeast(usShared, opsPerSecond, 5).times(sturdycName)},
		},
		redisHit("redis-1", "Redis hit, small value, 1 caller", redisHits(small(), 1), 0.9, rawGet),
		redisHit("redis-64", "Redis hit, small value, 64 callers", redisHits(small(), 64), 2, bestPeer),
		redisHit("redis-256", "Redis hit, small value, 256 callers", redisHits(small(), 256), 3, bestPeer),
		redisHit("redis-large", "Redis hit, large value, 64 callers", redisHits(large(), 64), 2, bestPeer),
	}
}

// lineUp puts everwarm before other caches.
func lineUp[V any](others []cache[V]) []cache[V] {
	return append([]cache[V]{everwarm[V](us, false)}, others...)
}

func redisHits[V any](values shape[V], callers int) []contestant {
	return enter(hits(values, callers, false), append(lineUp(peers[V]()), getFloor[V]())...)
}

// hits fills a cache, and measures reads of random ids.
func hits[V any](values shape[V], callers int, local bool) func(*trial, cache[V]) {
	return func(t *trial, c cache[V]) {
		var loaded atomic.Int64
		s := setup[V]{origin: values.origin(&loaded), ids: redisIDs, callers: callers, local: local, ttl: time.Minute}
		if local {
			s.ids = localIDs
		}
		get := c.open(t, s)
		t.each(s.ids, func(ctx context.Context, id int64) {
			var value V
			values.checkWhole(id, &value, get(ctx, id, &value))
		})
		t.hitRate(callers, &loaded, randomReads(values, s.ids, get))
	}
}

func randomReads[V any](values shape[V], ids int, get getter[V]) workload {
	return func(c *caller) func() {
		slot := new(struct {
			value V
			_     [128]byte // as in caller
		})
		return func() {
			id := c.pick(ids)
			if err := get(c.ctx, id, &slot.value); err != nil || !values.is(id, &slot.value) {
				misread(id, err)
			}
		}
	}
}

// hitRate is rate for a full cache. It fails if over 1% of the values are loaded again.
func (t *trial) hitRate(callers int, loaded *atomic.Int64, load workload) {
	time.Sleep(50 * time.Millisecond) // sturdyc writes to Redis in the background
	before := loaded.Load()
	t.rate(callers, load)
	if again := loaded.Load() - before; again > before/100 {
		check(fmt.Errorf("%d reads that should have been hits were loads", again))
	}
}
