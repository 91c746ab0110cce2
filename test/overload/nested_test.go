package overload_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

// needing returns a loader whose value for an id is one more than the cached
// value of the id that it needs, or else 1.
func needing(cache *atomic.Pointer[priceReader], needs map[int64]int64) func(context.Context, []int64) (map[int64]int64, error) {
	return func(ctx context.Context, ids []int64) (map[int64]int64, error) {
		values := map[int64]int64{}
		for _, id := range ids {
			if needed, ok := needs[id]; ok {
				value, err := cache.Load().Get(ctx, needed)
				if err != nil {
					return nil, err
				}
				values[id] = value
			}
			values[id]++
		}
		return values, nil
	}
}

// nestedWays runs a test on a dataset whose loader reads the cache, in a fleet that has room for one query.
func nestedWays(t *testing.T, needs map[int64]int64, test func(*testing.T, *priceReader), ways ...string) {
	t.Parallel()
	for _, way := range append(ways, "loader", "without Redis") {
		t.Run(way, func(t *testing.T) {
			s, cache, guard := newShop(t, way == "worker"), new(atomic.Pointer[priceReader]), dataset.Guard{MaxConcurrent: 1}
			s.def.Load, s.def.Timeout = needing(cache, needs), 20*time.Second
			if s.remote {
				s.WorkerOn(s.Tap().UniversalClient, worker.Config{Guard: guard}, s.def)
				s.def = testbed.Remote(s.def)
			}
			tap := s.Tap()
			cache.Store(testbed.For(s.ClientOn(tap.UniversalClient, reader.Config{Guard: guard}), s.def))
			if way == "without Redis" {
				tap.Break()
			}
			wantPrice(t, cache.Load(), 100, 1) // The first batch has one id.
			test(t, cache.Load())
		})
	}
}

func TestALoaderMayReadAKeyOfItsOwnBatch(t *testing.T) {
	nestedWays(t, map[int64]int64{2: 1, 3: 2}, func(t *testing.T, r *priceReader) {
		values, err := r.GetMany(patient(t), span(1, 3))
		must(t, err)
		testbed.Equal(t, "the values", values, map[int64]int64{1: 1, 2: 2, 3: 3})
	}, "worker")
}

func TestNestedReadsOfManyCallersAllLoad(t *testing.T) {
	nestedWays(t, map[int64]int64{2: 1, 3: 1, 4: 2, 5: 2, 6: 3, 7: 3}, func(t *testing.T, r *priceReader) {
		var reading sync.WaitGroup
		for id, want := range map[int64]int64{1: 1, 2: 2, 3: 2, 4: 3, 5: 3, 6: 3, 7: 3} {
			reading.Go(func() {
				if got, err := r.Get(patient(t), id); got != want {
					t.Errorf("%d is %d, %v; want %d", id, got, err, want)
				}
			})
		}
		reading.Wait()
	}, "worker")
}

func TestACycleFailsAndIsNamed(t *testing.T) {
	nestedWays(t, map[int64]int64{1: 1, 2: 3, 3: 2, 4: 5, 5: 4}, func(t *testing.T, r *priceReader) {
		wantError(t, r, 1, reader.ErrUnavailable, "cycle", "sku:1 needs")
		wantError(t, r, 2, reader.ErrUnavailable, "cycle", "sku:2 needs", "sku:3 needs")

		ctx := patient(t)
		values, err := r.GetMany(ctx, span(4, 6))
		if err == nil || ctx.Err() != nil {
			t.Fatalf("a batch with a cycle in it gave %v", err)
		}
		testbed.Equal(t, "the values beside the cycle", values, map[int64]int64{6: 1})
	})
}

// Each end of the cycle is taken by a caller of its own before either reads the other.
func TestACycleThatTwoCallersEnterAtOnceFails(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"one process", "two processes", "worker"} {
		t.Run(way, func(t *testing.T) {
			s, entered := newShop(t, way == "worker"), new(atomic.Int32)
			want := "cycle"
			if way != "one process" { // Nobody sees the whole cycle.
				s.def.Timeout, want = 3*time.Second, "time"
			}
			bothIn, open := context.WithCancel(t.Context())
			defer open()
			process := func() *priceReader {
				cache := new(atomic.Pointer[priceReader])
				load := needing(cache, map[int64]int64{1: 2, 2: 1})
				s.def.Load = func(ctx context.Context, ids []int64) (map[int64]int64, error) {
					if entered.Add(1) == 2 {
						open()
					}
					<-bothIn.Done()
					return load(ctx, ids)
				}
				cache.Store(s.serve())
				return cache.Load()
			}
			first := process()
			second := first
			if way == "two processes" {
				second = process()
			}
			ctx := patient(t)
			read := testbed.Start(func() (int64, error) { return first.Get(ctx, 1) })
			eventually(t, "the first load", func() bool { return entered.Load() == 1 })
			wantError(t, second, 2, reader.ErrUnavailable, want)
			if _, err := read(); err == nil || ctx.Err() != nil {
				t.Errorf("the other end gave %v", err)
			}
		})
	}
}

func TestACycleThroughTwoDatasetsIsNamed(t *testing.T) {
	s := newShop(t, false)
	client, same := s.Client(reader.Config{}), map[int64]int64{1: 1}
	var hens, eggs atomic.Pointer[priceReader]
	hens.Store(testbed.For(client, priceDef{Name: "hen", Load: needing(&eggs, same)}))
	eggs.Store(testbed.For(client, priceDef{Name: "egg", Load: needing(&hens, same)}))
	wantError(t, hens.Load(), 1, reader.ErrUnavailable, "cycle", "hen:1 needs", "egg:1 needs")
}

func TestALoadersReadsThroughAWorkerShareItsOnePlace(t *testing.T) {
	s := newShop(t, true)
	var running, overlaps atomic.Int32
	s.Before(func(context.Context, []int64) error {
		if running.Add(1) > 1 {
			overlaps.Add(1)
		}
		defer running.Add(-1)
		return s.RDB.Ping(t.Context()).Err() // A query takes a round trip.
	})
	prices := s.serve()
	total := testbed.For(s.Client(reader.Config{}), priceDef{Name: "total", Timeout: time.Minute, Load: func(ctx context.Context, _ []int64) (map[int64]int64, error) {
		all, err := prices.GetMany(ctx, span(1, 2000))
		return map[int64]int64{1: int64(len(all))}, err
	}})
	wantPrice(t, total, 1, 2000)
	testbed.Equal(t, "queries that ran beside another", overlaps.Load(), 0)
}

func TestALastingFailureOfALoadersReadIsNotKeptForItsOwnKeys(t *testing.T) {
	s := newShop(t, false)
	s.Fail(codec.ErrLimit)
	prices := s.reader()
	pages := testbed.For(s.Client(reader.Config{}), priceDef{Name: "page", Load: prices.GetMany})
	wantError(t, pages, 1, codec.ErrLimit)
	s.Fail(nil)
	must(t, prices.Invalidate(t.Context(), 1))
	wantPrice(t, pages, 1, 100)
}

// Key 7 needs 3 and 4, and 3 needs 1. That is no cycle, unless 1 shares a batch with 7.
func TestACycleOfBatchesThroughAWorkerIsSplit(t *testing.T) {
	t.Parallel()
	for name, needed := range map[string][]int64{"through one key": {3}, "through a batch": {3, 4}} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, true)
			s.def.Timeout = 20 * time.Second
			r := testbed.For(s.Client(reader.Config{}), testbed.Remote(s.def))
			s.def.Load = func(ctx context.Context, ids []int64) (map[int64]int64, error) {
				values := map[int64]int64{}
				for _, id := range ids {
					others, err := r.GetMany(ctx, map[int64][]int64{7: needed, 3: {1}}[id])
					if err != nil {
						return nil, err
					}
					values[id] = int64(len(others))
				}
				return values, nil
			}
			s.Worker(s.def)
			wantPrice(t, r, 100, 0) // The first batch has one id.
			values, err := r.GetMany(patient(t), []int64{1, 7})
			must(t, err)
			testbed.Equal(t, "the values", values, map[int64]int64{1: 0, 7: int64(len(needed))})
		})
	}
}

func TestAFailedReadOfALoaderFailsOnlyTheKeyThatNeededIt(t *testing.T) {
	bothWays(t, func(t *testing.T, s *shop) {
		s.Before(func(_ context.Context, ids []int64) error {
			if slices.Contains(ids, 13) {
				return errors.New("a bad row")
			}
			return nil
		})
		prices := s.serve()
		pages := testbed.For(s.Client(reader.Config{}), priceDef{Name: "page", Load: prices.GetMany})
		wantPrice(t, pages, 1, 100) // The first batch has one id.
		values, err := pages.GetMany(patient(t), span(11, 14))
		failed, _ := errors.AsType[dataset.KeyErrors[int64]](err)
		if len(values) != 3 || len(failed) != 1 || failed[13] == nil {
			t.Fatalf("got %v, %v", values, err)
		}
		for range 10 {
			wantError(t, pages, 13, reader.ErrUnavailable, "a bad row")
		}
		wantPrice(t, pages, 99, 100)
	})
}

func TestALoaderThatTimesOutInAReadDoesNotOpenItsBreaker(t *testing.T) {
	s := newShop(t, false)
	s.hang(6)
	client := s.Client(reader.Config{})
	prices := testbed.For(client, s.def)
	pages := s.Process().Open(priceDef{Name: "page", Load: prices.GetMany, Timeout: 100 * time.Millisecond}).Loader
	for _, id := range testbed.IDs(1, 6) {
		if err := pages.Await(t.Context(), queue.Urgent, []flight.Request{{ID: id}})[0].Err; !errors.Is(err, flight.ErrTimeout) {
			t.Fatalf("id %s gave %v", id, err)
		}
	}
	testbed.Equal(t, "the breaker is open", pages.BreakerOpen(), false)
}
