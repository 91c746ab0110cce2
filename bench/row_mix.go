package main

import (
	"context"
	"time"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

type skuReader = reader.Reader[int64, sku]

func mixRows() []row {
	return []row{
		{name: "writes", title: "A mix with 1% writes, 64 callers", group: wide, rounds: 3, contestants: []contestant{
			{"no writes", ours, withWrites(func(*skuReader, context.Context, ...int64) error { return nil })},
			{"1% Refresh", ours, withWrites((*skuReader).Refresh)},
			{"1% Invalidate", ours, withWrites((*skuReader).Invalidate)},
		}},
		{name: "working-set", title: "Uniform reads of 100k small values, 64 callers", group: wide, rounds: 3, contestants: []contestant{
			{"all fit", ours, workingSet(1)},
			{"a tenth fits", ours, workingSet(0.1)},
			{"local cache off", ours, workingSet(0)},
		}},
	}
}

func withWrites(write func(*skuReader, context.Context, ...int64) error) func(*trial) {
	return func(t *trial) {
		def := dataset.Def[int64, sku]{Load: small().load}
		startWorker(t, t.redis(), nil, def)
		r := newReader(t, reader.Config{}, def)
		reads := warmReads(t, small(), redisIDs, getterOf(r))
		t.reportCost(t.measure(64, func(c *caller) func() {
			read := reads(c)
			return func() {
				if c.pick(100) == 0 {
					check(write(r, c.ctx, c.pick(redisIDs)))
				} else {
					read()
				}
			}
		}))
	}
}

// workingSet reports the share of local hits too, which shows how much really fits.
func workingSet(fits float64) func(*trial) {
	return func(t *trial) {
		const entryBytes, samples = 800, 2000
		n := t.scaled(100_000)
		fill(t, small(), n, time.Hour)
		cfg := reader.Config{LocalBytes: int64(fits * entryBytes * float64(n)), DisableLocal: fits == 0}
		r := newReader(t, cfg, dataset.Def[int64, sku]{})
		t.reportCost(t.measure(64, warmReads(t, small(), n, getterOf(r))))
		var local float64
		t.together(1, func(c *caller) {
			for range samples {
				if must(r.Lookup(c.ctx, c.pick(n))).Source == reader.FromLocal {
					local++
				}
			}
		})
		t.report("% local hits", 100*local/samples)
	}
}
