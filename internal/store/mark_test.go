package store_test

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// Whatever else happens to a key, its lag counts from no later than the time of the first commit since its load.
func TestOnlyTheFirstCommitSetsTheStartOfALag(t *testing.T) {
	s, random := newShelf(t), rand.New(rand.NewPCG(1, 2))
	for round := range 100 {
		id := strconv.Itoa(round)
		lease, storedAt := s.win(id), random.IntN(3)
		var first, version envelope.Time
		now, copyChanges := lease.Now, 0
		for step := range 8 {
			if step == storedAt {
				s.publish("ann", id, lease, "\x01")
			}
			mark := store.Refresh()
			switch random.IntN(4) {
			case 0:
				copyChanges++
				must(t, s.entries.SetCopies(t.Context(), store.Traffic, map[string]uint8{id: uint8(step + 1)}))
				continue
			case 1, 2:
				mark = store.Commit(now + 1)
				if first == 0 && step >= storedAt && now+1 > s.Header("sku:"+id).Version {
					first = now + 1
				} else if first == 0 {
					first = lease.Now
				}
			}
			marked, err := s.entries.Mark(t.Context(), mark, []string{id}, nil)
			must(t, err)
			if now = marked[0].At; step < storedAt {
				continue
			}
			h, _, err := envelope.Open(s.Raw("sku:" + id))
			must(t, err)
			if h.LagFrom < first || h.LagFrom > first+envelope.Time(copyChanges) || (first == 0 && h.LagFrom != 0) || !h.Marked || h.Version < version {
				t.Fatalf("round %d, step %d: the lag should count from %d, and the header is %+v", round, step, first, h)
			}
			testbed.Equal(t, "the start of the load", h.Begun, lease.Now)
			version = h.Version
		}
	}
}
