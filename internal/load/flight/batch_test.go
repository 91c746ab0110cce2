package flight

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/everwarm/everwarm/internal/guard"
)

const timeout = 10 * time.Second

func TestALoneReadWaitsForNothingButItsTrips(t *testing.T) {
	inWorld(t, timeout, func(w *world) {
		for _, id := range span(1, 5) {
			w.wantRead(2*trip, id)
		}
	})
}

func TestReadsThatComeDuringAQuickQueryShareTheNext(t *testing.T) {
	inWorld(t, timeout, func(w *world) {
		w.warm()
		var callers sync.WaitGroup
		for i, id := range span(1, 10) {
			callers.Go(func() {
				time.Sleep(time.Duration(i) * trip / 5)
				w.wantRead(4*trip, id)
			})
		}
		callers.Wait()
		if sizes, _ := w.seen(); !slices.Equal(sizes, []int{1, 9}) {
			t.Errorf("the queries had %v ids", sizes)
		}
	})
}

func TestASlowQueryDoesNotHoldUpTheNextBatch(t *testing.T) {
	inWorld(t, timeout, func(w *world) {
		w.setSource(with(5*time.Second, nil, "1"))
		go w.wantRead(timeout, "1")
		time.Sleep(trip / 2)
		w.wantRead(maxGather+3*trip, "2")
	})
}

func TestBatchesFitWhatQueriesCost(t *testing.T) {
	for name, c := range map[string]struct {
		fixed, each time.Duration
		least, most int
	}{
		"quick queries fill their batches":    {trip, time.Microsecond, 500, 500},
		"a fixed cost is shared":              {2 * time.Second, 0, 100, 500},
		"a cost for each id is spread out":    {trip, 300 * time.Millisecond, 3, 3},
		"a large cost is not piled up":        {trip, 2 * time.Second, 1, 2},
		"two ids that would time out are one": {trip, 6 * time.Second, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, timeout, func(w *world) {
				w.setSource(costs(c.fixed, c.each))
				w.Submit(Caller{Class: guard.Background}, requestsFor(span(1, 2000)))
				time.Sleep(time.Hour)
				sizes, cut := w.seen()
				if largest := slices.Max(sizes); largest < c.least || largest > c.most || cut > 0 {
					t.Errorf("the largest query had %d ids, and %d were stopped", largest, cut)
				}
			})
		})
	}
}

func TestASlowFirstQueryDoesNotHideWhatIDsCost(t *testing.T) {
	inWorld(t, timeout, func(w *world) {
		w.setSource(costs(time.Second, 300*time.Millisecond)) // It has to connect.
		w.wantRead(timeout, "0")
		w.setSource(costs(trip, 300*time.Millisecond))
		w.Submit(Caller{Class: guard.Background}, requestsFor(span(1, 2000)))
		time.Sleep(time.Hour)
		if sizes, cut := w.seen(); slices.Max(sizes) > 8 || cut > 0 {
			t.Errorf("the largest query had %d ids, and %d were stopped", slices.Max(sizes), cut)
		}
	})
}

func TestIDsThatFitATimeTakeNoLonger(t *testing.T) {
	const each, limit = 10 * time.Millisecond, 100 * time.Millisecond
	for _, first := range []time.Duration{each, 3 * each, 50 * each} {
		synctest.Test(t, func(t *testing.T) {
			h := NewHistory(timeout, 500)
			h.answered(span(1, 1), 0, time.Now().Add(-first))
			h.answered(span(1, 4), 0, time.Now().Add(-4*each))
			if n := h.Fitting(limit); n != int(limit/each) {
				t.Errorf("after a first query of %v, %d ids of %v each are said to fit in %v", first, n, each, limit)
			}
		})
	}
}

func requestsFor(ids []string) (requests []Request) {
	for _, id := range ids {
		requests = append(requests, Request{ID: id})
	}
	return requests
}

func TestBatchesAreBoundedInBytes(t *testing.T) {
	h := NewHistory(timeout, 500)
	h.answered([]string{"1"}, 3<<20, time.Now())
	if size := h.BatchSize(); size != 2 {
		t.Errorf("a batch may hold %d values of 3 MB", size)
	}
}

func TestBatchesStayUnderTheDatabasesOwnTimeout(t *testing.T) {
	inWorld(t, timeout, func(w *world) {
		timeouts := 0
		w.setSource(func(ids []string) (time.Duration, error) {
			if len(ids) <= 100 {
				return trip * time.Duration(len(ids)), nil
			}
			timeouts++
			return 100 * trip, context.DeadlineExceeded
		})
		for range 10 {
			w.wantRead(timeout, span(1, 200)...)
		}
		if timeouts != 1 {
			t.Errorf("%d queries timed out", timeouts)
		}
	})
}

func TestAnAbandonedBurstDelaysLaterReadsByOneBatch(t *testing.T) {
	inWorld(t, timeout, func(w *world) {
		w.setSource(costs(trip, 300*time.Millisecond))
		ctx, cancel := context.WithTimeout(w.t.Context(), time.Second)
		defer cancel()
		w.readIn(ctx, guard.Bulk, span(1, 5000)...)
		time.Sleep(time.Second)
		var callers sync.WaitGroup
		for first := 6000; first < 6008; first += 2 {
			callers.Go(func() { w.wantRead(time.Second, span(first, first+1)...) })
		}
		callers.Wait()
		if sizes, _ := w.seen(); len(sizes) > 30 {
			t.Errorf("%d queries ran", len(sizes))
		}
	})
}

func TestALoaderThatIsAlwaysSlowIsNeverStopped(t *testing.T) {
	for _, took := range []time.Duration{time.Second, 3200 * time.Millisecond, 3900 * time.Millisecond} {
		t.Run(fmt.Sprint(took), func(t *testing.T) {
			inWorld(t, 4*time.Second, func(w *world) {
				w.setSource(costs(took, 0))
				for _, n := range []int{2, 8, 2, 8} {
					w.wantRead(took+10*trip, span(1, n)...)
				}
				if _, cut := w.seen(); cut > 0 {
					t.Errorf("%d queries were stopped", cut)
				}
			})
		})
	}
}

func TestWhenEveryQueryTurnsSlowABatchIsSplitOnlyOnce(t *testing.T) {
	inWorld(t, 4*time.Second, func(w *world) {
		w.warm()
		w.setSource(costs(3200*time.Millisecond, 0))
		w.wantRead(4*time.Second, span(1, 12)...)
		if _, cut := w.seen(); cut != 1 {
			t.Errorf("%d queries were stopped", cut)
		}
	})
}

func TestAHangingIDFailsAloneAndThenStaysApart(t *testing.T) {
	inWorld(t, timeout, func(w *world) {
		w.warm()
		w.setSource(with(time.Hour, nil, "7"))
		others := slices.Delete(span(1, 500), 6, 7)
		go w.read(span(1, 500)...)
		time.Sleep(trip / 2)
		w.wantRead(timeout/2, others...)

		time.Sleep(2 * timeout)
		go w.read(span(1, 500)...)
		time.Sleep(trip / 2)
		w.wantRead(timeout/100, others...)
	})
}

func TestOnlyAnUnexplainedTimeoutIsBlamedOnTheDatabase(t *testing.T) {
	inWorld(t, timeout, func(w *world) {
		w.setSource(with(time.Hour, nil, "1", "2"))
		stalled := func(id string) bool {
			err := w.Await(w.t.Context(), Caller{}, []Request{{ID: id}})[0].Err
			return errors.Is(err, ErrTimeout) && errors.Is(err, ErrStalled)
		}
		if first, again := stalled("1"), stalled("1"); !first || again {
			t.Errorf("the first timeout counts: %t; the same id's next: %t", first, again)
		}
		time.AfterFunc(time.Second, func() { w.wantRead(time.Second, "3") })
		if stalled("2") {
			t.Error("a timeout counts although a later query was answered")
		}
	})
}

func TestBadIDsFailNoOthers(t *testing.T) {
	for _, bad := range [][]string{{"7"}, span(1, 40)} {
		inWorld(t, timeout, func(w *world) {
			w.warm()
			w.setSource(with(trip, errBad, bad...))
			if failed, _ := w.read(span(1, 500)...); !slices.Equal(failed, bad) {
				t.Errorf("with the bad ids %v, these failed: %v", bad, failed)
			}
		})
	}
}

func TestABatchOfOnlyBadIDsIsNotSplitToTheEnd(t *testing.T) {
	inWorld(t, timeout, func(w *world) {
		w.warm()
		w.setSource(with(trip, errBad, span(1, 500)...))
		failed, _ := w.read(span(1, 500)...)
		if sizes, _ := w.seen(); len(failed) != 500 || len(sizes) > 100 {
			t.Errorf("%d ids failed in %d queries", len(failed), len(sizes))
		}
	})
}

func TestALoaderMayReadAnIDOfItsOwnBatch(t *testing.T) {
	inWorld(t, timeout, func(w *world) {
		w.warm()
		w.needs = map[string]string{"2": "1", "3": "2"}
		w.wantRead(20*trip, "1", "2", "3")
	})
}

func TestACycleFailsAtOnceAndIsNamed(t *testing.T) {
	inWorld(t, timeout, func(w *world) {
		w.warm()
		w.needs = map[string]string{"1": "2", "2": "1"}
		began, results := time.Now(), w.readIn(w.t.Context(), guard.Urgent, "1", "2", "3")
		for _, r := range results[:2] {
			if !errors.Is(r.Err, errCycle) || !strings.Contains(r.Err.Error(), "sku:1 needs") {
				t.Errorf("an id of the cycle gave %v", r.Err)
			}
		}
		if results[2].Err != nil || time.Since(began) > 20*trip {
			t.Errorf("after %v, the id beside the cycle gave %v", time.Since(began), results[2].Err)
		}
	})
}

func TestCallersWhoHaveLeftAHangingIDTakeNoRoom(t *testing.T) {
	inWorld(t, timeout, func(w *world) {
		w.setSource(with(time.Hour, nil, "1"))
		go w.read("1")
		time.Sleep(time.Second)
		left, leave := context.WithCancel(w.t.Context())
		leave()
		for range 110 {
			w.readIn(left, guard.Urgent, slices.Repeat([]string{"1"}, MaxWaiting/100)...)
		}
		w.wantRead(time.Second, "2")
	})
}

func TestIDsPastTheLimitAreRefusedAtOnce(t *testing.T) {
	inWorld(t, timeout, func(w *world) {
		results := w.readIn(w.t.Context(), guard.Background, slices.Repeat([]string{"1"}, MaxWaiting/2+1)...)
		if last := len(results) - 1; results[last-1].Err != nil || !errors.Is(results[last].Err, errOverloaded) {
			t.Errorf("the last two gave %v and %v", results[last-1].Err, results[last].Err)
		}
	})
}

func TestLongIDsThatNobodyWaitsForAreBoundedInBytes(t *testing.T) {
	inWorld(t, timeout, func(w *world) {
		w.setSource(costs(trip, time.Second))
		w.Submit(Caller{Class: guard.Bulk, Deadline: time.Now().Add(time.Second)}, requestsFor(slices.Repeat([]string{strings.Repeat("x", 1000)}, 50_000)))
		if _, _, waiters, _ := w.leftovers(); waiters < 10_000 || waiters > 30_000 {
			t.Errorf("%d ids wait", waiters)
		}
		w.Submit(Caller{Class: guard.Urgent}, requestsFor([]string{"1"}))
		if flights, _, _, _ := w.leftovers(); flights != 2 {
			t.Error("a small request was turned away")
		}
		time.Sleep(time.Minute)
		if held := w.backlog[guard.Bulk].Held() + w.backlog[guard.Urgent].Held(); held != 0 {
			t.Errorf("%d bytes were never given back", held)
		}
	})
}

func TestReadsThatFindNoRoomAtAGlanceAreLoadedInOrder(t *testing.T) {
	inWorld(t, timeout, func(w *world) {
		w.setSource(costs(trip, time.Second))
		var callers sync.WaitGroup
		for caller := range 32 {
			callers.Go(func() {
				for n := range 20 {
					request := Request{ID: fmt.Sprint(caller, "/", n), Unread: true}
					if err := w.Await(w.t.Context(), Caller{Class: guard.Urgent, Deadline: time.Now().Add(timeout)}, []Request{request})[0].Err; err != nil {
						t.Errorf("id %s gave %v", request.ID, err)
					}
				}
			})
		}
		callers.Wait()
	})
}
