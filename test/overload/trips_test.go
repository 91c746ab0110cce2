package overload_test

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

// usualTrips returns the lower quartile of the round trips that calls take. It leaves out
// heartbeats and polls, by counting only those that hold a step of a read or a load.
func (s *shop) usualTrips(tap *testbed.Tap, call func(id int64)) int {
	steps := []string{s.Prefix + "sku:", "everwarm:guard", "everwarm:filter", "hmget", "publish"}
	var counts []int
	for _, id := range span(1, 41) {
		before := len(tap.Trips(""))
		call(id)
		trips := slices.DeleteFunc(tap.Trips("")[before:], func(trip testbed.Trip) bool { return !slices.ContainsFunc(steps, trip.Has) })
		counts = append(counts, len(trips))
	}
	slices.Sort(counts)
	return counts[len(counts)/4] // A read that is slow asks again.
}

func TestRoundTripsOfAReaderWithALoader(t *testing.T) {
	s := newShop(t, false)
	r, tap := s.tapped()
	read := func(id int64) { wantPrice(t, r, id, 100) }
	testbed.Equal(t, "a cold read, and the store that it does not wait for", s.usualTrips(tap, read), 2)
	testbed.Equal(t, "a local hit", s.usualTrips(tap, read), 0)

	r, tap = s.tapped()
	testbed.Equal(t, "a hit in Redis", s.usualTrips(tap, read), 1)

	for _, id := range span(1, 20) {
		must(t, r.Invalidate(t.Context(), -id))
	}
	testbed.Equal(t, "the round trips of 20 calls of Invalidate", len(tap.Trips("sku:-")), 20)
}

func TestRoundTripsOfAColdReadThroughAWorker(t *testing.T) {
	s := newShop(t, true)
	workers := s.Tap()
	s.WorkerOn(workers.UniversalClient, worker.Config{}, s.def)
	s.def = testbed.Remote(s.def)
	r, tap := s.tapped()
	testbed.Equal(t, "the reader's", s.usualTrips(tap, func(id int64) { wantPrice(t, r, id, 100) }), 1)
	testbed.Equal(t, "the worker's", s.usualTrips(workers, func(id int64) { wantPrice(t, r, 100+id, 100) }), 2)
}

func TestConcurrentCallersShareRoundTrips(t *testing.T) {
	s := newShop(t, false)
	r, tap := s.tapped()
	wantPrice(t, r, 1000, 100)
	const callers = 400
	for name, call := range map[string]func(id int64) error{
		"cold reads":    func(id int64) error { _, err := r.Get(t.Context(), id); return err },
		"invalidations": func(id int64) error { return r.Invalidate(t.Context(), id) },
	} {
		// The first round trip lasts until all have started, as it would on a real network.
		var started, calling sync.WaitGroup
		started.Add(callers)
		tap.Around(func(_ testbed.Trip, send func() error) error {
			started.Wait()
			return send()
		})
		before := len(tap.Trips("sku:"))
		for _, id := range span(1, callers) {
			calling.Go(func() {
				started.Done()
				if err := call(id); err != nil {
					t.Error(err)
				}
			})
		}
		calling.Wait()
		if trips := len(tap.Trips("sku:")) - before; trips == 0 || trips > callers/2 {
			t.Errorf("%d %s took %d round trips", callers, name, trips)
		}
	}
}

func TestAReloadWithTheSameBytesCostsOtherProcessesNoFetch(t *testing.T) {
	s := newShop(t, false)
	writer := s.serve()
	r, tap := s.tapped()
	wantPrice(t, writer, 1, 100)
	wantPrice(t, writer, 2, 100)
	awaitLocal(t, r, 1)
	awaitLocal(t, r, 2)

	// Without Redis, only the announcement can make an entry fresh again.
	tap.Break()
	s.Set(2, 50)
	must(t, writer.RefreshAndWait(t.Context(), 1))
	must(t, writer.RefreshAndWait(t.Context(), 2))
	eventually(t, "the changed value to be superseded", func() bool { return wantPrice(t, r, 2, 100).Stale })
	if e := wantPrice(t, r, 1, 100); e.Stale || e.Source != reader.FromLocal {
		t.Errorf("after a reload with the same bytes, got %+v", e)
	}
}

func TestAnOpenBreakerFailsManyIDsInFewRoundTrips(t *testing.T) {
	s := newShop(t, false)
	r, tap := s.tapped()
	s.Fail(reader.ErrUnavailable) // So no answer ever lets the batches grow.
	for id := range int64(5) {
		wantError(t, r, id, reader.ErrUnavailable)
	}
	before := len(tap.Trips("rebuild:{"))
	if found, err := r.GetMany(patient(t), span(1, 2000)); len(found) > 0 || !errors.Is(err, guard.ErrBreakerOpen) {
		t.Fatalf("found %d ids: %.200v", len(found), err)
	}
	if trips := len(tap.Trips("rebuild:{")) - before; trips > 100 {
		t.Errorf("2,000 ids took %d round trips", trips)
	}
	testbed.Equal(t, "the largest query", slices.Max(s.Batches()), 1)
}
