package main

import (
	"context"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/reader"
)

func feedRows() []row {
	fast := commits{gap: time.Millisecond, first: 500, counted: 4000}
	return []row{
		{
			name: "feed", title: "Commit to new value in another process's local cache, at 1,000 writes/s", group: wide, rounds: 3, postgres: true,
			contestants: []contestant{{us, ours, fast.latency(watchedSettings, updateSKU, awaitUpdate)},
				{twoJoins, ours, fast.latency(joinedSettings, updateBrand, awaitUpdate)}},
			targets: []target{atMost(us, p99, 50), atMost(twoJoins, p99, 50)},
		},
		{
			name: "feed-100", title: "Commit to new value in another process's local cache, at 100 writes/s", group: busy, rounds: 3, postgres: true,
			contestants: []contestant{{us, ours, hundredPerSecond().latency(watchedSettings, updateSKU, awaitUpdate)}},
			targets:     []target{atMost(us, p99, 50)},
		},
		{
			name: "feed-bulk", title: "One UPDATE of every row, all of them cached, and then one INSERT", group: wide, rounds: 1, postgres: true,
			contestants: []contestant{{"100k rows", ours, feedBulk(100_000)}, {"1M rows", ours, feedBulk(1_000_000)}},
			targets:     []target{atMost("1M rows", refresherPeak, 2).times("100k rows"), atMost("1M rows", untilInserted, 0.25)},
		},
	}
}

func isUpdated(id int64, v *sku) bool { return isSKU(id, v) && !v.Active }

// In the dataset of two joins, a SKU is active if the brand of its model is.
const (
	twoJoins       = "two joins"
	joinedSettings = `query: "select s.id, name, brand, category, description, price, currency, stock, b.active, revision from skus s ` +
		`join models m on m.id = s.id join brands b on b.id = m.brand_id where s.id = key.id", ttl: 1h, watch: true`
)

const (
	updateSKU   = "update skus set active = false where id = $1"
	updateBrand = "update brands set active = false where id = $1"
)

// commits are writes at a steady rate, each of another SKU.
type commits struct {
	gap time.Duration
	// The first writes are not counted, since they also pay for new connections and the queue's worker.
	first, counted int
	link           time.Duration // added to each round trip to Redis and to Postgres
}

func hundredPerSecond() commits {
	return commits{gap: 10 * time.Millisecond, first: 200, counted: 1000}
}

// awaitUpdate repeats an ordinary read until it gets the new value, and returns how long that took.
func awaitUpdate(ctx context.Context, get getter[sku], id int64) time.Duration {
	var v sku
	return await("the new value", time.Minute, func() bool {
		check(get(ctx, id, &v))
		return isUpdated(id, &v)
	})
}

// latency calls read as soon as each write has committed, and reports the delays that it returns.
func (c commits) latency(settings, write string, read func(context.Context, getter[sku], int64) time.Duration) func(*trial) {
	return func(t *trial) {
		if t.Part {
			t.serveSlowLinks(c.link)
			return
		}
		db := t.createSKUs(c.first + c.counted)
		if c.link > 0 {
			t.startRedis(sandbox.RedisOptions{})
			t.addLatency()
		}
		connectAll(t.ctx, db)
		must(db.Exec(t.ctx, `
			create table models as select id, id as brand_id from skus; create index on models (id); create index on models (brand_id);
			create table brands as select id, active from skus; create index on brands (id); analyze models, brands`))
		t.cleanup(func() { must(db.Exec(t.ctx, "drop table models, brands")) })
		t.refresher(settings).start()
		t.awaitFeed()
		get := getterOf(newReader(t, reader.Config{}, dataset.Def[int64, sku]{}))
		readAll(t, small(), c.first+c.counted, get)
		commit := func(id int64) time.Duration {
			must(db.Exec(t.ctx, write, id))
			return read(t.ctx, get, id)
		}
		t.latency(c.first, c.gap, commit)
		t.figures = nil
		t.latency(c.counted, c.gap, func(id int64) time.Duration { return commit(int64(c.first) + id) })
	}
}

// awaitFeed waits until the feed has applied all that was committed before the call.
func (t *trial) awaitFeed() { t.awaitFeedOf(datasetName) }

func (t *trial) awaitFeedOf(name string) {
	data, now := t.inspectNamed(name), envelope.Time(time.Now().UnixMicro())
	await("the change feed", time.Hour, func() bool { return must(data.State.Poll(t.ctx)).CaughtUp > now })
}

const untilInserted = "commit to next insert s"

func feedBulk(size int) func(*trial) {
	return func(t *trial) {
		n := t.scaled(size)
		db := t.createSKUs(n)
		member := t.refresher(watchedSettings + ", bloom: true").start()
		t.awaitFeed()
		fill(t, small(), n, time.Hour)
		r := newReader(t, reader.Config{}, dataset.Def[int64, sku]{})
		absent := int64(0)
		await("the filter", time.Minute, func() bool {
			absent--
			found, _ := r.Lookup(t.ctx, absent)
			return found.Source == reader.FromFilter
		})

		start := time.Now()
		must(db.Exec(t.ctx, "update skus set active = false"))
		t.report("UPDATE s", time.Since(start).Seconds())
		must(db.Exec(t.ctx, `insert into skus select $1, name, brand, category, description, price, currency, stock, active, revision
			from skus where id = 0`, n))
		// So many changes mark the dataset stale. A key is then rebuilt when it is read.
		get := getterOf(r)
		var v sku
		inserted := await("the new row", time.Minute, func() bool { return get(t.ctx, int64(n), &v) == nil })
		updated := await("the last row's new value", time.Minute, func() bool {
			check(get(t.ctx, int64(n-1), &v))
			return isUpdated(int64(n-1), &v)
		})
		t.report(untilInserted, inserted.Seconds())
		t.report("commit to new value s", (inserted + updated).Seconds())
		t.report(refresherPeak, member.peakMB())
	}
}
