package overload_test

import (
	"errors"
	"testing"

	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestRefreshAllServesOldValuesAndRebuildsThoseThatAreRead(t *testing.T) {
	bothWays(t, func(t *testing.T, s *shop) {
		r := s.serve()
		other := s.reader()
		for _, id := range span(1, 4) {
			awaitLocal(t, r, id)
			awaitLocal(t, other, id)
			s.Set(id, 50)
		}
		s.Delete(3)
		hold := s.Hold()
		must(t, r.RefreshAll(t.Context()))
		testbed.Equal(t, "stale in the caller's process", wantPrice(t, r, 1, 100).Stale, true)
		testbed.Equal(t, "stale in a new process", wantPrice(t, s.reader(), 1, 100).Stale, true)
		eventually(t, "another process to hear", func() bool { return wantPrice(t, other, 2, 100).Stale })
		hold.Release()

		awaitNewPrice(t, r, 1)
		awaitNewPrice(t, other, 2)
		eventually(t, "the deleted row to go", func() bool { _, err := r.Get(t.Context(), 3); return errors.Is(err, reader.ErrNotFound) })
		testbed.Equal(t, "loads of a key that was read", s.Loads(1), 2)
		testbed.Equal(t, "loads of a key that was not", s.Loads(4), 1)
	})
}

func TestRefreshAllVoidsAbsences(t *testing.T) {
	bothWays(t, func(t *testing.T, s *shop) {
		r := s.serve()
		for _, id := range span(-2, -1) { // the second mark must wait for its turn
			wantError(t, r, id, reader.ErrNotFound)
			s.Set(id, 50)
			wantError(t, r, id, reader.ErrNotFound)
			must(t, r.RefreshAll(t.Context()))
			wantPrice(t, r, id, 50)
		}
	})
}

func TestRefreshAllBringsBackNothingThatWasInvalidated(t *testing.T) {
	s := newShop(t, false)
	r := s.serve()
	awaitLocal(t, r, 1)
	s.Set(1, 50)
	must(t, errors.Join(r.InvalidateAll(t.Context()), r.RefreshAll(t.Context())))
	wantPrice(t, r, 1, 50)
}

func TestALoadThatOverlapsRefreshAllIsStaleAndRunsAgainOnlyWhenRead(t *testing.T) {
	bothWays(t, func(t *testing.T, s *shop) {
		r, hold := s.serve(), s.Hold()
		first := testbed.Start(func() (int64, error) { return r.Get(patient(t), 1) })
		hold.Wait()
		s.Set(1, 50)
		must(t, r.RefreshAll(t.Context()))
		hold.Release()
		if price, err := first(); price != 100 {
			t.Fatalf("the read that waited got %d, %v", price, err)
		}
		// A rebuild that had been queued would be ahead of this one.
		wantPrice(t, r, 2, 100)
		s.Set(2, 50)
		must(t, r.RefreshAll(t.Context()))
		awaitNewPrice(t, r, 2)
		testbed.Equal(t, "loads before a read", s.Loads(1), 1)

		testbed.Equal(t, "it is stale", wantPrice(t, r, 1, 100).Stale, true)
		awaitNewPrice(t, r, 1)
	})
}

func TestAnAbsenceThatOverlapsRefreshAllHidesNoRow(t *testing.T) {
	bothWays(t, func(t *testing.T, s *shop) {
		r, hold := s.serve(), s.Hold()
		first := testbed.Start(func() (int64, error) { return r.Get(patient(t), -1) })
		hold.Wait()
		s.Set(-1, 50)
		must(t, r.RefreshAll(t.Context()))
		second := testbed.Start(func() (int64, error) { return r.Get(patient(t), -1) })
		hold.Release()
		_, _ = first() // it may see the row or not
		if price, err := second(); price != 50 {
			t.Errorf("a read that began after RefreshAll got %d, %v", price, err)
		}
	})
}
