package reader

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
)

// anyCache is a reader's local cache, whatever its types.
type anyCache interface {
	WeightedSize() uint64
	SetMaximum(bytes uint64)
	StopAllGoroutines() bool
}

// budget shares a client's LocalBytes between its readers' caches. Each gets what it
// needs while there is enough, and otherwise a part in proportion to its reads.
type budget struct {
	total uint64

	mu     sync.Mutex
	shares []*share
}

// share is one cache's part of the budget.
type share struct {
	cache  anyCache
	reads  atomic.Uint64 // since the last rebalance
	filled atomic.Uint64 // bytes put in since then

	// Under budget.mu.
	traffic float64 // a moving average of reads
	size    uint64
	need    uint64
	limit   uint64
}

func (b *budget) add(cache anyCache) *share {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := &share{cache: cache}
	b.shares = append(b.shares, s)
	b.allot()
	return s
}

func (b *budget) rebalance() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.shares) < 2 {
		return
	}
	for _, s := range b.shares {
		s.traffic += (float64(s.reads.Swap(0)) - s.traffic) / 8
		filled := s.filled.Swap(0)
		if filled > 0 {
			s.size = s.cache.WeightedSize()
		}
		// A cache that is still being filled needs room to grow until the next rebalance.
		s.need = min(s.size, s.limit)*8/7 + 4*filled
	}
	b.allot()
}

// allot is weighted max-min fairness: the caches that need the fewest bytes for
// their traffic go first, and none gets more than its traffic's part of what is left.
// It needs b.mu.
func (b *budget) allot() {
	const idleTraffic = 0.01
	weight := func(s *share) float64 { return s.traffic + idleTraffic }
	slices.SortFunc(b.shares, func(x, y *share) int { return cmp.Compare(float64(x.need)/weight(x), float64(y.need)/weight(y)) })
	left, weights := b.total, 0.0
	for _, s := range b.shares {
		weights += weight(s)
	}
	limits := make([]uint64, len(b.shares))
	for i, s := range b.shares {
		limits[i] = min(s.need, uint64(float64(left)*min(weight(s)/max(weights, idleTraffic), 1)))
		left, weights = left-limits[i], weights-weight(s)
	}
	for i, s := range b.shares {
		// Leaving a limit that is only a little too low saves most calls of SetMaximum.
		if limit := max(limits[i]+left/uint64(len(limits)), 1); s.limit > limit || s.limit < limit-limit/16 {
			if s.limit = limit; len(limits) > 1 {
				s.limit -= limit / 32
			}
			s.cache.SetMaximum(s.limit)
		}
	}
}

func (b *budget) empty() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total = 0
	b.allot()
}

func (b *budget) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.shares {
		s.cache.StopAllGoroutines()
	}
	b.shares = nil
}
