// Package store holds every Redis key, script and channel of the cache.
//
// It works on one Redis, Sentinel and Cluster, with a client that it does not
// own and whose timeouts it cannot trust: each call here obeys its context and
// gives up after callTimeout.
package store

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/setting"
	"github.com/everwarm/everwarm/pkg/hotkey"
)

// ErrRedis means that Redis did not answer in time, or refused.
var ErrRedis = redisconn.ErrRedis

// ErrClosed means that the store is closed.
var ErrClosed = errors.New("the client is closed")

const (
	callTimeout = 2 * time.Second
	// Heartbeat is how often a process renews what it holds and polls what it follows.
	Heartbeat = time.Second
	// LeaseLife is how long a lease, lock or registration outlives its holder.
	LeaseLife = 5 * time.Second
	// Recheck is how long a process trusts announcements alone.
	Recheck = 3 * time.Second
)

// Store is one process's access to the cache's Redis. It is safe for concurrent use.
type Store struct {
	rdb     redis.UniversalClient
	cluster *redis.ClusterClient // nil unless rdb is one
	prefix  string
	token   string // holds this store's locks
	log     *slog.Logger
	scripts scripts
	clock   clock

	topology  atomic.Pointer[hotkey.Topology]
	mainLanes [lanes]*lane
	copyLanes [lanes]*lane
	bus       bus
	evictions evictions

	ctx   context.Context // ends on Close
	stop  context.CancelFunc
	tasks sync.WaitGroup

	mu       sync.Mutex
	datasets map[string]*Dataset
	lanes    []*lane
}

// Check returns the error that New would.
func Check(rdb redis.UniversalClient, prefix string) error {
	switch rdb.(type) {
	case nil:
		return errors.New("the Redis client is nil")
	case *redis.Ring:
		return errors.New("a redis.Ring is not supported; use one Redis, Sentinel or Cluster")
	}
	return setting.CheckPrefix(prefix)
}

// New returns a store on rdb. It does not wait for Redis.
func New(rdb redis.UniversalClient, prefix string, log *slog.Logger) (*Store, error) {
	if err := Check(rdb, prefix); err != nil {
		return nil, err
	}
	s := &Store{rdb: rdb, prefix: prefix, token: NewToken(), log: log, scripts: loadScripts(), datasets: map[string]*Dataset{}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.cluster, _ = rdb.(*redis.ClusterClient)
	s.clock.start = time.Now()
	s.clock.offset.Store(s.clock.start.UnixMicro())
	s.bus.added = make(chan struct{}, 1)
	s.topology.Store(new(hotkey.Topology))
	s.openLanes()
	s.Every(watchTick, s.watchLanes)
	if s.cluster != nil {
		s.Every(topologyPeriod, func() { _, _ = s.loadTopology(s.ctx) })
	}
	return s, nil
}

// Context returns a context that ends on Close.
func (s *Store) Context() context.Context { return s.ctx }

// Go runs a task in the background, unless the store is closed. Close waits for it.
func (s *Store) Go(task func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.tasks.Go(task)
	}
}

// Every runs a task in the background, now and once each period, until Close.
func (s *Store) Every(period time.Duration, task func()) {
	s.Go(func() {
		task()
		background.Repeat(s.ctx, period, task)
	})
}

// Close ends the store's work and fails the calls that wait. It leaves the client open.
func (s *Store) Close() {
	s.mu.Lock()
	s.stop()
	all := s.lanes
	s.mu.Unlock()
	for _, l := range all {
		l.fail(ErrClosed)
	}
	s.tasks.Wait()
}
