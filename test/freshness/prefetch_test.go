package freshness_test

import (
	"errors"
	"sync/atomic"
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
		s.readOnce(span(1, 2))
		first := s.Header("sku:1")
		s.table.Exec("update TABLE set price = 50")
		s.awaitReload("sku:1", first)
		s.awaitFeed() // Its round trips give the reader time to fetch the new value.

		s.table.Exec("update TABLE set price = 25")
		s.awaitLate(1)
		s.awaitLate(2)
		testbed.Equal(t, "the loads of the key that was read, and of the other", []int{s.table.Loads(1), s.table.Loads(2)}, []int{2, 1})
	})
}

func TestAKeyThatChangesDuringItsReloadNeedsAnotherRead(t *testing.T) {
	s := newShop(t, sandbox.Single, 2)
	r := s.readOnce(span(1, 2))
	s.read(r, 2)
	first, second, hold := s.Header("sku:1"), s.Header("sku:2"), s.table.Hold()
	s.table.Exec("update TABLE set price = 50")
	s.until("both reloads", func() bool { return s.table.Loads(1) == 2 && s.table.Loads(2) == 2 })
	hold.Wait()
	s.table.Exec("update TABLE set price = 25")
	s.awaitFeed()
	hold.Release()
	s.awaitReload("sku:1", first)
	s.awaitReload("sku:2", second)
	s.awaitFeed()

	second = s.Header("sku:2")
	s.read(r, 2)
	s.awaitReload("sku:2", second)
	s.awaitLate(1)
	testbed.Equal(t, "the loads of the key that was not read again", s.table.Loads(1), 2)
}

func TestTheNewValueOfAKeyThatIsReadComesToTheLocalCache(t *testing.T) {
	s := newShop(t, sandbox.Single, 1)
	r := s.readOnce(span(1, 1))
	price := int64(100)
	// On a busy machine the read may come before the fetch has ended.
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

func TestAFetchThatFailsLeavesTheNewValueToTheNextRead(t *testing.T) {
	s := newShop(t, sandbox.Single, 1)
	s.def.MaxLag = time.Hour
	s.start()
	s.spendBudget()
	tap := s.Tap()
	r := testbed.For(s.ClientOn(tap.UniversalClient, reader.Config{}), testbed.Remote(s.def))
	s.read(r, 1)
	s.read(r, 1)
	var failed atomic.Bool
	tap.Around(func(trip testbed.Trip, send func() error) error {
		if name := trip[0].Name(); (name != "getrange" && name != "mget") || !trip.Has("sku:1") || failed.Swap(true) {
			return send()
		}
		err := errors.New("the connection is broken")
		for _, command := range trip {
			command.SetErr(err)
		}
		return err
	})
	s.table.Set(1, 50)
	s.awaitFeed()
	must(t, s.remote().RefreshAndWait(t.Context(), 1))
	s.until("the fetch", failed.Load)
	var e reader.Entry[testbed.SKU]
	s.until("the new value", func() bool { e = s.read(r, 1); return e.Value.Price == 50 })
	testbed.Equal(t, "its source", e.Source, reader.FromRedis)
}

func TestAKeysOwnMarkDoesNotUndoTheReloadThatAReadAskedFor(t *testing.T) {
	s := newShop(t, sandbox.Single, 1)
	s.start()
	s.spendBudget()
	r := testbed.For(s.Client(reader.Config{DisableLocal: true}), testbed.Remote(s.def))
	s.read(r, 1)
	first := s.Header("sku:1")
	s.table.Exec("alter table TABLE alter price type bigint using 50")
	s.awaitFeed()
	s.catchUp(r)
	s.read(r, 1)
	s.table.Set(1, 25)
	s.awaitReload("sku:1", first)
}
