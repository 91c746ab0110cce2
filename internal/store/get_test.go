package store_test

import (
	"errors"
	"strings"
	"testing"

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

// widest reads ids that are all there, and returns the most that one command asked for.
func (s shelf) widest(ids []string) (most int) {
	s.t.Helper()
	before := len(s.tap.Trips("sku:"))
	found, err := s.get(ids...)
	must(s.t, err)
	testbed.Equal(s.t, "the values found", found, len(ids))
	for _, trip := range s.tap.Trips("sku:")[before:] {
		most = max(most, len(trip[0].Args())-1)
	}
	return most
}

func TestLargeValuesAreReadAFewAtATimeWhateverMissesCameFirst(t *testing.T) {
	s := newShelf(t)
	large, small := s.fill(1, 12, 200<<10), s.fill(100, 199, 10)
	testbed.Equal(t, "in a new process", s.widest(large), 2)
	s = shelfOn(t, s.Fleet)
	for _, when := range []string{"after misses alone", "after large values and misses"} {
		_, err := s.get(testbed.IDs(1000, 1100)...)
		must(t, err)
		testbed.Equal(t, when, s.widest(large), 2)
	}
	s.widest(small)
	if most := s.widest(small); most < len(small)/4 { // A batch may leave while the call is still adding keys.
		t.Errorf("small values are read %d at a time", most)
	}
}

func TestLargeValuesThatComeAsASurpriseAreReadAgainOneByOne(t *testing.T) {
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
