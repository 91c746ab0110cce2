package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
)

func absentRows() []row {
	return []row{{
		name: "absent", title: "100k distinct absent ids, 64 callers", group: speed, postgres: true,
		contestants: enter(absentIDs, lineUp(peers[sku]())...),
		targets:     []target{atMost(us, reachPostgres, 1.2), atLeast(us, opsPerSecond, 2).times(bestPeer)},
	}}
}

const reachPostgres = "% that reach Postgres"

// absentIDs reads each absent id once. A peer stops after -duration, since each of its reads is a query.
func absentIDs(t *trial, c cache[sku]) {
	n := t.scaled(100_000)
	db := t.createSKUs(n)
	var loaded, reads atomic.Int64
	s := setup[sku]{origin: counted(skuOrigin(db), &loaded), ids: 2 * n, callers: 64, local: true, ttl: time.Minute}
	if c.role == ours {
		w := startWorker(t, t.redis(), nil, dataset.Def[int64, sku]{
			Load: s.origin, Keys: postgres.Keys[int64](db, "select id from skus"), Bloom: &dataset.Bloom{WritesAnnounced: true},
		})
		check(w.RebuildFilter(t.ctx, datasetName))
	}
	get := c.open(t, s)
	readAll(t, small(), min(n, 500), get) // opens the connections
	loaded.Store(0)

	var over atomic.Bool
	elapsed := t.timed(func() {
		time.AfterFunc(t.Duration, func() { over.Store(c.role == peer) })
		t.each(n, func(ctx context.Context, i int64) {
			if !over.Load() {
				checkAbsent(int64(n)+i, get(ctx, int64(n)+i, new(sku)))
				reads.Add(1)
			}
		})
	})
	t.report(opsPerSecond, float64(reads.Load())/elapsed.Seconds())
	t.report(reachPostgres, 100*float64(loaded.Load())/float64(reads.Load()))
	t.report("ids read", float64(reads.Load()))
}

func checkAbsent(id int64, err error) {
	if !errors.Is(err, reader.ErrNotFound) {
		misread(id, err)
	}
}
