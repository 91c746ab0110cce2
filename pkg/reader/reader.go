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
	"github.com/everwarm/everwarm/internal/rebuild"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// Reader reads and changes one dataset. It is safe for concurrent use, and
// lives as long as its client: make it once, not for each request.
type Reader[K comparable, V any] struct {
	client *Client
	local  *local[K, V] // nil if it is disabled
	clone  bool         // callers need a deep copy of what the local cache holds
	tally  tally[K]

	keys     cachekey.Codec[K]
	values   *codec.Codec[V]
	fallback func(context.Context, K) (V, error)
	loader   *rebuild.Loader
	data     *store.Dataset
	upkeep   upkeep
	spare    sync.Pool                   // of entries that were never cached
	matched  atomic.Pointer[store.State] // the last state whose key matched ours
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
// ids (see cachekey.Shape), and its values stay msgpack.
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
	loader := client.process.Loader(ds)
	r := &Reader[K, V]{client: client, keys: keys, values: values, fallback: fallback, loader: loader, data: loader.Data}
	listener := store.Listener{Changed: func(string, envelope.Time) {}, Reset: func() {}}
	if !client.cfg.DisableLocal {
		r.local, r.clone = newLocal[K, V](client, r.keys), !shared && !r.values.Flat()
		listener = store.Listener{Changed: r.local.changed, Reset: r.local.reset}
	}
	r.data.Listen(listener)
	r.startUpkeep()
	r.startReports()
	if loader.CanLoad() {
		// Where there have been refreshers, only they know which keys are scheduled or pinned.
		unserved := func() bool { return !r.data.State().Served && r.data.Deserted() }
		loader.Store.Go(func() { loader.KeepSwept(loader.Store.Context(), unserved) })
	}
	return r, nil
}

// Get returns a key's value, which is the caller's to change unless the
// dataset is Shared. It returns ErrNotFound itself, unwrapped, for an absent key.
func (r *Reader[K, V]) Get(ctx context.Context, key K) (V, error) {
	e := r.hit(key)
	if e == nil {
		return r.open(r.readOne(ctx, key).entry)
	}
	if r.clone {
		return r.values.Clone(&e.value), e.err
	}
	return e.value, e.err
}

// GetMany returns the values of the keys that exist. If some keys fail, it
// returns the others, and an error that wraps a dataset.KeyErrors[K].
func (r *Reader[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	values := make(map[K]V, len(keys))
	var failed dataset.KeyErrors[K]
	collect := func(key K, e *entry[V]) {
		switch value, err := r.open(e); {
		case err == nil:
			values[key] = value
		case errors.Is(err, ErrNotFound):
		case failed == nil:
			failed = dataset.KeyErrors[K]{key: err}
		default:
			failed[key] = err
		}
	}
	var reads []read[K, V]
	for i, key := range keys {
		if e := r.hit(key); e != nil {
			collect(key, e)
		} else if reads == nil {
			reads = append(make([]read[K, V], 0, len(keys)-i), read[K, V]{key: key})
		} else {
			reads = append(reads, read[K, V]{key: key})
		}
	}
	if len(reads) > 0 {
		r.read(ctx, reads, make([]store.Read, 0, len(reads)))
	}
	for i := range reads {
		collect(reads[i].key, reads[i].entry)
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
	found := Entry[V]{Source: a.source, Stale: a.doubtful || (a.source == FromLocal && r.data.CutOff())}
	if h := &a.entry.header; h.Loaded != 0 {
		now := r.loader.Store.Now()
		phase, _ := h.Phase(now)
		found.Age, found.Stale = max(now.Sub(h.Loaded), 0), found.Stale || phase >= envelope.Stale
	}
	var err error
	found.Value, err = r.open(a.entry)
	return found, err
}

// hit is the fast path: it returns the local entry if a read has nothing to do but serve it.
func (r *Reader[K, V]) hit(key K) *entry[V] {
	if r.local == nil {
		return nil
	}
	e, ok := r.local.cache.GetIfPresent(key)
	if !ok || r.client.now.Load() >= e.quiet.Load() || e.epoch != r.local.epoch.Load() {
		return nil
	}
	if r.tally.count(FromLocal) {
		r.sample(key, e)
	}
	return e
}

// open returns an entry's answer for a caller to keep. The entry must not be used again.
func (r *Reader[K, V]) open(e *entry[V]) (V, error) {
	value, err := e.value, e.err
	if !e.cached {
		*e = entry[V]{}
		r.spare.Put(e)
	} else if r.clone {
		value = r.values.Clone(&e.value)
	}
	return value, err
}
