package dataset

import (
	"context"
	"iter"
	"reflect"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/spec/setting"
)

// Def defines a dataset with keys of type K and values of type V. Only Name is
// required, and zero means the default. Its loader is Load, or the SQL that postgres.Define
// runs. Without one, a refresher loads the dataset and decides its policy, so only Timeout,
// Fallback and Shared apply.
type Def[K comparable, V any] struct {
	// Name starts every Redis key of the dataset.
	Name string

	// Load returns the values of the keys that exist; a key left out is absent. It is
	// called concurrently. To fail only some keys, return a KeyErrors[K] together with a
	// non-nil map of the other values.
	//
	// Callers share loads, so ctx has none of the values of their contexts. If a value
	// depends on a tenant, put the tenant in the key. Load may read other keys from the
	// cache, if it passes ctx on.
	Load func(ctx context.Context, keys []K) (map[K]V, error)
	// Ranking takes the place of Load. It makes each key a board, whose rows have the type V.
	// Read such a dataset with package ranking.
	Ranking *Ranking
	// Version names what Load does. Change it whenever Load would give another
	// value for the same rows. The fleet then moves to the new Load in one step,
	// and older values turn stale. A change of Query does the same.
	Version string
	// Keys yields every key that Load answers, for Schedule, Bloom and --all.
	Keys func(ctx context.Context) iter.Seq2[K, error]
	// Fallback answers a read that would fail with ErrUnavailable. Its result is never cached.
	Fallback func(ctx context.Context, key K) (V, error)
	// Rows is Many if V is a slice and an absent key should read as an empty one. Without
	// a loader, only package everwarmtest uses it.
	Rows Rows
	// Shared makes reads return the cached value itself, instead of a copy. Callers must
	// then never change a value.
	Shared bool

	// TTL is how long a value is fresh, plus up to 10% of jitter. The default is 1 minute, or 1 hour for a ranking.
	TTL time.Duration
	// MaxStale is how long after TTL a value is served without waiting. The default is 1
	// hour, or 10 times TTL if that is longer, but no more than Retain.
	MaxStale time.Duration
	// Retain is how long after TTL a value is served if it cannot be loaded again, and how
	// long an unread key stays in Redis. The default is 24 hours, or MaxStale if that is
	// longer.
	Retain time.Duration
	// NullTTL is how long an absent key is remembered. The default is 30 seconds.
	NullTTL time.Duration
	// Timeout bounds one call of Load, and a read's wait for it. The default is
	// 10 seconds, or without Load the refreshers' timeout.
	Timeout time.Duration
	// MinInterval is the least time between two background refreshes of a key.
	MinInterval time.Duration

	// Batch is the most keys in one call of Load. The default and limit is 500.
	Batch int
	// MaxConcurrent is the most calls of Load at once in the whole fleet. The
	// default is half of the guard's MaxConcurrent.
	MaxConcurrent int

	// Schedule is a cron spec on which a worker refreshes every key.
	Schedule string
	// Query selects the value of one key, and KeysQuery every key. postgres.Define runs them in
	// place of Load and Keys. Otherwise they only tell the change feed what those functions read.
	Query, KeysQuery string
	// WatchAll makes a worker turn committed changes to every table that Query
	// and KeysQuery read into refreshes.
	WatchAll bool
	// Watch does the same as WatchAll, and also watches the listed tables, whose rows hold
	// a key in the named columns.
	Watch []Watch
	// Unwatched lists tables that the queries read, but whose changes refresh nothing.
	Unwatched []string
	// MaxLag is how long after a watched commit the old value is served without waiting
	// for a load. The default is 1 second, or twice MinInterval if that is longer.
	MaxLag time.Duration
	// Bloom makes a worker keep a filter of the keys that exist.
	Bloom *Bloom
	// Hot lists keys that are kept loaded and copied, whatever their traffic.
	Hot Hot[K]

	sealed
}

// Untyped makes a Def a Source. A program has no need to call it.
func (d Def[K, V]) Untyped() (untyped Untyped) {
	seal.Put[any](&untyped, d.withIDs)
	return untyped
}

// withIDs returns the same definition with ids for keys and msgpack for values, and
// the shape of its key. The result has its Name even if there is an error.
func (d Def[K, V]) withIDs() (Def[string, []byte], cachekey.Shape, error) {
	d, err := d.withLoader()
	u := Def[string, []byte]{
		Name: d.Name, Rows: d.Rows, Ranking: d.Ranking, Version: d.Version,
		TTL: d.TTL, MaxStale: d.MaxStale, Retain: d.Retain, NullTTL: d.NullTTL, Timeout: d.Timeout, MinInterval: d.MinInterval,
		Batch: d.Batch, MaxConcurrent: d.MaxConcurrent,
		Query: d.Query, KeysQuery: d.KeysQuery, WatchAll: d.WatchAll, Watch: d.Watch, Unwatched: d.Unwatched, MaxLag: d.MaxLag,
		Schedule: d.Schedule, Bloom: d.Bloom, Hot: Hot[string]{Copies: d.Hot.Copies}, sealed: d.sealed,
	}
	if err != nil {
		return u, nil, err
	}
	keys, err := cachekey.NewCodec[K]()
	if err != nil {
		return u, nil, err
	}
	values, err := codec.New[V]()
	if err != nil {
		return u, nil, err
	}
	for _, key := range d.Hot.IDs {
		id, err := keys.ID(key)
		if err != nil {
			return u, nil, setting.Refuse("Hot.IDs", "%v", err)
		}
		u.Hot.IDs = append(u.Hot.IDs, id)
	}
	if d.Load != nil {
		u.Load = func(ctx context.Context, ids []string) (map[string][]byte, error) {
			return d.load(ctx, keys, values, ids)
		}
	}
	if d.Keys != nil {
		u.Keys = func(ctx context.Context) iter.Seq2[string, error] { return idsOf(keys, d.Keys(ctx)) }
	}
	return u, keys.Shape, nil
}

// withLoader makes the loader of a Def from postgres.Define. That is done only
// now, so that it follows a later change to the Query.
func (d Def[K, V]) withLoader() (Def[K, V], error) {
	if d.Rows == Many && reflect.TypeFor[V]().Kind() != reflect.Slice {
		return d, setting.Refuse("Rows", "Many needs a slice as the value, not %s", reflect.TypeFor[V]())
	}
	if addLoader, ok := seal.Open(&d).(func(*Def[K, V]) error); ok {
		err := addLoader(&d)
		return d, err
	}
	return d, nil
}

func (d Def[K, V]) load(ctx context.Context, keyCodec cachekey.Codec[K], values *codec.Codec[V], ids []string) (map[string][]byte, error) {
	keys := make([]K, 0, len(ids))
	asked := make(map[K]string, len(ids))
	for _, id := range ids {
		// An id that K cannot hold has no row.
		if key, err := keyCodec.Parse(id); err == nil {
			keys = append(keys, key)
			asked[key] = id
		}
	}
	if len(keys) == 0 {
		return nil, nil
	}
	found, err := d.Load(ctx, keys)
	// A KeyErrors that is wrapped, or comes with a nil map, was passed on from another call such
	// as GetMany. It fails the whole batch, or the other keys would be cached as absent.
	keyErrs, ok := err.(KeyErrors[K]) //nolint:errorlint // see above
	if err != nil && (!ok || found == nil) {
		return nil, err
	}
	payloads := make(map[string][]byte, len(found))
	failed := KeyErrors[string]{}
	for key, id := range asked {
		if err := keyErrs[key]; err != nil {
			failed[id] = err
		} else if value, ok := found[key]; ok {
			if payload, err := values.Encode(value); err != nil {
				failed[id] = err
			} else {
				payloads[id] = payload
			}
		}
	}
	if len(failed) > 0 {
		return payloads, failed
	}
	return payloads, nil
}

// idsOf turns keys into ids. It leaves out a key that has none, since nobody can read it.
func idsOf[K comparable](c cachekey.Codec[K], keys iter.Seq2[K, error]) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for key, err := range keys {
			if err != nil {
				yield("", err)
				return
			}
			if id, err := c.ID(key); err == nil && !yield(id, nil) {
				return
			}
		}
	}
}
