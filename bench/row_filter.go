package main

import (
	"fmt"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
)

const (
	filterMemory   = "Redis MB at rest"
	falseNegatives = "false negatives"
	falsePositives = "% false positives"
)

func filterRows() []row {
	targets := []target{
		atMost(us, refresherPeak, 256), atMost(us, slowestCommand, 10), atMost(us, falseNegatives, 0),
		atLeast(us, falsePositives, 2.4), atMost(us, falsePositives, 3.6),
	}
	return []row{
		{
			name: "filter", title: "A Bloom filter of 10M ids at 3%", group: wide, rounds: 1, postgres: true,
			contestants: []contestant{{us, ours, buildFilter(10_000_000)}}, targets: targets,
		},
		{
			name: "filter-100m", title: "A Bloom filter of 100M ids at 3%", group: huge, rounds: 1, postgres: true,
			contestants: []contestant{{us, ours, buildFilter(100_000_000)}}, targets: append(targets, atMost(us, filterMemory, 110)),
		},
	}
}

// buildFilter has Postgres count and send the ids as it would a table's, but generate them, which spares the disk.
func buildFilter(size int) func(*trial) {
	return func(t *trial) {
		n := t.scaled(size)
		r := t.refresher(fmt.Sprintf(`query: "select key.id where key.id between 0 and %d", keys: "select generate_series(0, %[1]d::bigint) as id",
  bloom: {false_positive_rate: 0.03, writes_announced: true}`, n-1))
		rdb, data, reportSlowest := t.redis(), t.inspect(), t.watchSlowLog()
		empty := t.info(rdb, "memory", "used_memory")
		member := r.start()
		t.report("build s", t.awaitTask(data, fleet.Filter).Seconds())
		t.report(refresherPeak, member.peakMB())
		reportSlowest()
		check(rdb.Do(t.ctx, "slowlog", "reset").Err())
		time.Sleep(5 * time.Second) // Redis frees idle connections' buffers
		t.report(filterMemory, (t.info(rdb, "memory", "used_memory")-empty)/megabyte)

		present, absent := min(n, 10_000_000), min(n, 1_000_000)
		t.report("real ids checked", float64(present))
		t.report(falseNegatives, t.countRejected(data, present, func(i int) int { return i * (n / present) }))
		t.report(falsePositives, 100-100*t.countRejected(data, absent, func(i int) int { return n + i })/float64(absent))
	}
}

func (t *trial) countRejected(data *engine.Dataset, n int, id func(i int) int) (count float64) {
	for from := 0; from < n; from += cachekey.MaxBatch {
		ids := make([]string, min(cachekey.MaxBatch, n-from))
		for i := range ids {
			ids[i] = formatID(int64(id(from + i)))
		}
		for _, rejected := range data.Filter.Rejects(t.ctx, data.State.State().FilterLabel, ids) {
			if rejected {
				count++
			}
		}
	}
	return count
}
