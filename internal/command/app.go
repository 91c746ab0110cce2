package command

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/semaphore"

	"github.com/everwarm/everwarm/internal/command/config"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/worker"
)

// invocation is what a command is started with. A reload of the file keeps it.
type invocation struct {
	version        string
	stdin          io.Reader
	stdout, stderr io.Writer
	sources        []dataset.Source
	shareLog       func(*slog.Logger)      // hands the log of `run` or `gateway` to the rest of the process
	hangups        func() <-chan os.Signal // starts to catch SIGHUP
	limitMemory    func(bytes int64)       // sets the runtime's limit, unless GOMEMLIMIT has

	path   string
	json   bool
	log    *slog.Logger
	tracer trace.TracerProvider // nil unless traces are sent
}

// app is one run of one command. It opens each server when the command first needs it.
type app struct {
	invocation
	began bool // the command line was accepted

	file     *config.File
	datasets []definition

	cache, queue redis.UniversalClient // queue is nil if the jobs share the cache's Redis
	process      *engine.Process
	pool         *pgxpool.Pool
	scans        *semaphore.Weighted // limits the scans of keys on pool
	closers      []func()
}

func (a *app) close() {
	for _, closer := range slices.Backward(a.closers) {
		closer()
	}
}

// openRedis sets a.cache and a.queue. It waits for no server.
func (a *app) openRedis() (err error) {
	if a.cache != nil {
		return nil
	}
	if a.cache, err = a.openURL(a.file.Redis); err == nil && a.file.Queue != "" {
		a.queue, err = a.openURL(a.file.Queue)
	}
	return err
}

func (a *app) openURL(url string) (redis.UniversalClient, error) {
	rdb, err := config.OpenRedis(url)
	if err != nil {
		return nil, misuse(err, "")
	}
	a.closers = append(a.closers, func() { _ = rdb.Close() })
	return rdb, nil
}

func (a *app) openProcess() (err error) {
	if a.process != nil {
		return nil
	}
	if err := a.openRedis(); err != nil {
		return err
	}
	a.process, err = engine.Open(a.cache, engine.Config{Prefix: a.file.Prefix, Queue: a.queue, Guard: a.file.Guard, Logger: a.log})
	if err == nil {
		a.closers = append(a.closers, a.process.Close)
	}
	return err
}

// attach returns a dataset without a loader, so that the refreshers load for it, and
// reads its state from Redis.
func (a *app) attach(ctx context.Context, def definition) (*engine.Dataset, error) {
	if err := a.openProcess(); err != nil {
		return nil, err
	}
	data := a.process.Dataset(def.remote())
	_, err := data.State.Poll(ctx)
	return data, err
}

// attachForIDs is like attach, for a command that names ids. It fails if the
// refreshers have another key, since the same id would then mean another row.
func (a *app) attachForIDs(ctx context.Context, def definition) (*engine.Dataset, error) {
	data, err := a.attach(ctx, def)
	if err != nil {
		return nil, err
	}
	if state := data.State.State(); len(state.Refreshers) > 0 && !state.Key.Matches(def.Key) {
		return nil, misuse(fmt.Errorf("dataset %q has the key (%s) here, and (%s) in the running refreshers", def.Name, def.Key, state.Key),
			"use the same file as they do")
	}
	return data, nil
}

// attachForValues is like attachForIDs, for a command that reads what the ids hold.
// It also fails if the dataset is a ranking only here, or only in the refreshers.
func (a *app) attachForValues(ctx context.Context, def definition) (*engine.Dataset, error) {
	data, err := a.attachForIDs(ctx, def)
	if err != nil {
		return nil, err
	}
	if state := data.State.State(); len(state.Refreshers) > 0 && state.Ranking != def.isRanking() {
		where := "here, and not in the running refreshers"
		if state.Ranking {
			where = "in the running refreshers, and not here"
		}
		return nil, misuse(fmt.Errorf("dataset %q is a ranking %s", def.Name, where), "use the same file as they do")
	}
	return data, nil
}

// openPostgres sets a.pool. It waits for no server.
func (a *app) openPostgres(ctx context.Context) error {
	if a.pool != nil {
		return nil
	}
	url, err := a.file.PostgresURL()
	if err != nil {
		return misuse(err, "this command needs the database")
	}
	guard, err := spec.CheckGuard(a.file.Guard)
	if err != nil {
		return err
	}
	const feeds, scans = 1, 3 // what may run beside the guarded loads
	if a.pool, err = postgres.Open(context.WithoutCancel(ctx), url, guard.MaxConcurrent+feeds+scans); err != nil {
		return misuse(err, "")
	}
	a.closers = append(a.closers, a.pool.Close)
	// A schedule's scan holds its connection while it waits for loads, so scans must leave some free.
	a.scans = semaphore.NewWeighted(max(min(scans, int64(a.pool.Stat().MaxConns()/2)), 1))
	return nil
}

func (a *app) openFeed(ctx context.Context) (*feed.Feed, error) {
	public, err := a.openPublicFeed(ctx)
	if err != nil {
		return nil, err
	}
	return seal.Open(public), nil
}

// openPublicFeed returns the feed as a worker takes it.
func (a *app) openPublicFeed(ctx context.Context) (*postgres.Feed, error) {
	if err := a.openPostgres(ctx); err != nil {
		return nil, err
	}
	feed, err := postgres.NewFeed(a.pool, a.file.Deployment)
	if err != nil {
		return nil, misuse(err, "set deployment in "+a.path)
	}
	return feed, nil
}

// newWorker returns a worker that serves these datasets.
func (a *app) newWorker(ctx context.Context, observer dataset.Observer, defs ...definition) (*worker.Worker, error) {
	err := a.openRedis()
	if err != nil {
		return nil, err
	}
	cfg := worker.Config{Prefix: a.file.Prefix, Queue: a.queue, Guard: a.file.Guard, Logger: a.log, Observer: observer}
	// Even without a watch, the outbox may hold rows of a dataset that has been removed.
	if slices.ContainsFunc(defs, func(def definition) bool {
		return def.Watched() || (def.sql != nil && len(a.file.Deployment) <= feed.MaxDeployment)
	}) {
		if cfg.Feed, err = a.openPublicFeed(ctx); err != nil {
			return nil, err
		}
	}
	w, err := worker.New(a.cache, cfg)
	if err != nil {
		return nil, err
	}
	for _, def := range defs {
		ds, err := a.bind(ctx, def)
		if err != nil {
			return nil, err
		}
		unchecked := *ds
		unchecked.Check = nil // The command does that first, and can say where in the file a fault is.
		if err := w.Add(&unchecked); err != nil {
			return nil, err
		}
	}
	return w, nil
}
