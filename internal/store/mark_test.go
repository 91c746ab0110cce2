package store_test

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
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

func TestTheCopiesOfAnAbsentIDExpire(t *testing.T) {
	s := newShelf(t)
	now := s.win("1").Now
	h := envelope.Header{Version: now, Begun: now, Loaded: now, Used: now, Generation: 1, TTL: time.Minute, Absent: true, Copies: 1}
	sealed, err := h.Seal([]byte(codec.Nil))
	must(t, err)
	_, err = s.entries.Publish(t.Context(), store.Loaded{Token: "ann", IDs: []string{"1"}, Sealed: []string{sealed}, NullTTL: time.Minute})
	must(t, err)
	sandboxtest.Eventually(t, "a copy that expires", func() bool { return s.RDB.PTTL(t.Context(), s.Prefix+"sku:1:1").Val() > 0 })
}

func TestAFullRedisGetsNoNotes(t *testing.T) {
	t.Parallel()
	s := shelfOn(t, testbed.New(t, sandboxtest.Redis(t, sandbox.RedisOptions{})))
	ask := func(id string) error {
		_, err := s.entries.FirstToAsk(t.Context(), store.Needed, []string{id}, []envelope.Time{1})
		return err
	}
	must(t, s.RDB.SetRange(t.Context(), "ballast", 50<<20, "x").Err())
	used := redisconn.Info(s.RDB.Info(t.Context(), "memory").Val()).Number("used_memory")
	must(t, s.RDB.ConfigSet(t.Context(), "maxmemory", strconv.FormatInt(used*100/99, 10)).Err())
	sandboxtest.Eventually(t, "a survey to find Redis full", func() bool { return errors.Is(ask("1"), store.ErrNoRoom) })
	must(t, s.RDB.ConfigSet(t.Context(), "maxmemory", "0").Err())
	sandboxtest.Eventually(t, "a survey to find room again", func() bool { return ask("1") == nil })
}
