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

// Detector counts the most frequent keys of a stream in fixed memory, which it
// takes on first use. It never counts a key too high. The zero value is ready,
// and it is safe for concurrent use.
type Detector[K comparable] struct {
	sketch atomic.Pointer[sketch[K]]
	used   atomic.Bool
}

type sketch[K comparable] struct {
	seed    maphash.Seed
	buckets [buckets]bucket[K]
}

type bucket[K comparable] struct {
	mu     sync.Mutex
	counts [ways]uint32
	keys   [ways]K
}

// Add counts one occurrence of key. It never waits: while another caller holds
// the key's bucket, the occurrence is dropped.
func (d *Detector[K]) Add(key K) {
	s := d.sketch.Load()
	if s == nil {
		d.sketch.CompareAndSwap(nil, &sketch[K]{seed: maphash.MakeSeed()})
		s = d.sketch.Load()
	}
	b := &s.buckets[maphash.Comparable(s.seed, key)%buckets]
	if b.mu.TryLock() {
		b.add(key)
		b.mu.Unlock()
	}
	if !d.used.Load() {
		d.used.Store(true)
	}
}

func (b *bucket[K]) add(key K) {
	for i, n := range b.counts {
		if n == 0 || b.keys[i] == key {
			b.keys[i], b.counts[i] = key, n+1
			return
		}
	}
	// The bucket is full. The new key replaces a random one with probability 1/n³, where n
	// is that one's count.
	i := rand.N(ways)
	if n := uint64(b.counts[i]); rand.N(n*n*n) == 0 {
		b.keys[i], b.counts[i] = key, 1
	}
}

// Drain empties the detector, and returns the counts of its most frequent keys, at most limit of them.
func (d *Detector[K]) Drain(limit int) map[K]int {
	if !d.used.Swap(false) {
		return nil
	}
	type count struct {
		key K
		n   int
	}
	var counts []count
	s := d.sketch.Load()
	for i := range s.buckets {
		b := &s.buckets[i]
		b.mu.Lock()
		for way := 0; way < ways && b.counts[way] > 0; way++ {
			counts = append(counts, count{b.keys[way], int(b.counts[way])})
		}
		b.counts, b.keys = [ways]uint32{}, [ways]K{}
		b.mu.Unlock()
	}
	slices.SortFunc(counts, func(a, b count) int { return cmp.Compare(b.n, a.n) })
	top := make(map[K]int, min(limit, len(counts)))
	for _, c := range counts[:min(limit, len(counts))] {
		top[c.key] = c.n
	}
	return top
}
