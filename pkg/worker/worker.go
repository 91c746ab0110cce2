// Package worker is one member of the refresher fleet. It runs refresh jobs,
// and shares the datasets' chores with the other members: schedules, the
// change feed, the Bloom filter and the sweeper.
package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/rebuild"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
)

// Config holds a worker's settings. The zero value is ready to use.
type Config struct {
	// Prefix goes before every Redis key, channel and queue name. It must be the readers'.
	Prefix string
	// Queue is the Redis that holds the Asynq queues, if it is not the cache's.
	Queue redis.UniversalClient
	// Guard limits the whole fleet's queries.
	Guard dataset.Guard
	// Feed is the change feed, which a dataset with Watch needs.
	Feed *postgres.Feed

	// Logger defaults to slog.Default.
	Logger *slog.Logger
	// Observer receives measurements; see pkg/metrics.
	Observer dataset.Observer
}

// Worker serves datasets. Add them all, then call Run once.
type Worker struct {
	rdb      redis.UniversalClient
	cfg      Config
	name     string
	datasets []*dataset.Dataset

	started  atomic.Bool
	services atomic.Pointer[[]*service] // nil unless it is serving
}

// New returns a worker on rdb, which stays the caller's to close, after Run has returned.
func New(rdb redis.UniversalClient, cfg Config) (*Worker, error) {
	_, guardErr := cfg.Guard.Checked()
	if err := errors.Join(store.Check(rdb, cfg.Prefix), guardErr); err != nil {
		return nil, err
	}
	if cfg.Queue == nil {
		cfg.Queue = rdb
	}
	host, _ := os.Hostname()
	return &Worker{rdb: rdb, cfg: cfg, name: fmt.Sprintf("%s/%d/%s", host, os.Getpid(), store.NewToken()[:6])}, nil
}

// Add makes the worker serve a dataset, such as a dataset.Def with a Load.
func (w *Worker) Add(source dataset.Source) error {
	ds, err := source.Dataset()
	switch {
	case err != nil:
		return err
	case w.started.Load():
		return fmt.Errorf("dataset %q: add it before Run", ds.Name)
	case ds.Load == nil:
		return fmt.Errorf("dataset %q: a worker needs its Load", ds.Name)
	case len(ds.Watch) > 0 && w.cfg.Feed == nil:
		return fmt.Errorf("dataset %q: Watch needs Config.Feed", ds.Name)
	case slices.ContainsFunc(w.datasets, func(other *dataset.Dataset) bool { return other.Name == ds.Name }):
		return fmt.Errorf("dataset %q is defined twice", ds.Name)
	}
	w.datasets = append(w.datasets, ds)
	return nil
}

// Run serves until ctx ends, finishes the jobs that it has taken, and returns
// nil. It outlasts outages of Redis and Postgres, at its start too. It fails
// if a watched table has no triggers.
func (w *Worker) Run(ctx context.Context) error {
	if len(w.datasets) == 0 {
		return errors.New("the worker has no dataset")
	}
	if w.started.Swap(true) {
		return errors.New("a worker runs only once")
	}
	process, err := w.open()
	if err != nil {
		return err
	}
	defer process.Store.Close()

	services := make([]*service, len(w.datasets))
	handlers := map[string]queue.Handler{}
	for i, ds := range w.datasets {
		services[i] = w.newService(process, ds)
		handlers[ds.Name] = services[i].handle
		if _, err := services[i].filterStamp(ctx); errors.Is(err, postgres.ErrNotInstalled) {
			return err
		}
	}
	queues, err := queue.Serve(w.cfg.Queue, w.cfg.Prefix, handlers, process.Log)
	if err != nil {
		return err
	}
	var running sync.WaitGroup
	for _, s := range services {
		running.Go(func() { s.run(ctx) })
	}
	w.services.Store(&services)
	process.Log.Info("refresher started", "name", w.name, "datasets", len(services))

	<-ctx.Done()
	w.services.Store(nil)
	process.Log.Info("refresher is draining")
	running.Go(queues.Drain)
	running.Wait()
	return nil
}

// Ready returns nil while the worker is running and the fleet can see it, unless
// another deployment holds its change feed.
func (w *Worker) Ready() error {
	services := w.services.Load()
	if services == nil {
		return errors.New("the worker is not running")
	}
	for _, s := range *services {
		if err := *s.unready.Load(); err != nil {
			return fmt.Errorf("dataset %q: %w", s.Dataset.Name, err)
		}
	}
	return nil
}

func (w *Worker) open() (*rebuild.Process, error) {
	return rebuild.Open(w.rdb, rebuild.Config{
		Prefix: w.cfg.Prefix, Queue: w.cfg.Queue, Guard: w.cfg.Guard, Logger: w.cfg.Logger, Observer: w.cfg.Observer,
	})
}
