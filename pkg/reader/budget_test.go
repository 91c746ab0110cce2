package reader

import (
	"testing"
)

// fullCache always holds as much as it wants and may.
type fullCache struct{ wants, limit uint64 }

func (c *fullCache) WeightedSize() uint64    { return min(c.wants, c.limit) }
func (c *fullCache) SetMaximum(bytes uint64) { c.limit = bytes }
func (c *fullCache) StopAllGoroutines() bool { return true }

func TestTheBudgetFollowsNeedsAndTraffic(t *testing.T) {
	const total = 100 << 20
	b := budget{total: total}
	shares := make([]*share, 100)
	for i := range shares {
		shares[i] = b.add(&fullCache{wants: total})
	}
	shares[2].cache.(*fullCache).wants = total / 10
	// spend has the first caches read so often, and checks the percentage that each gets.
	spend := func(reads, least []uint64) {
		t.Helper()
		for range 60 {
			for i, n := range reads {
				cache := shares[i].cache.(*fullCache)
				shares[i].reads.Add(n)
				shares[i].filled.Add(min(n<<10, cache.wants-cache.WeightedSize()) + min(n, 1))
			}
			b.rebalance()
			var sum uint64
			for _, s := range shares {
				sum += s.cache.(*fullCache).limit
			}
			if sum > total {
				t.Fatalf("the limits add up to %d of %d", sum, total)
			}
		}
		for i, percent := range least {
			if got := shares[i].cache.WeightedSize() * 100 / (total - 100); got < percent {
				t.Errorf("with reads %v, cache %d has %d%%, want %d%%", reads, i, got, percent)
			}
		}
	}
	spend([]uint64{9000}, []uint64{90})
	spend([]uint64{3000, 9000}, []uint64{21, 66})
	spend([]uint64{0, 3000, 90000}, []uint64{0, 75, 10})
}
