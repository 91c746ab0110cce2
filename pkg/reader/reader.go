package reader

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/hotset"
	"github.com/everwarm/everwarm/internal/load"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// Reader reads and changes one dataset. It is safe for concurrent use, and
// lives as long as its client: make it once, not for each request.
type Reader[K comparable, V any] struct {
	client  *Client
	local   *local[K, V] // nil if it is disabled
	clone   bool         // callers need a deep copy of what the local cache holds
	counter readCounter
	hotKeys *hotKeyReporter[K] // nil if it is disabled

	keys        cachekey.Codec[K]
	values      *codec.Codec[V]
	fallback    func(context.Context, K) (V, error)
	data        *engine.Dataset
	clock       *redisconn.Clock
	revalidator *revalidator
	spare       sync.Pool                   // of entries that were never cached
	matched     atomic.Pointer[fleet.State] // the last state whose key matched ours
}

// For returns the reader of a dataset. It waits up to 2 seconds for Redis, and
// fails only if the definition is wrong.
func For[K comparable, V any](client *Client, def dataset.Def[K, V]) (*Reader[K, V], error) {
	ds, err := def.Dataset()
	if err != nil {
		return nil, err
	}
	keys, err := cachekey.NewCodec[K]()
	if err != nil {
		return nil, err
	}
	return newReader(client, ds, keys, def.Shared, def.Fallback)
}

// ForAny is For, for tools that learn of a dataset at run time. Its keys are
// ids as Redis has them, and its values stay msgpack.
func ForAny(client *Client, source dataset.Source) (*Reader[string, codec.Raw], error) {
	ds, err := source.Dataset()
	if err != nil {
		return nil, err
	}
	return newReader[string, codec.Raw](client, ds, ds.Key.IDCodec(), false, nil)
}

func newReader[K comparable, V any](
	client *Client, ds *dataset.Dataset, keys cachekey.Codec[K], shared bool, fallback func(context.Context, K) (V, error),
) (*Reader[K, V], error) {
	values, err := codec.New[V]()
	if err != nil {
		return nil, err
	}
	conn, data := client.process.Conn, client.process.Dataset(ds)
	r := &Reader[K, V]{client: client, keys: keys, values: values, fallback: fallback, data: data, clock: conn.Clock}
	r.counter.start(client.cfg.HotKeyRate)
	r.revalidator = &revalidator{conn: conn, data: data, confirm: func(string, *envelope.Header) {}, turn: make(chan struct{}, 1)}
	if !client.cfg.DisableLocal {
		r.local, r.clone = newLocal[K, V](client, keys, r.nextCheck), !shared && !values.Flat()
		r.revalidator.confirm = r.local.confirm
		data.Topic.Listen(notify.Listener{Changed: r.local.hear, Reset: r.local.reset})
	}
	if !client.cfg.DisableHotKeys {
		r.hotKeys = &hotKeyReporter[K]{
			tasks: conn.Tasks, set: data.HotSet, keys: keys, threshold: client.cfg.HotKeyRate, weight: r.counter.every,
			limit: hotset.MaxKeys, period: reportPeriod, lastDrain: time.Now(),
		}
	}
	if data.Loader.CanLoad() {
		data.State.FollowAsLoader(ds)
		// Where there have been refreshers, only they know which keys are scheduled or pinned.
		client.sweeper().Add(data, func() bool { return !data.State.State().Announced && data.State.Deserted() })
	}
	data.State.Follow()
	data.Topic.Subscribe().Await(conn.Tasks.Context())
	client.addReader(r)
	return r, nil
}

func (r *Reader[K, V]) nextCheck(h *envelope.Header) envelope.Time {
	now := r.clock.Now()
	state, until := h.State(r.data.State.Generation(), now)
	return nextCheck(h, state, until, now)
}

// flush waits for the background work that reads have asked for.
func (r *Reader[K, V]) flush(ctx context.Context) {
	if !r.data.Topic.CutOff() {
		r.revalidator.flush(ctx)
		r.data.Loader.AwaitBackground(ctx)
	}
}

// Get returns a key's value, which is the caller's to change unless the
// dataset is Shared. It returns ErrNotFound itself, unwrapped, for an absent key.
func (r *Reader[K, V]) Get(ctx context.Context, key K) (V, error) {
	e := r.hit(key)
	if e == nil {
		return r.unwrap(r.readOne(ctx, key).entry)
	}
	if r.clone {
		return r.values.Clone(&e.value), e.err
	}
	return e.value, e.err
}

// GetMany returns the values of the keys that exist. If some keys fail, it
// returns the others, and an error that wraps a dataset.KeyErrors[K]. It
// refuses more than 200,000 keys with ErrBadKey.
func (r *Reader[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	if len(keys) > load.MaxWaiting {
		return nil, fmt.Errorf("read %s: %w: %d keys in one call, and the limit is %d", r.data.Def.Name, ErrBadKey, len(keys), load.MaxWaiting)
	}
	values := make(map[K]V, len(keys))
	var failed dataset.KeyErrors[K]
	collect := func(key K, e *entry[V]) {
		switch value, err := r.unwrap(e); {
		case err == nil:
			values[key] = value
		case errors.Is(err, ErrNotFound):
		case failed == nil:
			failed = dataset.KeyErrors[K]{key: err}
		default:
			failed[key] = err
		}
	}
	// Keys take the slow path a window at a time, which bounds the memory for them.
	const window = 10_000
	var reads []read[K, V]
	var deadline time.Time
	for i, key := range keys {
		if e := r.hit(key); e != nil {
			collect(key, e)
		} else if reads == nil {
			reads = append(make([]read[K, V], 0, min(len(keys)-i, window)), read[K, V]{key: key})
		} else {
			reads = append(reads, read[K, V]{key: key})
		}
		if len(reads) == window || (i == len(keys)-1 && len(reads) > 0) {
			r.read(ctx, reads, make([]store.Read, 0, len(reads)), &deadline)
			for i := range reads {
				collect(reads[i].key, reads[i].entry)
			}
			reads = reads[:0]
		}
	}
	if failed != nil {
		return values, fmt.Errorf("%d of %d reads failed: %w", len(failed), len(keys), failed)
	}
	return values, nil
}

// Entry is a value, and how it was served.
type Entry[V any] struct {
	Value V
	// Age is the time since the value was loaded.
	Age time.Duration
	// Stale says that the value is past its TTL, awaits a refresh, comes from
	// Fallback, or could not be confirmed because Redis is out of reach.
	Stale  bool
	Source Source
}

// Source is where a read found its answer.
type Source uint8

// The sources.
const (
	FromLocal    = Source(dataset.ReadLocal)
	FromRedis    = Source(dataset.ReadRedis)
	FromLoad     = Source(dataset.ReadLoad)
	FromFilter   = Source(dataset.ReadFilter)
	FromFallback = Source(dataset.ReadFallback)
	fromNowhere  = Source(dataset.ReadFailed)
)

func (s Source) String() string {
	return [...]string{"local", "redis", "load", "filter", "fallback", "none"}[min(s, fromNowhere)]
}

// Lookup is Get that also says how old the value is and where it came from.
func (r *Reader[K, V]) Lookup(ctx context.Context, key K) (Entry[V], error) {
	a := answer[V]{entry: r.hit(key), source: FromLocal}
	if a.entry == nil {
		a = r.readOne(ctx, key)
	}
	found := Entry[V]{Source: a.source, Stale: a.doubtful || (a.source == FromLocal && r.data.Topic.CutOff())}
	if h := &a.entry.header; h.Loaded != 0 {
		now := r.clock.Now()
		state, _ := h.State(r.data.State.Generation(), now)
		found.Age, found.Stale = max(now.Sub(h.Loaded), 0), found.Stale || !state.Fresh()
	}
	var err error
	found.Value, err = r.unwrap(a.entry)
	return found, err
}

// hit is the fast path: it returns the local entry if a read has nothing to do but serve it.
func (r *Reader[K, V]) hit(key K) *entry[V] {
	if r.local == nil {
		return nil
	}
	e, ok := r.local.cache.GetIfPresent(key)
	if !ok || r.client.now.Load() >= e.checkAt.Load() || e.epoch != r.local.epoch.Load() {
		return nil
	}
	if r.counter.count(FromLocal) {
		r.sample(key, e)
	}
	return e
}

// unwrap returns an entry's answer for a caller to keep. The entry must not be used again.
func (r *Reader[K, V]) unwrap(e *entry[V]) (V, error) {
	value, err := e.value, e.err
	if !e.cached {
		*e = entry[V]{}
		r.spare.Put(e)
	} else if r.clone {
		value = r.values.Clone(&e.value)
	}
	return value, err
}
