package overload_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestAnAbandonedBulkReadDelaysNobody(t *testing.T) {
	bothWays(t, func(t *testing.T, s *shop) {
		s.def.Batch, s.def.MaxConcurrent = 8, 4
		hanging, release := s.hang(1000)
		r := s.serve()
		ctx, cancel := context.WithCancel(t.Context())
		bulk := testbed.Start(func() (map[int64]int64, error) { return r.GetMany(ctx, span(1, 1000)) })
		eventually(t, "the bulk read to take all the places that it may", func() bool { return hanging.Load() == 3 })
		cancel()
		if _, err := bulk(); !errors.Is(err, context.Canceled) {
			t.Fatalf("the cancelled read gave %v", err)
		}
		wantPrice(t, r, 1001, 100)
		if s.remote {
			return // its requests take a moment to lapse, which internal/load tests
		}
		release()
		_, err := r.GetMany(patient(t), span(1002, 1100)) // it queues behind what is left of the first
		must(t, err)
		testbed.Equal(t, "loads of an abandoned id", s.Loads(500), 0)
	})
}

func TestAScheduleLeavesRoomForReaders(t *testing.T) {
	s := newShop(t, true)
	s.def.Schedule, s.def.Batch, s.def.MaxConcurrent = "@every 1h", 8, 4
	hanging, _ := s.hang(1000)
	r := s.serve()
	eventually(t, "the schedule to take all the places that it may", func() bool { return hanging.Load() == 3 })
	for _, id := range span(1001, 1005) {
		wantPrice(t, r, id, 100)
	}
}

// readHanging reads ids in the background, and sets ended when that is over.
func readHanging(t *testing.T, r *priceReader, ended *atomic.Bool, ids ...int64) {
	go func() {
		_, _ = r.GetMany(t.Context(), ids)
		ended.Store(true)
	}()
}

func TestAHangingIDIsSplitFromItsBatch(t *testing.T) {
	bothWays(t, func(t *testing.T, s *shop) {
		s.def.Timeout = 20 * time.Second
		hanging, _ := s.hang(1)
		r, timedOut := s.serve(), new(atomic.Bool)
		wantPrice(t, r, 101, 100) // The first batch has one id.
		readHanging(t, r, timedOut, span(1, 8)...)
		eventually(t, "the batch to hang", func() bool { return hanging.Load() == 1 })
		for _, id := range span(2, 8) {
			wantPrice(t, r, id, 100)
		}
		testbed.Equal(t, "the batch that hung", s.Batches()[1], 8)
		testbed.Equal(t, "the others waited for the timeout", timedOut.Load(), false)
	})
}

func TestIDsThatHaveHungLeaveRoomForReaders(t *testing.T) {
	s := newShop(t, false)
	s.def.MaxConcurrent = 4
	s.Fail(context.DeadlineExceeded)
	r := s.serve()
	for _, id := range span(1, 4) {
		wantError(t, r, id, reader.ErrUnavailable, "timed out")
	}
	hanging, _ := s.hang(4)
	for _, id := range span(1, 4) {
		readHanging(t, r, new(atomic.Bool), id)
	}
	eventually(t, "the slow ids to take half of the places", func() bool { return hanging.Load() == 2 })
	wantPrice(t, r, 100, 100)
	testbed.Equal(t, "the slow queries", hanging.Load(), 2)
}

func TestBatchesAreBoundedInBytes(t *testing.T) {
	s, value := newShop(t, false), make([]byte, 3<<20)
	probe := testbed.NewProbe(t, func(_ context.Context, ids []int64) (map[int64][]byte, error) {
		values := map[int64][]byte{}
		for _, id := range ids {
			values[id] = value
		}
		return values, nil
	})
	r := testbed.For(s.Client(reader.Config{}), dataset.Def[int64, []byte]{Name: "blob", Load: probe.Load, Timeout: time.Minute})
	for _, ids := range [][]int64{{1}, span(2, 5)} {
		_, err := r.GetMany(t.Context(), ids)
		must(t, err)
	}
	testbed.Equal(t, "the most values of 3 MB in a batch", slices.Max(probe.Batches()), 2)
}

func TestGetManyWorksThroughItsKeysAndRefusesTooMany(t *testing.T) {
	s := newShop(t, false)
	r := s.serve()
	if _, err := r.GetMany(t.Context(), span(1, 200_001)); !errors.Is(err, reader.ErrBadKey) || s.Calls() > 0 {
		t.Fatalf("got %v after %d queries", err, s.Calls())
	}
	found, err := r.GetMany(t.Context(), span(-8100, 2000)) // more than it has under way at once
	must(t, err)
	testbed.Equal(t, "the rows found", len(found), 2000)
}

func TestAReaderWithOnlyANameWaitsForTheRefreshersTimeout(t *testing.T) {
	s := newShop(t, true)
	s.def.Timeout = 50 * time.Millisecond
	stop := s.Worker(s.def).Stop
	s.def = priceDef{Name: "sku"}
	r := s.reader()
	stop()
	must(t, s.RDB.Set(t.Context(), s.Prefix+"rebuild:{"+s.Prefix+"sku:1}", "ew-somebody", 0).Err())
	wantError(t, r, 1, reader.ErrUnavailable, "timeout of 50ms")
}

func TestCloseGivesBackTheLeaseAndPlaceOfACancelledRead(t *testing.T) {
	t.Parallel()
	for name, hold := range map[string]func(*shop, *testbed.Tap) *testbed.Hold{
		"asking for the lease": func(_ *shop, tap *testbed.Tap) *testbed.Hold { return tap.HoldRequest("rebuild:{") },
		"winning the lease":    func(_ *shop, tap *testbed.Tap) *testbed.Hold { return tap.HoldReply("rebuild:{") },
		"in the query":         func(s *shop, _ *testbed.Tap) *testbed.Hold { return s.Hold() },
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, false)
			tap := s.Tap()
			client := s.ClientOn(tap.UniversalClient, reader.Config{})
			r, held := testbed.For(client, s.def), hold(s, tap)
			ctx, cancel := context.WithCancel(t.Context())
			cancelled := testbed.Start(func() (int64, error) { return r.Get(ctx, 1) })
			held.Wait()
			cancel()
			_, _ = cancelled()
			// This read ends when Close has stopped the client's work.
			go func() {
				_, _ = r.Get(t.Context(), 1)
				held.Release()
			}()
			must(t, client.Close())
			testbed.Equal(t, "what is left", append(s.Keys("rebuild:*"), s.Keys("everwarm:guard")...), nil)
		})
	}
}

func TestALostRequestIsMadeAgain(t *testing.T) {
	s := newShop(t, true)
	s.serve()
	r, tap := s.tapped()
	var sent atomic.Int32
	tap.Around(func(trip testbed.Trip, send func() error) error {
		for _, cmd := range trip {
			if i := slices.Index(cmd.Args(), any(s.Prefix+"everwarm:{sku}:requests")); i >= 0 && sent.Add(1) == 1 {
				cmd.Args()[i] = "nowhere"
			}
		}
		return send()
	})
	wantPrice(t, r, 1, 100)
	if sent.Load() < 2 || s.Loads(1) != 1 {
		t.Errorf("%d requests led to %d loads", sent.Load(), s.Loads(1))
	}
}

// A bulk read's ids wait behind each other, so the reader must say which of its requests are bulk.
func TestManySmallReadsThroughAWorkerOvertakeABulkRead(t *testing.T) {
	s := newShop(t, true)
	s.def.Batch, s.def.MaxConcurrent = 2, 4
	hanging, _ := s.hang(1000)
	r := s.serve()
	readHanging(t, r, new(atomic.Bool), span(1, 1000)...)
	eventually(t, "the bulk read to take all the places that it may", func() bool { return hanging.Load() == 3 })
	var callers sync.WaitGroup
	for first := int64(1001); first < 1033; first += 8 {
		callers.Go(func() {
			if _, err := r.GetMany(patient(t), span(first, first+7)); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
}
