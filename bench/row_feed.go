package main

import (
	"time"

	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/reader"
)

func feedRows() []row {
	return []row{
		{
			name: "feed", title: "Commit to new value in another process's local cache, at 1,000 writes/s", group: wide, rounds: 3, postgres: true,
			contestants: []contestant{{us, ours, feedLatency}}, targets: []target{atMost(us, p99, 250)},
		},
		{
			name: "feed-bulk", title: "One UPDATE of every row, all of them cached", group: wide, rounds: 1, postgres: true,
			contestants: []contestant{{"100k rows", ours, feedBulk(100_000)}, {"1M rows", ours, feedBulk(1_000_000)}},
			targets:     []target{atMost("1M rows", refresherPeak, 2).times("100k rows")},
		},
	}
}

func isUpdated(id int64, v *sku) bool { return isSKU(id, v) && !v.Active }

func feedLatency(t *trial) {
	const writes = 3000
	db := t.createSKUs(writes)
	t.refresher(watchedSettings).start()
	t.awaitFeed()
	get := getterOf(newReader(t, reader.Config{}, dataset.Def[int64, sku]{}))
	readAll(t, small(), writes, get)
	t.latency(writes, time.Millisecond, func(id int64) time.Duration {
		must(db.Exec(t.ctx, "update skus set active = false where id = $1", id))
		var v sku
		return await("the new value", time.Minute, func() bool {
			check(get(t.ctx, id, &v))
			return isUpdated(id, &v)
		})
	})
}

// awaitFeed waits until the feed has applied all that was committed before the call.
func (t *trial) awaitFeed() time.Duration {
	data, now := t.inspect(), envelope.Time(time.Now().UnixMicro())
	return await("the change feed", time.Hour, func() bool { return must(data.State.Poll(t.ctx)).CaughtUp > now })
}

func feedBulk(size int) func(*trial) {
	return func(t *trial) {
		n := t.scaled(size)
		db := t.createSKUs(n)
		member := t.refresher(watchedSettings).start()
		t.awaitFeed()
		fill(t, small(), n, time.Hour)

		start := time.Now()
		must(db.Exec(t.ctx, "update skus set active = false"))
		t.report("UPDATE s", time.Since(start).Seconds())
		drained := t.awaitFeed()
		client := queue.NewClient(t.redis(), "")
		rebuilt := await("the queues", time.Hour, func() bool {
			for _, priority := range queue.Priorities() {
				if must(client.Backlog(t.ctx, datasetName, priority)) != (queue.Backlog{}) {
					return false
				}
			}
			return true
		})
		t.report("commit to drained s", drained.Seconds())
		t.report("commit to rebuilt s", (drained + rebuilt).Seconds())
		t.report(refresherPeak, member.peakMB())
		readMany(t, n, dataset.Def[int64, sku]{}, isUpdated)
	}
}
