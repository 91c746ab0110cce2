// Package reader reads cached values without waiting for the database.
//
// A read tries this process's local cache, then Redis. A stale value is returned at
// once and refreshed in the background. A read waits for a load only if it finds no value,
// or one that lags behind a watched commit by more than MaxLag. docs/promises.md says what a read can rely on.
package reader

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fake"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/maintenance"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/spec/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Config holds a client's settings. The zero value is ready to use.
type Config struct {
	// Prefix goes before every Redis key, channel and queue name. It must be the same as
	// the refreshers' prefix.
	Prefix string
	// Queue is the Redis that holds the Asynq queues, if it is not the cache's.
	Queue redis.UniversalClient
	// Guard limits the loads that this client runs itself.
	Guard dataset.Guard

	// DisableLocal turns the in-process cache off.
	DisableLocal bool
	// LocalBytes limits the in-process cache. The client's readers share it, and busier
	// readers get more of it. The default is 128 MB.
	LocalBytes int64

	// DisableHotKeys stops this client from counting reads towards hot keys.
	DisableHotKeys bool
	// HotKeyRate is how many reads a second, in the whole fleet, make a key
	// hot. The default is 1,000.
	HotKeyRate int

	// Logger defaults to slog.Default.
	Logger *slog.Logger
	// Observer receives measurements; see pkg/metrics.
	Observer dataset.Observer
}

const (
	// clockTick is how late a local hit may notice that its value has expired.
	clockTick = 10 * time.Millisecond
	// reportPeriod is how often reads are reported, and the local cache's budget is shared out.
	reportPeriod = 200 * time.Millisecond
)

// Client is a process's connection to the cache. Make one, and share it.
type Client struct {
	now     atomic.Int64 // Redis's clock at the last tick; reading the real one would double a hit's cost
	closed  atomic.Bool
	cfg     Config
	process *engine.Process // nil if it is a fake
	fake    *fake.Cache     // nil unless package everwarmtest made it; see fake.go
	budget  budget
	sweeper func() *maintenance.Sweeper // starts on first use

	definitions sync.Map // the fleet.Definition by which it loads each dataset
	unserved    sync.Map // the names that warnIfUnserved has dealt with

	mu      sync.Mutex
	readers []anyReader

	sealedClient
}

type sealedClient = seal.Box[clientParts]

// clientParts is what this module's packages reach behind a client, with seal.Open.
type clientParts struct {
	Process *engine.Process
	Fake    *fake.Cache
	client  *Client
}

// EmptyLocal gives up the local cache for good. It is for a client that has been replaced, and only finishes its reads.
func (p clientParts) EmptyLocal() { p.client.budget.empty() }

// anyReader is a Reader, whatever its types.
type anyReader interface {
	report()
	flush(context.Context)
}

// New returns a client on rdb, which the caller must still close. It succeeds even if Redis is down.
func New(rdb redis.UniversalClient, cfg Config) (*Client, error) {
	switch {
	case cfg.LocalBytes < 0:
		return nil, setting.Refuse("LocalBytes", "is negative")
	case cfg.LocalBytes > 0 && cfg.DisableLocal:
		return nil, setting.Refuse("LocalBytes", "has no effect with DisableLocal")
	case cfg.HotKeyRate < 0:
		return nil, setting.Refuse("HotKeyRate", "is negative")
	case cfg.HotKeyRate > 0 && cfg.DisableHotKeys:
		return nil, setting.Refuse("HotKeyRate", "has no effect with DisableHotKeys")
	}
	if err := redisconn.Check(cmp.Or(cfg.Queue, rdb), cfg.Prefix); err != nil {
		return nil, err
	}
	cfg.LocalBytes, cfg.HotKeyRate = cmp.Or(cfg.LocalBytes, 128<<20), cmp.Or(cfg.HotKeyRate, 1000)
	process, err := engine.Open(rdb, engine.Config{
		Prefix: cfg.Prefix, Queue: cfg.Queue, Guard: cfg.Guard, Logger: cfg.Logger, Observer: cfg.Observer,
	})
	if err != nil {
		return nil, err
	}
	c, tasks := &Client{cfg: cfg, process: process, budget: budget{total: uint64(cfg.LocalBytes)}}, process.Conn.Tasks
	seal.Put(c, clientParts{Process: process, client: c})
	c.sweeper = sync.OnceValue(func() *maintenance.Sweeper {
		sweeper := &maintenance.Sweeper{Process: process}
		tasks.Go(func() { sweeper.Run(tasks.Context()) })
		return sweeper
	})
	if !cfg.DisableLocal {
		tasks.Every(clockTick, func() { c.now.Store(int64(process.Conn.Clock.Now())) })
	}
	tasks.Every(reportPeriod, func() {
		for _, r := range c.allReaders() {
			r.report()
		}
		c.budget.rebalance()
	})
	return c, nil
}

// Close ends the client's background work. It first waits up to a second for the
// refreshes that reads have asked for to be queued or done. Later reads fail with
// ErrUnavailable.
func (c *Client) Close() error {
	if !c.closed.Swap(true) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		for _, r := range c.allReaders() {
			r.flush(ctx)
		}
	}
	if c.process != nil {
		c.process.Close()
	}
	c.now.Store(math.MaxInt64)
	c.budget.close()
	return nil
}

// define records the definition by which the client loads a dataset, and refuses a second
// one. The fleet knows a process by one definition, and would take the loads of both for its.
func (c *Client) define(ds *spec.Dataset) error {
	if !ds.CanLoad() {
		return nil
	}
	known, _ := c.definitions.LoadOrStore(ds.Name, fleet.DefinitionOf(ds))
	if known != fleet.DefinitionOf(ds) {
		return fmt.Errorf("dataset %q: this client already loads it with another Version, Query or type; use a client for each", ds.Name)
	}
	return nil
}

func (c *Client) allReaders() []anyReader {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clip(c.readers)
}

func (c *Client) addReader(r anyReader) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readers = append(c.readers, r)
}
