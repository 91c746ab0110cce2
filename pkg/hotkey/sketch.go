// Package hotkey finds the keys that take most reads, and chooses the copies
// that spread those reads over a Redis Cluster. It does no I/O.
package hotkey

import (
	"cmp"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	buckets = 2048
	ways    = 8
)

// Sketch counts the most frequent keys of a stream in fixed memory. It never
// counts a key too high. It is safe for concurrent use, and only callers whose
// keys share a bucket share a lock.
type Sketch[K comparable] struct {
	seed    maphash.Seed
	used    atomic.Bool
	buckets [buckets]bucket[K]
}

type bucket[K comparable] struct {
	mu     sync.Mutex
	counts [ways]uint32
	keys   [ways]K
}

// Count is how often a key was seen.
type Count[K comparable] struct {
	Key K
	N   int
}

// NewSketch returns an empty sketch.
func NewSketch[K comparable]() *Sketch[K] {
	return &Sketch[K]{seed: maphash.MakeSeed()}
}

// Add counts one occurrence of key. It never waits and never allocates: while
// another caller holds the bucket, the occurrence is dropped.
func (s *Sketch[K]) Add(key K) {
	b := &s.buckets[maphash.Comparable(s.seed, key)%buckets]
	if b.mu.TryLock() {
		b.add(key)
		b.mu.Unlock()
	}
	if !s.used.Load() {
		s.used.Store(true)
	}
}

func (b *bucket[K]) add(key K) {
	for i, n := range b.counts {
		if n == 0 || b.keys[i] == key {
			b.keys[i], b.counts[i] = key, n+1
			return
		}
	}
	// A newcomer challenges one resident, and rarely beats one that was seen often.
	i := rand.N(ways)
	if n := uint64(b.counts[i]); rand.N(n*n*n) == 0 {
		b.keys[i], b.counts[i] = key, 1
	}
}

// Drain empties the sketch and returns its most frequent keys, at most limit of them.
func (s *Sketch[K]) Drain(limit int) []Count[K] {
	if !s.used.Swap(false) {
		return nil
	}
	var top []Count[K]
	for i := range s.buckets {
		b := &s.buckets[i]
		b.mu.Lock()
		for way := 0; way < ways && b.counts[way] > 0; way++ {
			top = append(top, Count[K]{b.keys[way], int(b.counts[way])})
		}
		b.counts, b.keys = [ways]uint32{}, [ways]K{}
		b.mu.Unlock()
	}
	slices.SortFunc(top, func(a, b Count[K]) int { return cmp.Compare(b.N, a.N) })
	return top[:min(limit, len(top))]
}
