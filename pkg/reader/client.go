// Package reader reads cached values without waiting for the database.
//
// A read tries this process's local cache, then Redis. A stale value is
// returned at once and rebuilt in the background; only a read that finds no
// value waits for a load. docs/promises.md says what a read can rely on.
package reader

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/rebuild"
	"github.com/everwarm/everwarm/internal/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Config holds a client's settings. The zero value is ready to use.
type Config struct {
	// Prefix goes before every Redis key, channel and queue name. It must be the refreshers'.
	Prefix string
	// Queue is the Redis that holds the Asynq queues, if it is not the cache's.
	Queue redis.UniversalClient
	// Guard limits the loads that this client runs itself.
	Guard dataset.Guard

	// DisableLocal turns the in-process cache off.
	DisableLocal bool
	// LocalBytes limits the in-process cache; the client's readers get equal
	// shares. The default is 128 MB.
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

// clockTick is how late a local hit may notice that its value has expired.
const clockTick = 10 * time.Millisecond

// Client is a process's connection to the cache. Make one, and share it.
type Client struct {
	now     atomic.Int64 // Redis's clock at the last tick; reading the real one would double a hit's cost
	closed  atomic.Bool
	cfg     Config
	process *rebuild.Process

	mu        sync.Mutex
	caches    []anyCache
	finishers []func(context.Context)
}

// anyCache is a reader's local cache, whatever its types.
type anyCache interface {
	SetMaximum(bytes uint64)
	StopAllGoroutines() bool
}

// New returns a client on rdb, which stays the caller's to close. It works, as
// far as it can, even if Redis is down.
func New(rdb redis.UniversalClient, cfg Config) (*Client, error) {
	switch {
	case cfg.LocalBytes < 0:
		return nil, &setting.Error{Setting: "LocalBytes", Problem: "is negative"}
	case cfg.LocalBytes > 0 && cfg.DisableLocal:
		return nil, &setting.Error{Setting: "LocalBytes", Problem: "has no effect with DisableLocal"}
	case cfg.HotKeyRate < 0:
		return nil, &setting.Error{Setting: "HotKeyRate", Problem: "is negative"}
	case cfg.HotKeyRate > 0 && cfg.DisableHotKeys:
		return nil, &setting.Error{Setting: "HotKeyRate", Problem: "has no effect with DisableHotKeys"}
	}
	cfg.LocalBytes, cfg.HotKeyRate = cmp.Or(cfg.LocalBytes, 128<<20), cmp.Or(cfg.HotKeyRate, 1000)
	process, err := rebuild.Open(rdb, rebuild.Config{
		Prefix: cfg.Prefix, Queue: cfg.Queue, Guard: cfg.Guard, Logger: cfg.Logger, Observer: cfg.Observer,
	})
	if err != nil {
		return nil, err
	}
	c := &Client{cfg: cfg, process: process}
	if !cfg.DisableLocal {
		process.Store.Every(clockTick, func() { c.now.Store(int64(process.Store.Now())) })
	}
	return c, nil
}

// Close gives the refreshes that reads have asked for up to a second to be
// queued or done, and ends the client's work. Reads then fail with ErrUnavailable.
func (c *Client) Close() error {
	c.closed.Store(true)
	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for _, finish := range c.finishers {
		finish(ctx)
	}
	c.process.Store.Close()
	c.now.Store(math.MaxInt64)
	for _, cache := range c.caches {
		cache.StopAllGoroutines()
	}
	c.caches, c.finishers = nil, nil
	return nil
}

func (c *Client) onClose(finish func(context.Context)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finishers = append(c.finishers, finish)
}

func (c *Client) addCache(added anyCache) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.caches = append(c.caches, added)
	for _, cache := range c.caches {
		cache.SetMaximum(uint64(c.cfg.LocalBytes) / uint64(len(c.caches)))
	}
}
