package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
)

const (
	readRate = "reads/s"
	queries  = "queries"

	withSQLLoader = us + "+postgres.Load"
	withRefresher = us + "+refresher"

	replayReferences = 200_000
	replayClients    = 4
	replayCallers    = 16 // of each client
)

// A replay sends a trace's references through a cache that starts empty.
type replay struct {
	invalidations float64       // the share of the references that invalidate their id instead of reading it
	latency       time.Duration // added to each round trip to Redis and to Postgres
}

func replayRows() []row {
	const title = "A trace from a cold Redis, 4 clients of 16 callers"
	return []row{
		replay{}.row("replay", title, 1.5),
		replay{invalidations: 0.05}.row("replay-writes", title+", 5% invalidations", 1.3),
		replay{latency: time.Millisecond}.row("replay-1ms", title+", 1 ms to each server", 1.3),
		replay{invalidations: 0.05, latency: time.Millisecond}.row("replay-writes-1ms", title+", 5% invalidations, 1 ms to each server", 1.2),
	}
}

// row returns the replay's row, in which a reader with a loader should be lead times as fast as the fastest peer.
func (r replay) row(name, title string, lead float64) row {
	entry := func(name string, role role, start replayCache) contestant {
		return contestant{name, role, func(t *trial) { r.run(t, start) }}
	}
	return row{
		name: name, title: title, group: speed, rounds: 3, postgres: true,
		contestants: []contestant{
			entry(us, ours, replayLoader),
			entry(withSQLLoader, ours, replaySQLLoader),
			entry(withRefresher, ours, replayRefresher),
			entry(redisCacheName, peer, r.redisCache),
			entry(rueidisName, peer, replayRueidis),
			entry("no cache", floor, replayNoCache),
		},
		targets: []target{
			atLeast(us, readRate, lead).times(fastestPeer),
			atMost(us, queries, 0.25).times(fastestPeer),
			atMost(us, p99, 1).times(fastestPeer),
			atLeast(withRefresher, readRate, 0.75).times(fastestPeer),
		},
	}
}

// A replayCache starts what a cache's clients share, and returns the function that opens one client.
type replayCache func(t *trial, s setup[sku], db *pgxpool.Pool) func() client[sku]

// everwarmClients have default settings, so they take nothing from a setup but its origin.
func everwarmClients(t *trial, load origin[sku]) func() client[sku] {
	return func() client[sku] {
		r := newReader(t, reader.Config{}, dataset.Def[int64, sku]{Load: load})
		return client[sku]{getterOf(r), func(ctx context.Context, id int64) error { return r.Invalidate(ctx, id) }}
	}
}

func replayLoader(t *trial, s setup[sku], _ *pgxpool.Pool) func() client[sku] {
	return everwarmClients(t, s.origin)
}

func replaySQLLoader(t *trial, _ setup[sku], db *pgxpool.Pool) func() client[sku] {
	return everwarmClients(t, postgres.Load[int64, sku](db, "select * from skus where id = key.id"))
}

// replayRefresher runs the refresher in the trial's process, so that one profile covers both sides.
func replayRefresher(t *trial, s setup[sku], _ *pgxpool.Pool) func() client[sku] {
	startWorker(t, t.redis(), nil, dataset.Def[int64, sku]{Load: s.origin})
	return everwarmClients(t, nil)
}

// redisCache runs without its local tier when there are invalidations, since that tier hears of no other client's.
func (r replay) redisCache(t *trial, s setup[sku], _ *pgxpool.Pool) func() client[sku] {
	s.local = r.invalidations == 0
	return func() client[sku] { return openRedisCache(t, s, true) }
}

func replayRueidis(t *trial, s setup[sku], _ *pgxpool.Pool) func() client[sku] {
	return func() client[sku] { return openRueidis(t, s) }
}

func replayNoCache(_ *trial, s setup[sku], _ *pgxpool.Pool) func() client[sku] {
	return func() client[sku] {
		return client[sku]{
			get: func(ctx context.Context, id int64, into *sku) (err error) {
				*into, err = s.origin.one(ctx, id, reader.ErrNotFound)
				return err
			},
			invalidate: func(context.Context, int64) error { return nil },
		}
	}
}

func (r replay) run(t *trial, start replayCache) {
	if t.Part {
		t.serveSlowLinks(r.latency)
		return
	}
	tr := t.trace()
	db, server := t.createSKUs(tr.ids()), t.redis()
	if r.latency > 0 {
		t.addLatency()
		db = t.openPool()
	}
	connectAll(t.ctx, db)
	open := start(t, setup[sku]{origin: skuOrigin(db), ids: tr.ids(), callers: replayCallers, local: true, cold: true, ttl: time.Minute}, db)
	clients := make([]client[sku], replayClients)
	for i := range clients {
		clients[i] = open()
	}

	// Every query takes a connection from the pool, whichever loader sends it.
	queriesBefore, tripsBefore := db.Stat().AcquireCount(), t.roundTrips(server)
	ownBefore, redisBefore := ownCPU(), t.redisCPU(server)
	delays, elapsed := r.play(t, tr, clients)
	t.report(readRate, float64(len(delays))/elapsed.Seconds())
	t.report(queries, float64(db.Stat().AcquireCount()-queriesBefore))
	t.reportDelays(delays)
	t.report("Redis round trips", t.roundTrips(server)-tripsBefore)
	t.report("CPU s, clients", ownCPU()-ownBefore)
	t.report("CPU s, Redis", t.redisCPU(server)-redisBefore)
	t.report("ids", float64(tr.ids()))
}

// play gives each reference to the next free caller. It returns how long each read took, and all of it.
func (r replay) play(t *trial, tr trace, clients []client[sku]) (delays []time.Duration, elapsed time.Duration) {
	random := rand.New(rand.NewPCG(3, 4))
	invalidates := mapped(tr, func(int64) bool { return random.Float64() < r.invalidations })
	const notRead = -1
	delays = slices.Repeat([]time.Duration{notRead}, len(tr))
	var callers, next atomic.Int64
	elapsed = t.timed(func() {
		t.together(len(clients)*replayCallers, func(c *caller) {
			cache := clients[int(callers.Add(1))%len(clients)]
			var value sku
			for i := next.Add(1) - 1; i < int64(len(tr)); i = next.Add(1) - 1 {
				id := tr[i]
				if invalidates[i] {
					check(cache.invalidate(c.ctx, id))
					continue
				}
				value = sku{}
				start := time.Now()
				err := cache.get(c.ctx, id, &value)
				delays[i] = time.Since(start)
				if err != nil || !isSKU(id, &value) {
					misread(id, err)
				}
			}
		})
	})
	return slices.DeleteFunc(delays, func(d time.Duration) bool { return d == notRead }), elapsed
}

// trace returns the references of the -trace file, or generated ones.
func (t *trial) trace() trace {
	n := t.scaled(replayReferences)
	if t.Trace == "" {
		return generateTrace(n)
	}
	return must(readTrace(t.Trace, n))
}
