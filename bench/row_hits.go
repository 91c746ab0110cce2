package main

import (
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
	redisRow := func(name, title string, contestants []contestant, ratio float64, against string) row {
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
		redisRow("redis-1", "Redis hit, small value, 1 caller", redisHits(small(), 1), 0.9, rawGet),
		redisRow("redis-64", "Redis hit, small value, 64 callers", redisHits(small(), 64), 2, bestPeer),
		redisRow("redis-256", "Redis hit, small value, 256 callers", redisHits(small(), 256), 2.5, bestPeer),
		redisRow("redis-large", "Redis hit, large value, 64 callers", redisHits(large(), 64), 2, bestPeer),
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
		s := setup[V]{origin: counted(values.load, &loaded), ids: redisIDs, callers: callers, local: local, ttl: time.Minute}
		if local {
			s.ids = localIDs
		}
		reads := warmReads(t, values, s.ids, c.open(t, s))
		t.reportCost(t.measureHits(callers, &loaded, reads))
	}
}
