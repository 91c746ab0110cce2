// Package worker is one member of the refresher fleet. It runs refresh jobs,
// and shares the datasets' maintenance with the other members: schedules, the
// change feed, the Bloom filter, sweeping and eviction.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/maintenance"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
)

// Config holds a worker's settings. The zero value is ready to use.
type Config struct {
	// Prefix goes before every Redis key, channel and queue name. It must be the same as
	// the readers' prefix.
	Prefix string
	// Queue is the Redis that holds the Asynq queues, if it is not the cache's.
	Queue redis.UniversalClient
	// Guard limits the whole fleet's queries.
	Guard dataset.Guard
	// Feed is the change feed, which a dataset with WatchAll or Watch needs.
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
	feed     *feed.Feed // what is behind cfg.Feed, or nil
	datasets []*spec.Dataset

	started atomic.Bool
	running atomic.Pointer[running] // nil unless it is serving
}

// running is the parts of a worker that is serving.
type running struct {
	process  *engine.Process
	datasets []*engine.Dataset
	feed     *feedService // nil if no dataset is watched
	started  time.Time
	stop     context.CancelCauseFunc // ends the worker
}

// New returns a worker on rdb, which the caller must close after Run has returned.
func New(rdb redis.UniversalClient, cfg Config) (*Worker, error) {
	cfg.Queue = cmp.Or(cfg.Queue, rdb)
	_, guardErr := spec.CheckGuard(cfg.Guard)
	if err := cmp.Or(redisconn.Check(rdb, cfg.Prefix), redisconn.Check(cfg.Queue, cfg.Prefix), guardErr); err != nil {
		return nil, err
	}
	w := &Worker{rdb: rdb, cfg: cfg}
	if cfg.Feed != nil {
		w.feed = seal.Open(cfg.Feed)
	}
	return w, nil
}

// Add makes the worker serve a dataset, such as a dataset.Def with a Load.
func (w *Worker) Add(source dataset.Source) error {
	ds, err := spec.Of(source)
	switch {
	case err != nil:
		return err
	case w.started.Load():
		return fmt.Errorf("dataset %q: add it before Run", ds.Name)
	case !ds.CanLoad():
		return fmt.Errorf("dataset %q: a worker needs its Load", ds.Name)
	case ds.Watched() && w.feed == nil:
		return fmt.Errorf("dataset %q: Watch needs Config.Feed", ds.Name)
	case slices.ContainsFunc(w.datasets, func(other *spec.Dataset) bool { return other.Name == ds.Name }):
		return fmt.Errorf("dataset %q is defined twice", ds.Name)
	}
	w.datasets = append(w.datasets, ds)
	return nil
}

// Run serves until ctx ends, finishes the jobs that it has taken, and returns nil. It
// waits out outages of Redis and Postgres, even at its start. It fails if the SQL of
// postgres.Define is wrong, if a watched table has no triggers, or if live refreshers load
// one of its datasets from another database.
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
	defer process.Close()

	r := &running{process: process, started: time.Now()}
	handlers := map[string]queue.Handler{}
	for _, ds := range w.withoutUnsafeFilters(ctx, process) {
		d := process.Dataset(ds)
		r.datasets, handlers[ds.Name] = append(r.datasets, d), jobHandler{d}.handle
	}
	if err := checkQueries(ctx, r.datasets); err != nil || ctx.Err() != nil {
		return err
	}
	if r.feed, err = newFeedService(ctx, process, w.feed, r.datasets); err != nil {
		return err
	}
	states := r.register(ctx, w.origins(ctx, r.datasets))
	if err := refusal(r.datasets); err != nil {
		process.Member.Leave(context.WithoutCancel(ctx), states)
		return err
	}
	queues := queue.Serve(w.cfg.Queue, w.cfg.Prefix, handlers, process.Log)
	queues.PauseWhile(func(name string) bool { return process.Named(name).State.Outdated() })
	ctx, r.stop = context.WithCancelCause(ctx)
	defer r.stop(nil)
	services := w.startServices(ctx, r, queues)
	w.running.Store(r)
	process.Log.Info("refresher started", "name", process.Member.Name, "datasets", len(r.datasets))

	<-ctx.Done()
	w.running.Store(nil)
	process.Log.Info("refresher is draining")
	services.Go(queues.Drain)
	process.Member.Leave(context.WithoutCancel(ctx), states)
	services.Wait()
	if err := context.Cause(ctx); errors.Is(err, fleet.ErrOtherDatabase) {
		return err
	}
	return nil
}

// register listens for readers' requests, and then tells the fleet that it serves the datasets.
func (r *running) register(ctx context.Context, origins []string) []*fleet.Dataset {
	var last *notify.Subscription
	for _, d := range r.datasets {
		last = d.Loader.ServeRequests(r.process.Bus, r.process.Member.Name)
	}
	last.Await(ctx)
	states := make([]*fleet.Dataset, len(r.datasets))
	for i, d := range r.datasets {
		d.State.Register(d.Def, origins[i])
		states[i] = d.State
	}
	r.process.PollAll(ctx, r.datasets)
	for _, d := range r.datasets {
		if maintenance.NeedsIndex(d.Def) && d.State.PollErr() == nil && !d.State.Outdated() {
			_ = d.State.StartIndex(ctx) // before the first loads, which it would make stale; the indexer tries again
		}
	}
	return states
}

// startServices starts all that runs beside the jobs. Each service returns when ctx ends.
func (w *Worker) startServices(ctx context.Context, r *running, queues *queue.Server) *sync.WaitGroup {
	services := new(sync.WaitGroup)
	sweeper := &maintenance.Sweeper{Process: r.process, Retires: true}
	for _, d := range r.datasets {
		sweeper.Add(d, func() bool { return true })
		if d.Def.Schedule != "" {
			services.Go(func() { maintenance.RunScheduler(ctx, d) })
		}
		if d.Def.Bloom != nil {
			services.Go(func() { w.filterBuilder(d).Run(ctx) })
		}
		if maintenance.NeedsIndex(d.Def) {
			services.Go(func() { maintenance.RunIndexer(ctx, d) })
		}
		if len(d.Def.Hot.IDs) > 0 {
			services.Go(func() { maintenance.RunPinner(ctx, d) })
		}
	}
	services.Go(func() { sweeper.Run(ctx) })
	services.Go(func() { (&maintenance.Evictor{Process: r.process, Datasets: r.datasets}).Run(ctx) })
	services.Go(func() { monitor{r, queues, map[*engine.Dataset]bool{}}.run(ctx) })
	if r.feed != nil {
		services.Go(func() { r.feed.run(ctx) })
	}
	return services
}

func (w *Worker) filterBuilder(d *engine.Dataset) maintenance.FilterBuilder {
	label := func(ctx context.Context) (string, error) { return filterLabel(ctx, w.feed, d) }
	return maintenance.FilterBuilder{Dataset: d, Label: label}
}

// Ready returns nil while the worker is running and the fleet can see it, unless
// another deployment holds its change feed. A worker whose definition is outdated is
// ready too. Otherwise a rollback would wait for ever for the workers that it
// replaces.
func (w *Worker) Ready() error {
	r := w.running.Load()
	if r == nil {
		return errors.New("the worker is not running")
	}
	for _, d := range r.datasets {
		err := d.State.PollErr()
		if err == nil && r.feed != nil && r.feed.consumer.ClaimedElsewhere(d.Def.Name) && feedLag(d, r.started) > notify.RecheckAfter {
			err = feed.ErrClaimed
		}
		if err != nil {
			return fmt.Errorf("dataset %q: %w", d.Def.Name, err)
		}
	}
	return nil
}

// RebuildFilter builds a dataset's Bloom filter in this process, whether or
// not the worker is running, and returns when readers use it.
func (w *Worker) RebuildFilter(ctx context.Context, name string) error {
	i := slices.IndexFunc(w.datasets, func(ds *spec.Dataset) bool { return ds.Name == name && ds.Bloom != nil })
	if i < 0 {
		return fmt.Errorf("dataset %q has no Bloom filter", name)
	}
	process, err := w.open()
	if err != nil {
		return err
	}
	defer process.Close()
	return w.filterBuilder(process.Dataset(w.datasets[i])).BuildNow(ctx)
}

func (w *Worker) open() (*engine.Process, error) {
	return engine.Open(w.rdb, engine.Config{
		Prefix: w.cfg.Prefix, Queue: w.cfg.Queue, Guard: w.cfg.Guard, Logger: w.cfg.Logger, Observer: w.cfg.Observer,
	})
}
