// Package rebuild is the one load path and the one change path, which readers,
// workers and commands share.
//
// Callers say what they want of an id (want.go). Wants for the same id share a
// flight, flights share rounds (queue.go), and a round takes the leases, loads
// and publishes (round.go, load.go). Without a loader, a round asks a refresher.
package rebuild

import (
	"cmp"
	"log/slog"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/guard"
	jobqueue "github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/quiet"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Config holds the settings that readers and workers have in common.
type Config struct {
	Prefix   string
	Queue    redis.UniversalClient
	Guard    dataset.Guard
	Logger   *slog.Logger
	Observer dataset.Observer
}

// Process is what the datasets of one reader client, worker or command share.
type Process struct {
	Store    *store.Store
	Jobs     *jobqueue.Client
	Log      *slog.Logger
	observer dataset.Observer
	guard    *guard.Guard
}

// Open starts a process's background work. Store.Close ends it.
func Open(rdb redis.UniversalClient, cfg Config) (*Process, error) {
	limits, err := cfg.Guard.Checked()
	if err != nil {
		return nil, err
	}
	p := &Process{Log: quiet.Logger(cfg.Logger), observer: cfg.Observer}
	if p.observer == nil {
		p.observer = unobserved{}
	}
	if p.Store, err = store.New(rdb, cfg.Prefix, p.Log); err != nil {
		return nil, err
	}
	p.Jobs, p.guard = jobqueue.NewClient(cmp.Or(cfg.Queue, rdb), cfg.Prefix), guard.New(p.Store, limits)
	return p, nil
}

// Loader rebuilds and changes one dataset's keys. It is safe for concurrent use.
type Loader struct {
	*Process
	Dataset *dataset.Dataset
	Data    *store.Dataset
	Gate    *guard.Gate

	pinned map[string]bool

	mu        sync.Mutex
	flights   map[flightKey]*flight
	queues    [classes]queue
	waiters   int
	postponed map[string]bool

	batchSize     int
	timedOutAt    time.Time
	timedOutAfter time.Duration
}

// Loader returns a loader for a checked dataset.
func (p *Process) Loader(ds *dataset.Dataset) *Loader {
	l := &Loader{
		Process: p, Dataset: ds, Data: p.Store.Dataset(ds.Name), Gate: p.guard.Gate(ds),
		pinned: map[string]bool{}, flights: map[flightKey]*flight{}, postponed: map[string]bool{},
		batchSize: cmp.Or(ds.Batch, cachekey.MaxBatch),
	}
	if ds.Linear {
		l.batchSize = 1
	}
	for _, id := range ds.Hot.IDs {
		l.pinned[id] = true
	}
	return l
}

// CanLoad reports whether this process has the dataset's loader.
func (l *Loader) CanLoad() bool { return l.Dataset.Load != nil }
