package reader

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fake"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/hotset"
	"github.com/everwarm/everwarm/internal/load"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// Reader reads and changes one dataset. It is safe for concurrent use, and
// lives as long as its client: make it once, not for each request.
type Reader[K comparable, V any] struct {
	client  *Client
	local   *local[K, V] // nil if it is disabled
	ranked  bool         // its values are the envelopes of boards; see boards.go
	clone   bool         // callers need a deep copy of what the local cache holds
	counter readCounter
	hotKeys *hotKeyReporter[K] // nil if it is disabled

	name        string
	keys        cachekey.Codec[K]
	values      *codec.Codec[V]
	fallback    func(context.Context, K) (V, error)
	fake        *fake.Dataset // if it is set, the next three are not
	data        *engine.Dataset
	clock       *redisconn.Clock
	revalidator *revalidator
	waits       lateWaits
	made        time.Time
	spare       sync.Pool                   // of entries that were never cached
	matched     atomic.Pointer[fleet.State] // the last state whose key matched ours

	sealedReader
}

// sealedReader lets this module's packages reach the parts behind a reader, with seal.Open.
type sealedReader = seal.Box[*engine.Dataset]

// For returns the reader of a dataset. It waits up to 2 seconds for Redis, and
// fails only if the definition is wrong, or if the client already loads the dataset by another.
func For[K comparable, V any](client *Client, def dataset.Def[K, V]) (*Reader[K, V], error) {
	ds, err := spec.Of(def)
	if err != nil {
		return nil, err
	}
	keys, err := cachekey.NewCodec[K]()
	if err != nil {
		return nil, err
	}
	return newReader(client, ds, keys, def.Shared, def.Fallback)
}

// ForAny returns the reader of a dataset whose Go types are not known, for the command
// and its gateway. Its keys are ids as Redis has them, and its values stay msgpack.
func (p clientParts) ForAny(source dataset.Source) (*Reader[string, codec.Raw], error) {
	ds, err := spec.Of(source)
	if err != nil {
		return nil, err
	}
	return newReader[string, codec.Raw](p.client, ds, ds.Key.IDCodec(), false, nil)
}

func newReader[K comparable, V any](
	client *Client, ds *spec.Dataset, keys cachekey.Codec[K], shared bool, fallback func(context.Context, K) (V, error),
) (*Reader[K, V], error) {
	values, err := codec.New[V]()
	if err != nil {
		return nil, err
	}
	_, ranked := any(values).(*codec.Codec[board.Info])
	switch {
	case ds.Boards != nil && !ranked:
		return nil, fmt.Errorf("dataset %q: %w", ds.Name, errRanking)
	case ds.Load != nil && ranked:
		return nil, fmt.Errorf("dataset %q: %w", ds.Name, errNotRanking)
	}
	if err := client.define(ds); err != nil {
		return nil, err
	}
	r := &Reader[K, V]{client: client, ranked: ranked, name: ds.Name, keys: keys, values: values, fallback: fallback}
	if client.fake != nil {
		r.fake, err = client.fake.Dataset(ds, ranked)
		return r, err
	}
	conn, data := client.process.Conn, client.process.Dataset(ds)
	r.data, r.clock, r.made = data, conn.Clock, time.Now()
	seal.Put(r, data)
	r.counter.start(client.cfg.HotKeyRate)
	r.revalidator = newRevalidator(conn, data, r.fetch)
	if !client.cfg.DisableLocal {
		r.local, r.clone = newLocal[K, V](client, keys, r.nextCheck), !shared && !values.Flat()
		r.revalidator.confirm = r.local.confirm
		data.Topic.Listen(notify.Listener{Changed: r.hear, Reset: r.local.reset})
	}
	if !client.cfg.DisableHotKeys {
		r.hotKeys = &hotKeyReporter[K]{
			tasks: conn.Tasks, set: data.HotSet, keys: keys, threshold: client.cfg.HotKeyRate, weight: r.counter.every,
			limit: hotset.MaxKeys, period: reportPeriod, lastDrain: time.Now(),
		}
	}
	if data.Loader.CanLoad() {
		data.State.FollowAsLoader(ds)
		if fleet.DefinitionOf(ds) != fleet.Undeclared {
			data.Loader.ServeRequests(client.process.Bus, load.EveryReader)
		}
		// Where there have been refreshers, only they know which keys are scheduled or pinned.
		client.sweeper().Add(data, func() bool { return !data.State.State().KeyKnown && data.State.HasNoRefresher() })
	}
	data.State.Follow()
	data.Topic.Subscribe().Await(conn.Tasks.Context())
	conn.AwaitStart()
	client.addReader(r)
	return r, nil
}

func (r *Reader[K, V]) nextCheck(h *envelope.Header) envelope.Time {
	now := r.clock.Now()
	s := r.data.State.Judge(h, now)
	if s.LagFrom != 0 {
		return 0 // Its next read must see to its reload.
	}
	return nextCheck(h, s, now)
}

// flush waits for the background work that reads have asked for.
func (r *Reader[K, V]) flush(ctx context.Context) {
	if !r.data.Topic.CutOff() {
		r.revalidator.flush(ctx)
		r.data.Loader.AwaitBackground(ctx)
	}
}

// Get returns a key's value. The caller may change that value, unless the dataset is
// Shared. It returns ErrNotFound itself, unwrapped, for an absent key.
func (r *Reader[K, V]) Get(ctx context.Context, key K) (V, error) {
	e := r.hit(ctx, key)
	if e == nil {
		return r.unwrap(r.readOne(ctx, key).entry)
	}
	if r.clone {
		return r.values.Clone(&e.value), e.err
	}
	return e.value, e.err
}

// hit is the fast path: it returns the local entry if a read has nothing to do but serve it.
func (r *Reader[K, V]) hit(ctx context.Context, key K) *entry[V] {
	if r.local == nil || load.LatestOf(ctx) != nil {
		return nil
	}
	e, ok := r.local.get(key)
	now := r.client.now.Load()
	if !ok || now >= e.checkAt.Load() || e.epoch != r.local.epoch.Load() {
		return nil
	}
	e.noteRead(now)
	if !r.ranked && r.counter.count(FromLocal) {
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
