package freshness_test

import (
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/reader"
)

// readOnce returns a reader that has waited for the loads of ids, and has then read the first of them once more.
func (s *shop) readOnce(ids []int64) *skuReader {
	s.t.Helper()
	s.start()
	s.spendBudget()
	r := s.remote()
	s.preload(r, ids)
	s.read(r, ids[0])
	return r
}

// awaitReload returns once a Redis key holds a later load than the one with this header.
func (s *shop) awaitReload(key string, old envelope.Header) {
	s.t.Helper()
	s.until("a reload with no further read", func() bool { return s.Header(key).Loaded > old.Loaded })
}

func TestAReadBeforeACommitCausesOneReload(t *testing.T) {
	onEach(t, 2, func(t *testing.T, s *shop) {
		s.def.MaxLag = 500 * time.Millisecond
		s.readOnce(span(1, 2))
		first := s.Header("sku:1")
		s.table.Exec("update TABLE set price = 50")
		s.awaitReload("sku:1", first)

		s.table.Exec("update TABLE set price = 25")
		s.awaitLate(1)
		s.awaitLate(2)
		testbed.Equal(t, "the loads of the key that was read, and of the other", []int{s.table.Loads(1), s.table.Loads(2)}, []int{2, 1})
	})
}

func TestAKeyThatChangesDuringItsReloadNeedsAnotherRead(t *testing.T) {
	s := newShop(t, sandbox.Single, 1)
	s.readOnce(span(1, 1))
	first, hold := s.Header("sku:1"), s.table.Hold()
	s.table.Set(1, 50)
	hold.Wait()
	s.table.Set(1, 25)
	s.awaitFeed()
	hold.Release()
	s.awaitReload("sku:1", first)
	s.awaitLate(1)
	testbed.Equal(t, "the loads", s.table.Loads(1), 2)
}

func TestTheNewValueOfAKeyThatIsReadComesToTheLocalCache(t *testing.T) {
	s := newShop(t, sandbox.Single, 1)
	r := s.readOnce(span(1, 1))
	price := int64(100)
	// On a busy machine the old value may be late by the time of its reload, and is then not replaced.
	s.until("a new value that no read has fetched", func() bool {
		s.until("a fresh local value", func() bool { e := s.read(r, 1); return e.Source == reader.FromLocal && !e.Stale })
		price++
		old := s.Header("sku:1")
		s.table.Set(1, price)
		s.awaitReload("sku:1", old)
		s.awaitFeed() // Its round trips give the fetch time.
		e := s.read(r, 1)
		return e.Value.Price == price && e.Source == reader.FromLocal
	})
}
