package reader

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// entryOverhead is the heap that an entry takes beside its value and key: its
// own fields, the cache's node and table, and the envelope's header.
const entryOverhead = 320

// entry is a decoded answer. Once it is cached, only quiet changes.
type entry[V any] struct {
	quiet  atomic.Int64 // until this time, a read has nothing to do but serve it
	epoch  uint32
	cached bool
	brief  bool // it has no use after quiet
	err    error
	value  V

	header envelope.Header
	weight uint32
}

// local is the in-process cache of one reader.
//
// A reply that was overtaken on its way must not be cached:
//
//  1. A read gets version 1 from Redis, and is slow to come back.
//  2. Version 2 is announced, or is fetched by another read.
//  3. The first read caches version 1, and no further announcement will come.
//
// So a read registers before it asks, step 2 raises its floor, and step 3 is refused.
type local[K comparable, V any] struct {
	cache *otter.Cache[K, *entry[V]]
	// epoch grows when announcements may have been missed. Entries of an
	// earlier epoch are served only if Redis cannot be asked.
	epoch atomic.Uint32
	keys  cachekey.Codec[K]

	seed   maphash.Seed
	shards [64]shard
}

type shard struct {
	mu      sync.Mutex
	watched map[string]*watch
}

// watch is shared by the reads of one id that are under way.
type watch struct {
	reads int
	floor envelope.Time // the newest version heard of since the first began
}

// fetch is one read's registration.
type fetch struct {
	watch *watch
	epoch uint32
}

func newLocal[K comparable, V any](client *Client, keys cachekey.Codec[K]) *local[K, V] {
	l := &local[K, V]{keys: keys, seed: maphash.MakeSeed()}
	l.cache = otter.Must(&otter.Options[K, *entry[V]]{
		MaximumWeight: uint64(client.cfg.LocalBytes),
		Weigher:       func(_ K, e *entry[V]) uint32 { return e.weight },
	})
	for i := range l.shards {
		l.shards[i].watched = map[string]*watch{}
	}
	client.addCache(l.cache)
	return l
}

func (l *local[K, V]) lock(id string) *shard {
	s := &l.shards[maphash.String(l.seed, id)%uint64(len(l.shards))]
	s.mu.Lock()
	return s
}

// begin registers a read. It does nothing on a nil cache.
func (l *local[K, V]) begin(id string) fetch {
	if l == nil {
		return fetch{}
	}
	s := l.lock(id)
	defer s.mu.Unlock()
	w := s.watched[id]
	if w == nil {
		w = new(watch)
		s.watched[id] = w
	}
	w.reads++
	return fetch{w, l.epoch.Load()}
}

// end undoes begin, if that registered anything.
func (l *local[K, V]) end(id string, f fetch) {
	if f.watch == nil {
		return
	}
	s := l.lock(id)
	defer s.mu.Unlock()
	if f.watch.reads--; f.watch.reads == 0 {
		delete(s.watched, id)
	}
}

// fill caches what a read is about to return, unless it was overtaken or is
// suspect. Either way, no later read gets anything older from here.
func (l *local[K, V]) fill(key K, id string, f fetch, e *entry[V], suspect func() bool) {
	s := l.lock(id)
	defer s.mu.Unlock()
	version := e.header.Version
	if version >= f.watch.floor && e.header.Flags&envelope.Void == 0 && !suspect() {
		e.epoch, e.cached = f.epoch, true
		l.cache.Set(key, e)
	} else if old, ok := l.cache.GetEntryQuietly(key); ok && old.Value.header.Version < version {
		l.cache.Invalidate(key)
	}
	f.watch.floor = max(f.watch.floor, version)
}

// changed drops an id's entry unless it has this version.
func (l *local[K, V]) changed(id string, version envelope.Time) {
	key, err := l.keys.Parse(id)
	if err != nil {
		return
	}
	s := l.lock(id)
	defer s.mu.Unlock()
	if w := s.watched[id]; w != nil {
		w.floor = max(w.floor, version)
	}
	if old, ok := l.cache.GetEntryQuietly(key); ok && old.Value.header.Version != version {
		l.cache.Invalidate(key)
	}
}

// confirm lets an id's entry be served in peace, if it has this version.
func (l *local[K, V]) confirm(id string, version, quiet envelope.Time) {
	if key, err := l.keys.Parse(id); err == nil {
		if old, ok := l.cache.GetEntryQuietly(key); ok && old.Value.header.Version == version && !old.Value.brief {
			old.Value.quiet.Store(int64(quiet))
		}
	}
}

func (l *local[K, V]) reset() { l.epoch.Add(1) }
