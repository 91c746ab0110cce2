package main

import (
	"fmt"
	"time"

	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/pkg/dataset"
)

const (
	seconds  = "seconds"
	keysLeft = "keys left"
)

func bulkRows() []row {
	// tenfold compares some work with ten times as much.
	tenfold := func(r row, less, more string, size int, work func(*trial, int)) row {
		r.rounds, r.postgres = 1, true
		r.contestants = []contestant{
			{less, ours, func(t *trial) { work(t, t.scaled(size)) }},
			{more, ours, func(t *trial) { work(t, t.scaled(10*size)) }},
		}
		r.targets = append(r.targets, atMost(more, seconds, 10).times(less), atMost(more, refresherPeak, 10).times(less))
		return r
	}
	return []row{
		tenfold(row{name: "refresh-all", title: "refresher refresh --all --wait", group: wide}, "100k rows", "1M rows", 100_000, refreshAll),
		tenfold(row{name: "sweep", title: "Sweeping unread keys", group: wide, targets: []target{atMost("1M keys", keysLeft, 0)}},
			"100k keys", "1M keys", 100_000, sweep),
		tenfold(row{name: "sweep-10m", title: "Sweeping 10M unread keys", group: huge, targets: []target{atMost("10M keys", keysLeft, 0)}},
			"1M keys", "10M keys", 1_000_000, sweep),
	}
}

func (t *trial) reportBulk(keys int, took time.Duration, member program) {
	t.report(seconds, took.Seconds())
	t.report(keysPerSecond, float64(keys)/took.Seconds())
	t.report(refresherPeak, member.peakMB())
}

func refreshAll(t *trial, n int) {
	t.createSKUs(n)
	r := t.refresher(skuSettings)
	member, start := r.start(), time.Now()
	run(r.command("refresh", datasetName, "--all", "--wait"))
	t.reportBulk(n, time.Since(start), member)
	if stored := t.countKeys(); stored < float64(n) {
		check(fmt.Errorf("the command returned with %.0f of %d keys stored", stored, n))
	}
	readMany(t, n, dataset.Def[int64, sku]{}, isSKU)
}

func sweep(t *trial, n int) {
	values, data := counter(), t.inspect()
	def := dataset.Def[int64, int64]{Name: datasetName, Load: values.load, TTL: instant, MaxStale: instant, Retain: instant}
	// The reader that fills Redis would sweep a dataset that no refresher has served.
	check(t.redis().HSet(t.ctx, "everwarm:{"+datasetName+"}:state", "key", `[{"Type":"int"}]`).Err())
	readMany(t, n, def, values.is)
	r := t.refresher(`query: "select key.id"`)
	reportSlowest := t.watchSlowLog()
	member := r.start()
	t.reportBulk(n, t.awaitTask(data, fleet.Sweep), member)
	reportSlowest()
	t.report(keysLeft, t.countKeys())
}

func (t *trial) countKeys() (n float64) {
	keys := t.redis().Scan(t.ctx, 0, datasetName+":*", 10_000).Iterator()
	for range keys.Vals(t.ctx) {
		n++
	}
	check(keys.Err())
	return n
}
