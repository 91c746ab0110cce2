package reader

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// entryOverhead is the heap that an entry takes beside its value and key: its
// own fields, the cache's node and table, and the envelope's header.
const entryOverhead = 362

// heavyEntry is the weight from which an entry makes room for itself at once. The cache
// otherwise evicts in the background, and may fall behind by hundreds of entries.
const heavyEntry = 128 << 10

// entry is a decoded answer. Once it is cached, only its atomic fields change.
type entry[V any] struct {
	checkAt atomic.Int64 // until this time, a read serves it with no further check
	interest
	epoch     uint32
	cached    bool
	transient bool // Redis holds no envelope for it, so it is not served after checkAt
	// provisional says that its envelope is on its way to Redis. It is not served until that is confirmed.
	provisional atomic.Bool
	err         error
	value       V

	header envelope.Header
	// supersededBy is a later version that has been announced. After checkAt, the entry is then
	// served only if Redis cannot be asked.
	supersededBy envelope.Time
	weight       uint32
}

// copy returns an entry with the same value, that has yet to be given a checkAt.
func (e *entry[V]) copy() *entry[V] {
	return &entry[V]{epoch: e.epoch, cached: true, err: e.err, value: e.value, header: e.header, weight: e.weight}
}

// local is the in-process cache of one reader.
//
// A reply that was overtaken on its way must not be cached as current:
//
//  1. A read gets version 1 from Redis, and is slow to come back.
//  2. Version 2 is announced, or is fetched by another read.
//  3. The first read caches version 1, and no further announcement will come.
//
// So a read registers in inFlightReads before it asks Redis. Step 2 records the new
// version there, and step 3 checks for it.
type local[K comparable, V any] struct {
	// cache holds only *entry[V]. With that as its type, Go would compile a thousand of otter's
	// functions again for each value type, in every package that uses the reader.
	cache *otter.Cache[K, any]
	// epoch grows when announcements may have been missed. Entries of an
	// earlier epoch are served only if Redis cannot be asked.
	epoch atomic.Uint32
	keys  cachekey.Codec[K]
	share *share
	// nextCheck returns the checkAt for a header that Redis has just shown, with no read.
	nextCheck func(*envelope.Header) envelope.Time

	seed   maphash.Seed
	shards [64]shard
}

type shard struct {
	mu       sync.Mutex
	inFlight map[string]*inFlightReads
}

// inFlightReads is shared by the reads of one id that are under way. It holds
// the newest versions heard of since the first of them began.
type inFlightReads struct {
	count      int
	superseded envelope.Time // older versions are only a last resort
	removed    envelope.Time // older versions must not be cached at all
	stored     envelope.Time // the newest that Redis itself gave
	confirmed  envelope.Time // the last provisional one that Redis has stored
}

// registration is one read's part in inFlightReads.
type registration struct {
	reads  *inFlightReads
	epoch  uint32
	stored envelope.Time // that of reads, when the read began to wait for an offline load
}

func newLocal[K comparable, V any](client *Client, keys cachekey.Codec[K], nextCheck func(*envelope.Header) envelope.Time) *local[K, V] {
	l := &local[K, V]{keys: keys, nextCheck: nextCheck, seed: maphash.MakeSeed()}
	l.cache = otter.Must(&otter.Options[K, any]{
		MaximumWeight: uint64(client.cfg.LocalBytes),
		Weigher:       func(_ K, e any) uint32 { return e.(*entry[V]).weight },
	})
	l.share = client.budget.add(l.cache)
	return l
}

// get returns a key's entry, and counts that as a use of it.
func (l *local[K, V]) get(key K) (*entry[V], bool) {
	value, _ := l.cache.GetIfPresent(key)
	e, ok := value.(*entry[V])
	return e, ok
}

// peek is like get, but makes the entry no less likely to be evicted.
func (l *local[K, V]) peek(key K) (*entry[V], bool) {
	found, _ := l.cache.GetEntryQuietly(key)
	e, ok := found.Value.(*entry[V])
	return e, ok
}

func (l *local[K, V]) lock(id string) *shard {
	s := &l.shards[maphash.String(l.seed, id)%uint64(len(l.shards))]
	s.mu.Lock()
	return s
}

// begin registers a read. It does nothing on a nil cache.
func (l *local[K, V]) begin(id string) registration {
	if l == nil {
		return registration{}
	}
	s := l.lock(id)
	defer s.mu.Unlock()
	reads := s.inFlight[id]
	if reads == nil {
		reads = new(inFlightReads)
		if s.inFlight == nil {
			s.inFlight = map[string]*inFlightReads{}
		}
		s.inFlight[id] = reads
	}
	reads.count++
	return registration{reads: reads, epoch: l.epoch.Load()}
}

// goOffline records that a read is about to wait for a load without Redis.
func (l *local[K, V]) goOffline(id string, r *registration) {
	if r.reads != nil {
		defer l.lock(id).mu.Unlock()
		r.stored = r.reads.stored
	}
}

// end undoes begin, if that registered anything.
func (l *local[K, V]) end(id string, r registration) {
	if r.reads == nil {
		return
	}
	s := l.lock(id)
	defer s.mu.Unlock()
	r.reads.count--
	if r.reads.count == 0 {
		delete(s.inFlight, id)
	}
}

// fill caches what a read is about to return, unless the key has been invalidated
// meanwhile. Either way, the cache keeps no older version.
//
// A value that was loaded offline has a version from this process's clock, which cannot
// be compared exactly with Redis's. So it is not cached if Redis has given a new version
// meanwhile. And an envelope is not cached while ahead reports that this process has
// served another value of the key, which Redis does not have.
func (l *local[K, V]) fill(key K, id string, r registration, e *entry[V], offline bool, ahead func() bool) {
	s := l.lock(id)
	defer s.mu.Unlock()
	version := e.header.Version
	overtaken := version < r.reads.superseded
	suspect := r.reads.stored != r.stored
	if !offline {
		suspect, r.reads.stored = ahead(), max(r.reads.stored, version)
	}
	if r.reads.confirmed == version {
		e.provisional.Store(false)
	}
	old, replaces := l.peek(key)
	if version >= r.reads.removed && !e.header.Void && (!overtaken || !e.transient) && !suspect {
		e.epoch, e.cached = r.epoch, true
		if overtaken {
			e.supersededBy = r.reads.superseded
		}
		if overtaken || e.provisional.Load() {
			e.checkAt.Store(0)
		}
		if replaces {
			e.inherit(old)
		}
		l.cache.Set(key, e)
		l.share.filled.Add(uint64(e.weight))
		if e.weight >= heavyEntry {
			l.cache.CleanUp()
		}
	} else if replaces && old.header.Version < version {
		l.cache.Invalidate(key)
	}
	r.reads.removed = max(r.reads.removed, version)
}

// hear tells the reads that are under way of announcements, and has replace act on the entries, as in update.
func (l *local[K, V]) hear(announcements []notify.Announcement, replace func(*entry[V], *notify.Announcement) *entry[V]) {
	for i := range announcements {
		if a := &announcements[i]; a.Kind != notify.Released {
			l.update(a.ID, func(reads *inFlightReads) {
				switch a.Kind {
				case notify.Removed:
					reads.removed = max(reads.removed, a.Version)
				case notify.Confirmed:
					reads.confirmed = a.Version
				}
				if !a.Estimated {
					reads.stored = max(reads.stored, a.Version)
				}
				reads.superseded = max(reads.superseded, a.Version)
			}, func(e *entry[V]) *entry[V] { return replace(e, a) })
		}
	}
}

// afterAnnouncement returns what takes an entry's place, which may be itself or nothing.
func (l *local[K, V]) afterAnnouncement(e *entry[V], a *notify.Announcement) *entry[V] {
	switch same := e.header.Version == a.Version; {
	case same && a.Kind == notify.Confirmed && e.provisional.Load() && e.supersededBy == 0:
		e.provisional.Store(false)
		e.checkAt.Store(int64(l.nextCheck(&e.header)))
		return e
	case (same && !e.transient) || a.Kind == notify.Confirmed:
		return e
	case a.Kind == notify.Removed || e.transient || e.provisional.Load():
		return nil
	}
	next := e.copy()
	next.supersededBy = max(e.supersededBy, a.Version)
	if a.Kind == notify.Extended && e.header.Loaded == a.Replaced && a.Version == next.supersededBy && a.Version > e.header.Version {
		// The value has the same bytes, so it needs neither a read nor decoding.
		if h, err := envelope.ParseHeader(a.Raw); err == nil {
			next.header, next.supersededBy = h, 0
			next.checkAt.Store(int64(l.nextCheck(&h)))
		}
	}
	return next
}

// confirm acts on the header that a recheck has found in Redis, which is zero if there is none.
// If Redis has a version that was never announced, an invalidation may have been missed too.
// The entry must then be fetched at once, since it is not even good as a last resort for long.
func (l *local[K, V]) confirm(id string, h *envelope.Header) (fetch bool) {
	l.update(id, func(*inFlightReads) {}, func(e *entry[V]) *entry[V] {
		switch {
		case e.provisional.Load():
		case e.transient || h.Version == 0:
			return nil
		case e.supersededBy >= h.Version:
		case e.header.Version != h.Version:
			e, fetch = e.copy(), true
			e.supersededBy = h.Version
		case e.supersededBy == 0:
			e.checkAt.Store(int64(l.nextCheck(h)))
		}
		return e
	})
	return fetch
}

// drop removes an id's entry, if it has that version.
func (l *local[K, V]) drop(id string, version envelope.Time) {
	l.update(id, func(*inFlightReads) {}, func(e *entry[V]) *entry[V] {
		if e.header.Version == version {
			return nil
		}
		return e
	})
}

// update calls tell with the id's reads that are under way, and replace with its
// entry, if there are any. A nil result from replace removes the entry.
func (l *local[K, V]) update(id string, tell func(*inFlightReads), replace func(*entry[V]) *entry[V]) {
	key, err := l.keys.Parse(id)
	if err != nil {
		return
	}
	s := l.lock(id)
	defer s.mu.Unlock()
	if reads := s.inFlight[id]; reads != nil {
		tell(reads)
	}
	if old, ok := l.peek(key); ok {
		if next := replace(old); next == nil {
			l.cache.Invalidate(key)
		} else if next != old {
			next.inherit(old)
			l.cache.Set(key, next)
		}
	}
}

func (l *local[K, V]) reset() { l.epoch.Add(1) }
