package store_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// get returns how many of the ids are there.
func (s shelf) get(ids ...string) (found int, err error) {
	reads := make([]store.Read, len(ids))
	for i, id := range ids {
		reads[i].ID = id
	}
	s.entries.Get(s.t.Context(), reads)
	for _, r := range reads {
		if err = errors.Join(err, r.Err); r.Raw != "" {
			found++
		}
	}
	return found, err
}

// fill puts values of a size at the ids from first to last, and returns the ids.
func (s shelf) fill(first, last int64, size int) []string {
	ids := testbed.IDs(first, last)
	for _, id := range ids {
		must(s.t, s.RDB.Set(s.t.Context(), s.Prefix+"sku:"+id, strings.Repeat("x", size), 0).Err())
	}
	return ids
}

// widest reads ids that are all there, and returns the most bytes that Redis gave in one round trip.
func (s shelf) widest(ids []string) (most int) {
	s.t.Helper()
	before := len(s.tap.Trips("sku:"))
	found, err := s.get(ids...)
	must(s.t, err)
	testbed.Equal(s.t, "the values found", found, len(ids))
	for _, trip := range s.tap.Trips("sku:")[before:] {
		bytes := 0
		for _, cmd := range trip {
			switch cmd := cmd.(type) {
			case *redis.StringCmd:
				bytes += len(cmd.Val())
			case *redis.RawWriteToCmd:
				bytes += int(cmd.Val())
			}
		}
		most = max(most, bytes)
	}
	return most
}

// justEnded is a context that has ended just after the reply for which its read was waiting.
type justEnded struct{ context.Context }

func (justEnded) Err() error { return context.DeadlineExceeded }

func TestACallerThatHasGivenUpGetsNoOldCopy(t *testing.T) {
	s := newShelf(t)
	now := s.win("1").Now
	seal := func(version envelope.Time) string {
		h := envelope.Header{Version: version, Begun: now, Loaded: now, Used: now, Generation: 1, TTL: time.Minute, Copies: 1}
		sealed, err := h.Seal([]byte(codec.Nil))
		must(t, err)
		return sealed
	}
	old := seal(now - 1)
	must(t, s.RDB.MSet(t.Context(), s.Prefix+"sku:1", seal(now), s.Prefix+"sku:1:1", old).Err())
	sandboxtest.Eventually(t, "reads to go to the copy", func() bool {
		_, err := s.get("1")
		key, _ := s.entries.Router.Pick("1", s.conn.Clock.Now)
		return err == nil && key != ""
	})
	reads := []store.Read{{ID: "1"}}
	s.entries.Get(justEnded{t.Context()}, reads)
	if reads[0].Raw == old {
		t.Error("the read got the old copy")
	}
}

func TestNoReplyIsHugeWhateverTheValuesBeforeIt(t *testing.T) {
	s := newShelf(t)
	large, small := s.fill(1, 40, 1<<20), s.fill(100, 199, 10)
	check := func(when string, limit int) {
		t.Helper()
		if most := s.widest(large); most > limit {
			t.Errorf("%s, one reply took %d bytes", when, most)
		}
	}
	check("in a new process", 2*redisconn.MaxBytes)
	s = shelfOn(t, s.Fleet)
	s.widest(small)
	check("after small values", 5*redisconn.MaxBytes) // It reads that much in vain, and keeps none of it.
	for range 20 {
		s.widest(small)
	}
	check("after large values and then small ones", 2*redisconn.MaxBytes)
}

func TestValuesOfAnySizeArriveWhole(t *testing.T) {
	s := newShelf(t)
	random := rand.New(rand.NewPCG(1, 2))
	values := map[string]string{}
	for _, id := range testbed.IDs(1, 40) {
		values[id] = strings.Repeat(id+"\r\n$", random.IntN(1<<random.IntN(16)))
		must(t, s.RDB.Set(t.Context(), s.Prefix+"sku:"+id, values[id], 0).Err())
	}
	for range 30 {
		reads := make([]store.Read, 1+random.IntN(20))
		for i := range reads {
			reads[i].ID = strconv.Itoa(random.IntN(45))
		}
		s.entries.Get(t.Context(), reads)
		for _, r := range reads {
			if r.Raw != values[r.ID] || r.Err != nil {
				t.Fatalf("%s gave %d of %d bytes: %v", r.ID, len(r.Raw), len(values[r.ID]), r.Err)
			}
		}
	}
}

func TestReadsStopAtTheLimitOfTheirAccount(t *testing.T) {
	s := newShelf(t)
	ids, account := s.fill(1, 40, 200<<10), &memory.Account{Pool: memory.NewPool(1 << 30), Limit: 6 << 20}
	reads := make([]store.Read, len(ids))
	for i, id := range ids {
		reads[i].ID = id
	}
	s.entries.Get(memory.WithAccount(t.Context(), account), reads)
	held := 0
	for _, r := range reads {
		held += len(r.Raw)
		if (r.Raw == "") != errors.Is(r.Err, memory.ErrPastLimit) {
			t.Errorf("%s gave %d bytes: %v", r.ID, len(r.Raw), r.Err)
		}
	}
	if held == 0 || held != account.Held() {
		t.Errorf("the reads hold %d bytes, and their account %d", held, account.Held())
	}
}

func TestASmallValueIsReadWhileLargeOnesHaveAllTheRoom(t *testing.T) {
	s := newShelf(t)
	large, small := s.fill(1, 1, 1<<20), s.fill(100, 199, 10)
	s.widest(large)
	gate := s.conn.Memory.Replies
	must(t, gate.Enter(t.Context(), 1<<30))
	waiting := testbed.Start(func() (int, error) { return s.get(large...) })
	s.widest(small)
	gate.Leave(1 << 30)
	if found, err := waiting(); found != 1 {
		t.Errorf("the large value was not found: %v", err)
	}
}

func TestLargeValuesThatComeAsASurpriseAreReadAgain(t *testing.T) {
	s := newShelf(t)
	large, small := s.fill(1, 12, 200<<10), s.fill(100, 100, 10)
	s.widest(small)
	slow := s.tap.HoldReply("sku:12") // for good
	read := testbed.Start(func() (int, error) { return s.get(large...) })
	slow.Wait()
	for _, get := range []func() (int, error){func() (int, error) { return s.get(small...) }, read} {
		if found, err := get(); found == 0 || err != nil {
			t.Fatalf("found %d: %v", found, err)
		}
	}
}

func TestARecheckFailsForAsLongAsReadsDo(t *testing.T) {
	s := newShelf(t)
	s.publish("ann", "1", s.win("1"), strings.Repeat("\x01", 600))
	s.tap.Around(func(trip testbed.Trip, send func() error) error {
		if trip[0].Name() != "mget" {
			return send()
		}
		trip[0].SetErr(errors.New("the connection is broken"))
		return trip[0].Err()
	})
	s.entries.Get(t.Context(), []store.Read{{ID: "1"}})
	if _, err := s.entries.Recheck(t.Context(), []string{"1"}); !errors.Is(err, redisconn.ErrRedis) {
		t.Errorf("while reads fail, a recheck gave %v", err)
	}
	s.tap.Mend()
	sandboxtest.Eventually(t, "a recheck", func() bool {
		heads, err := s.entries.Recheck(t.Context(), []string{"1"})
		return err == nil && heads[0] == s.Raw("sku:1")[:envelope.HeaderSize]
	})
}
