package hotkey

import (
	"math/rand/v2"
	"sync"
)

// Route is what one process knows of one hot key's copies. It is safe for
// concurrent use, and its zero value offers no copy. T is the type of versions and times.
//
// Copies live in other slots, out of the lease's reach, so any of them may be
// left over from a writer that died. A copy is therefore good only if it has
// the version that this process last read from the main key.
type Route[T ~int64] struct {
	mu      sync.Mutex
	newest  T // the highest version heard of
	version T // the version last read from the main key
	until   T
	spread  [][]string
}

// Pick returns a copy to read and the version that it must have. It picks a
// master first, so that masters with more copies take no more reads. It
// returns false if the main key must be read.
func (r *Route[T]) Pick(now T) (key string, version T, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.version != r.newest || now >= r.until {
		return "", 0, false
	}
	copies := r.spread[rand.N(len(r.spread))]
	return copies[rand.N(len(copies))], r.version, true
}

// Hear notes that the key has reached a version, which retires all older ones.
func (r *Route[T]) Hear(version T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.newest = max(r.newest, version)
}

// Confirm opens the route until a deadline, unless a newer version is known.
// The version must come from a read of the main key that began after the
// route was made, so that no announcement fell between the two.
func (r *Route[T]) Confirm(version, until T, spread [][]string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if version >= r.newest {
		r.newest, r.version, r.until, r.spread = version, version, until, spread
	}
}
