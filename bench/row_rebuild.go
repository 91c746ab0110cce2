package main

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/jobs"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

const keysPerSecond = "keys/s"

func rebuildRows() []row {
	const forced, ifStale, perID = us + " forced", us + " if_stale", "one job per id"
	return []row{
		{
			name: "rebuild", title: "Rebuilding stale keys through Asynq", group: speed,
			contestants: []contestant{{forced, ours, rebuildInBatches(false)}, {ifStale, ours, rebuildInBatches(true)}, {perID, peer, rebuildOneByOne}},
			targets:     []target{atLeast(forced, keysPerSecond, 12).times(perID), atLeast(ifStale, keysPerSecond, 12).times(perID)},
		},
		{
			name: "stale-to-fresh", title: "Stale read to fresh value, with an instant query", group: speed,
			contestants: []contestant{{us, ours, everwarmFreshens}, {"Asynq's defaults", peer, asynqFreshens}},
			targets:     []target{atMost(us, p99, 50)},
		},
	}
}

// outdated is what small held before its rows changed.
func outdated() shape[sku] {
	return shape[sku]{
		make: func(id int64) sku {
			v := small().make(id)
			v.Revision = 0
			return v
		},
		is: func(id int64, v *sku) bool { return v.ID == id && v.Revision == 0 },
	}
}

// storedKeys is an Observer that also counts the keys that a worker has stored.
type storedKeys struct {
	dataset.Observer
	n *atomic.Int64
}

func (s storedKeys) Count(name string, event dataset.Event, n int) {
	if s.Observer.Count(name, event, n); event == dataset.KeyLoaded {
		s.n.Add(int64(n))
	}
}

// timeRebuild measures from the first enqueue to the last key stored.
func (t *trial) timeRebuild(keys int, stored *atomic.Int64, jobCount int, enqueue func(ctx context.Context, job int64)) {
	elapsed := t.timed(func() {
		t.each(jobCount, enqueue)
		await("the rebuild", time.Minute, func() bool { return stored.Load() >= int64(keys) })
	})
	t.report(keysPerSecond, float64(keys)/elapsed.Seconds())
	t.report("keys", float64(keys))
}

func rebuildInBatches(ifStale bool) func(*trial) {
	return func(t *trial) {
		jobCount := 1 + int(160*t.Duration.Seconds())
		keys := jobCount * cachekey.MaxBatch
		fill(t, outdated(), keys, instant)
		var stored atomic.Int64
		startWorker(t, t.redis(), storedKeys{newMetrics(), &stored}, dataset.Def[int64, sku]{Load: small().load})
		client, ids := queue.NewClient(t.redis(), ""), mapped(sequence(keys), formatID)
		t.timeRebuild(keys, &stored, jobCount, func(ctx context.Context, job int64) {
			refresh := jobs.Refresh{Dataset: datasetName, IDs: ids[job*cachekey.MaxBatch:][:cachekey.MaxBatch], IfStale: ifStale}
			check(client.Enqueue(ctx, refresh, queue.Options{Priority: queue.Background}))
		})
		readMany(t, keys, dataset.Def[int64, sku]{}, isSKU)
	}
}

// plainAsynq is the usual way to do it: each job loads one id and SETs it.
type plainAsynq struct {
	rdb    redis.UniversalClient
	client *asynq.Client
	stored atomic.Int64
}

func startPlainAsynq(t *trial, keys int, cfg asynq.Config) *plainAsynq {
	rdb := peerRedis(t, 64, false)
	p := &plainAsynq{rdb: rdb, client: asynq.NewClientFromRedisClient(rdb)}
	storeRaw(t, rdb, setup[sku]{origin: outdated().load, ids: keys})
	cfg.LogLevel = asynq.FatalLevel
	server := asynq.NewServerFromRedisClient(rdb, cfg)
	check(server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		id := must(strconv.ParseInt(string(task.Payload()), 10, 64))
		value := must(origin[sku](small().load).one(ctx, id, reader.ErrNotFound))
		check(rdb.Set(ctx, redisKey(id), must(msgpack.Marshal(value)), 0).Err())
		p.stored.Add(1)
		return nil
	})))
	t.cleanup(server.Shutdown)
	return p
}

func (p *plainAsynq) enqueue(ctx context.Context, id int64) {
	must(p.client.EnqueueContext(ctx, asynq.NewTask("refresh", []byte(formatID(id)))))
}

func (p *plainAsynq) get(ctx context.Context, id int64, into *sku) error {
	return msgpack.Unmarshal(must(p.rdb.Get(ctx, redisKey(id)).Bytes()), into)
}

// rebuildOneByOne does fewer keys, so that it takes about as long. Its server
// has the concurrency and the short poll that everwarm's worker has.
func rebuildOneByOne(t *trial) {
	keys := 1 + int(8000*t.Duration.Seconds())
	p := startPlainAsynq(t, keys, asynq.Config{Concurrency: 32, TaskCheckInterval: time.Millisecond})
	t.timeRebuild(keys, &p.stored, keys, p.enqueue)
	readAll(t, small(), keys, p.get)
}

const staleReads = 200

// timeFreshening reads each stale id, calls noticed, and reads on until the value is new.
func (t *trial) timeFreshening(get getter[sku], noticed func(context.Context, int64)) {
	t.latency(staleReads, 10*time.Millisecond, func(id int64) time.Duration {
		var v sku
		start := time.Now()
		if err := get(t.ctx, id, &v); err != nil || !outdated().is(id, &v) {
			misread(id, err)
		}
		noticed(t.ctx, id)
		await("a fresh value", time.Minute, func() bool {
			check(get(t.ctx, id, &v))
			return isSKU(id, &v)
		})
		return time.Since(start)
	})
}

func everwarmFreshens(t *trial) {
	fill(t, outdated(), staleReads, instant)
	startWorker(t, t.redis(), nil, dataset.Def[int64, sku]{Load: small().load})
	t.timeFreshening(getterOf(newReader(t, reader.Config{}, dataset.Def[int64, sku]{})), func(context.Context, int64) {})
}

func asynqFreshens(t *trial) {
	p := startPlainAsynq(t, staleReads, asynq.Config{})
	t.timeFreshening(p.get, p.enqueue)
}
