package main

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/metrics"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

const (
	datasetName = "sku"
	// instant is a TTL that leaves a value stale as soon as it is stored.
	instant = time.Millisecond
)

func newMetrics() dataset.Observer { return must(metrics.New(prometheus.NewRegistry())) }

func warnings() *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

// openClient opens a client as a service would, with metrics.
func openClient(rdb redis.UniversalClient, cfg reader.Config) *reader.Client {
	cfg.Observer, cfg.Logger = newMetrics(), warnings()
	return must(reader.New(rdb, cfg))
}

func openReader[K comparable, V any](rdb redis.UniversalClient, cfg reader.Config, def dataset.Def[K, V]) (*reader.Client, *reader.Reader[K, V]) {
	def.Name = datasetName
	client := openClient(rdb, cfg)
	return client, must(reader.For(client, def))
}

// newReader returns a reader with its own connections, which lasts as long as the trial.
func newReader[K comparable, V any](t *trial, cfg reader.Config, def dataset.Def[K, V]) *reader.Reader[K, V] {
	client, r := openReader(t.redis(), cfg, def)
	t.closeLater(client)
	return r
}

func getterOf[V any](r *reader.Reader[int64, V]) getter[V] {
	return func(ctx context.Context, id int64, into *V) (err error) {
		*into, err = r.Get(ctx, id)
		return err
	}
}

// startWorker runs a worker in this process for the rest of the trial. observer may be nil.
func startWorker[V any](t *trial, rdb redis.UniversalClient, observer dataset.Observer, def dataset.Def[int64, V]) *worker.Worker {
	if def.Name = datasetName; observer == nil {
		observer = newMetrics()
	}
	w := must(worker.New(rdb, worker.Config{Logger: warnings(), Observer: observer}))
	check(w.Add(def))
	ctx, stop := context.WithCancel(t.ctx)
	stopped := make(chan error)
	go func() { stopped <- w.Run(ctx) }()
	t.cleanup(func() {
		stop()
		check(<-stopped)
	})
	await("the worker", time.Minute, func() bool { return w.Ready() == nil })
	return w
}

// readMany reads the ids below n in bulk from Redis, loading them if def can, and checks each.
func readMany[V any](t *trial, n int, def dataset.Def[int64, V], is func(id int64, v *V) bool) {
	client, r := openReader(t.redis(), reader.Config{DisableLocal: true, DisableHotKeys: true}, def)
	defer client.Close()
	for ids := range slices.Chunk(sequence(n), 10*cachekey.MaxBatch) {
		values := must(r.GetMany(t.ctx, ids))
		for _, id := range ids {
			if value, ok := values[id]; !ok || !is(id, &value) {
				misread(id, nil)
			}
		}
	}
}

// fill stores the ids below n in Redis.
func fill[V any](t *trial, values shape[V], n int, ttl time.Duration) {
	readMany(t, n, dataset.Def[int64, V]{Load: values.load, TTL: ttl}, values.is)
}

// inspect returns a view of what the fleet keeps in Redis.
func (t *trial) inspect() *engine.Dataset { return t.inspectNamed(datasetName) }

func (t *trial) inspectNamed(name string) *engine.Dataset {
	process := must(engine.Open(t.redis(), engine.Config{Logger: warnings()}))
	t.cleanup(process.Close)
	return process.Named(name)
}

// awaitTask waits until some refresher has completed a maintenance task.
func (t *trial) awaitTask(data *engine.Dataset, task fleet.Task) time.Duration {
	return await("the "+string(task), time.Hour, func() bool { return must(data.State.Poll(t.ctx)).Done[task] != 0 })
}
