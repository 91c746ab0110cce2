// Package testbed is the fixture that black-box tests share: workers and reader
// clients in this process, on real servers and under a private prefix.
package testbed

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"strconv"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

// Parallel sets the default of -parallel, for tests that mostly wait. Call it from TestMain.
func Parallel(n int) error { return flag.Set("test.parallel", strconv.Itoa(n)) }

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Fleet is one deployment of the cache. All that it starts ends with the test.
type Fleet struct {
	Redis  *sandbox.Redis
	RDB    redis.UniversalClient // for the test's own commands
	Prefix string
	Log    *Log // of every member; printed if the test fails

	t testing.TB
}

// New returns a fleet with no members yet.
func New(t testing.TB, server *sandbox.Redis) *Fleet {
	return &Fleet{Redis: server, RDB: sandboxtest.Client(t, server), Prefix: rand.Text()[:10] + ":", Log: NewLog(t), t: t}
}

// Client is a reader client that stands for one process.
type Client struct {
	*reader.Client
	Counts *Counts

	t testing.TB
}

// Client starts a reader client with connections of its own.
func (f *Fleet) Client(cfg reader.Config) *Client {
	f.t.Helper()
	return f.ClientOn(sandboxtest.Client(f.t, f.Redis), cfg)
}

// ClientOn starts a reader client on rdb. It sets cfg's Prefix, Logger and Observer.
func (f *Fleet) ClientOn(rdb redis.UniversalClient, cfg reader.Config) *Client {
	f.t.Helper()
	c := &Client{Counts: new(Counts), t: f.t}
	cfg.Prefix, cfg.Logger, cfg.Observer = f.Prefix, f.Log.Logger(), c.Counts
	var err error
	if c.Client, err = reader.New(rdb, cfg); err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { c.Close() })
	return c
}

// For is reader.For that fails the test on an error.
func For[K comparable, V any](c *Client, def dataset.Def[K, V]) *reader.Reader[K, V] {
	c.t.Helper()
	r, err := reader.For(c.Client, def)
	if err != nil {
		c.t.Fatal(err)
	}
	return r
}

// AwaitStores returns when Redis has the values that reads of these keys have loaded. Such a read returns a little earlier.
func AwaitStores[K comparable, V any](r *reader.Reader[K, V], keys ...K) {
	codec, _ := cachekey.NewCodec[K]() // The reader has one already.
	for _, key := range keys {
		id, _ := codec.ID(key)
		if stored := seal.Open(r).Loader.Storing(id); stored != nil {
			<-stored
		}
	}
}

// Remote returns what a process without the loader knows of def.
func Remote[K comparable, V any](def dataset.Def[K, V]) dataset.Def[K, V] {
	return dataset.Def[K, V]{Name: def.Name, Timeout: def.Timeout, Fallback: def.Fallback, Shared: def.Shared}
}

// Worker is a running worker.
type Worker struct {
	*worker.Worker
	Counts *Counts
	// Stop drains the worker and returns when it has ended.
	Stop func()

	ended chan error
}

// Worker starts a worker with connections of its own, and waits until it is ready.
func (f *Fleet) Worker(sources ...dataset.Source) *Worker {
	f.t.Helper()
	return f.WorkerOn(sandboxtest.Client(f.t, f.Redis), worker.Config{}, sources...)
}

// WorkerOn is Worker on rdb. It sets cfg's Prefix, Logger and Observer.
func (f *Fleet) WorkerOn(rdb redis.UniversalClient, cfg worker.Config, sources ...dataset.Source) *Worker {
	f.t.Helper()
	w := f.Launch(rdb, cfg, sources...)
	sandboxtest.Eventually(f.t, "the worker to be ready", func() bool { return len(w.ended) > 0 || w.Ready() == nil })
	if len(w.ended) > 0 {
		f.t.FailNow() // Stop reports why
	}
	return w
}

// Launch is WorkerOn without the wait.
func (f *Fleet) Launch(rdb redis.UniversalClient, cfg worker.Config, sources ...dataset.Source) *Worker {
	f.t.Helper()
	w := &Worker{Counts: new(Counts), ended: make(chan error, 1)}
	cfg.Prefix, cfg.Logger, cfg.Observer = f.Prefix, f.Log.Logger(), w.Counts
	var err error
	w.Worker, err = worker.New(rdb, cfg)
	for _, source := range sources {
		if err == nil {
			err = w.Add(source)
		}
	}
	if err != nil {
		f.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() { w.ended <- w.Run(ctx) }()
	w.Stop = sync.OnceFunc(func() {
		cancel()
		if err := <-w.ended; err != nil {
			f.t.Errorf("the worker failed: %v", err)
		}
	})
	f.t.Cleanup(w.Stop)
	return w
}

// Raw returns what Redis holds at a key such as "sku:1", or "" if it is missing.
func (f *Fleet) Raw(key string) string {
	f.t.Helper()
	raw, err := f.RDB.Get(context.Background(), f.Prefix+key).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		f.t.Fatal(err)
	}
	return raw
}

// Header returns the header of the envelope at a key, or the zero Header if there is none.
func (f *Fleet) Header(key string) envelope.Header {
	f.t.Helper()
	raw := f.Raw(key)
	h, err := envelope.ParseHeader(raw)
	if raw != "" && err != nil {
		f.t.Fatalf("%s: %v", key, err)
	}
	return h
}

// Keys returns the fleet's keys that match a pattern, without the prefix, from every master.
func (f *Fleet) Keys(pattern string) []string {
	f.t.Helper()
	masters, err := f.Redis.Masters(context.Background())
	var keys []string
	for _, master := range masters {
		client := master.Client()
		found, keysErr := client.Keys(context.Background(), f.Prefix+pattern).Result()
		err = cmp.Or(err, keysErr, client.Close())
		for _, key := range found {
			keys = append(keys, key[len(f.Prefix):])
		}
	}
	if err != nil {
		f.t.Fatal(err)
	}
	return keys
}
