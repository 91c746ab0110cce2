package freshness_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestALateValueIsReloadedBeforeItIsServed(t *testing.T) {
	onEach(t, 1, func(t *testing.T, s *shop) {
		s.def.MaxLag = 50 * time.Millisecond
		s.start()
		s.spendBudget()
		price := int64(100)
		for _, r := range s.readers() {
			for _, whole := range []bool{false, true} {
				// On a busy machine a wait may run out, and the read must then say so.
				s.until("a read that has waited for its load", func() bool {
					must(t, r.Invalidate(t.Context(), 1)) // A read that loads its key earns no reload.
					s.latest(r, 1)
					price++
					if whole {
						s.table.Exec("alter table TABLE alter price type bigint using " + itoa(price))
					} else {
						s.table.Set(1, price)
					}
					s.awaitFeed()
					s.until("the value to be late, or reloaded for an earlier read", func() bool {
						got := s.standing(1)
						return got.Late || got.LagFrom == 0
					})
					s.catchUp(r)
					e := s.read(r, 1)
					if e.Value.Price != price && !e.Stale {
						t.Fatalf("after the commit of %d, the read gave %+v", price, e)
					}
					return e.Value.Price == price && e.Source == reader.FromLoad
				})
			}
		}
	})
}

func TestALateValueIsServedWhenItsLoadDoesNotCome(t *testing.T) {
	s := newShop(t, sandbox.Single, 3)
	s.def.MaxLag, s.def.Timeout = 50*time.Millisecond, 10*time.Minute
	s.start()
	s.spendBudget()
	readers := s.readers()
	s.preload(readers[0], span(1, 3))
	s.table.Exec("update TABLE set price = 50")
	s.awaitLate(1)
	s.awaitLate(2)
	s.catchUp(readers[0])
	s.table.Fail(errors.New("broken"))
	hold := s.table.Hold()
	for _, r := range readers {
		if e := s.read(r, 1); e.Value.Price != 100 || !e.Stale {
			t.Errorf("with a load that fails, the read gave %+v", e)
		}
	}
	s.table.Fail(nil)
	for _, r := range readers {
		if e := s.read(r, 2); e.Value.Price != 100 || !e.Stale {
			t.Errorf("with a load that hangs, the read gave %+v", e)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	waited := testbed.Start(func() (testbed.SKU, error) { return s.remote().Get(ctx, 3) })
	s.until("the load of the third key", func() bool { return s.table.Loads(3) == 2 })
	cancel()
	if sku, err := waited(); err != nil || sku.Price != 100 {
		t.Errorf("a caller that stopped waiting got %+v, %v", sku, err)
	}
	hold.Release()
	s.until("the new values", func() bool { return s.read(readers[0], 1).Value.Price == 50 && s.read(readers[0], 2).Value.Price == 50 })
}

func TestALateValueInABatchLeavesTheOtherKeysToRedis(t *testing.T) {
	s := newShop(t, sandbox.Single, 2)
	s.def.MaxLag = 50 * time.Millisecond
	s.start()
	s.spendBudget()
	r := testbed.For(s.Client(reader.Config{}), s.def)
	s.read(s.remote(), 2)
	s.read(r, 1)
	s.table.Set(1, 50)
	s.awaitLate(1)
	s.until("the mark to reach the local cache", func() bool { return s.lookup(cancelled(t), r, 1).Stale })
	_, err := s.data.Changer.MarkStale(t.Context(), []string{"2"})
	must(t, err)
	hold := s.table.Hold()
	defer hold.Release()
	must(t, r.LookupEach(t.Context(), span(1, 2), func(id int64, e reader.Entry[testbed.SKU], err error) {
		if id == 2 && (err != nil || e.Source != reader.FromRedis) {
			t.Errorf("the key that was only stale gave %+v, %v", e, err)
		}
	}))
}

// cancelled returns a context with which a read cannot wait.
func cancelled(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	return ctx
}

func TestAChangedValueIsServedAtOnceWithinMaxLag(t *testing.T) {
	s := newShop(t, sandbox.Single, 1)
	s.def.MaxLag = time.Hour
	s.start()
	s.spendBudget()
	readers := s.readers()
	s.read(readers[0], 1)
	s.table.Set(1, 50)
	s.awaitFeed()
	for _, r := range readers {
		s.catchUp(r)
		if e := s.read(r, 1); e.Value.Price != 100 || !e.Stale || e.Source == reader.FromLoad {
			t.Errorf("the read gave %+v", e)
		}
	}
	testbed.Equal(t, "the loads", s.table.Loads(1), 1)
}

func TestOneReadHasAChangedKeyReloadedBeforeItIsLate(t *testing.T) {
	s := newShop(t, sandbox.Single, 2)
	s.start()
	s.spendBudget()
	r := s.remote()
	s.preload(r, span(1, 2))
	s.table.Exec("update TABLE set price = 50")
	s.awaitFeed()
	s.catchUp(r)
	dueAt := s.standing(1).DueAt
	s.read(r, 1)
	s.until("a reload with no further read", func() bool { return s.standing(1).Fresh() })
	if begun := s.Header("sku:1").Begun; begun < dueAt.Add(-60*time.Millisecond) {
		t.Errorf("the reload began %v before it was needed", dueAt.Sub(begun))
	}
	s.awaitLate(2)
	testbed.Equal(t, "the loads of the key that was read, and of the other", []int{s.table.Loads(1), s.table.Loads(2)}, []int{2, 1})
}

func TestOnlyACommitStartsALag(t *testing.T) {
	onEach(t, 3, func(t *testing.T, s *shop) {
		s.def.MaxLag = time.Millisecond
		s.start()
		s.spendBudget()
		r := s.remote()
		s.preload(r, span(1, 3))
		_, err := s.data.Changer.MarkStale(t.Context(), []string{"1"})
		must(t, errors.Join(err, r.RefreshAll(t.Context())))
		for id := range int64(2) {
			if got := s.standing(id + 1); got.LagFrom != 0 || !got.Due || got.Late {
				t.Errorf("after a refresh, the standing is %+v", got)
			}
		}
		s.table.Exec("update TABLE set price = 50 where id < 3")
		s.awaitLate(1)
		s.awaitLate(2)
		testbed.Equal(t, "the lag of the key that no commit changed", s.standing(3).LagFrom, 0)
	})
}

func TestAKeyThatChangesDuringItsLoadStaysMarked(t *testing.T) {
	s := newShop(t, sandbox.Single, 1)
	s.start()
	s.spendBudget()
	r, hold := s.remote(), s.table.Hold()
	first := testbed.Start(func() (testbed.SKU, error) { return r.Get(t.Context(), 1) })
	hold.Wait()
	s.table.Set(1, 50)
	s.awaitFeed()
	hold.Release()
	_, err := first()
	must(t, err)
	s.awaitLate(1)
	testbed.Equal(t, "the start of its lag", s.standing(1).LagFrom, s.Header("sku:1").Begun)
	testbed.Equal(t, "the loads before the next read", s.table.Loads(1), 1)
	s.until("the new value", func() bool { return s.read(r, 1).Value.Price == 50 })
}

func TestValuesAreStaleWhileTheFeedIsSilent(t *testing.T) {
	s := newShop(t, sandbox.Single, 1)
	w := s.start()
	remote, loader := s.remote(), testbed.For(s.Client(reader.Config{}), s.def)
	testbed.Equal(t, "a value is stale", s.read(remote, 1).Stale, false)
	w.Stop()
	s.table.Set(1, 50)
	s.until("the value to be stale", func() bool { return s.read(remote, 1).Stale })

	began := time.Now()
	s.until("reloads", func() bool { return s.read(loader, 1).Value.Price == 50 && s.table.Loads(1) >= 3 })
	if reloads, took := s.table.Loads(1)-1, time.Since(began); reloads > 1+int(took/time.Second) {
		t.Errorf("%d reloads in %v, which is over one in each MaxLag", reloads, took)
	}
	s.until("a warning", func() bool { return s.read(loader, 1).Stale && s.Log.Has("no worker follows") })

	s.start()
	s.until("a fresh value", func() bool { return !s.read(remote, 1).Stale })
}

func TestWatchingWithoutAWorkerIsLikeASilentFeed(t *testing.T) {
	s := newShop(t, sandbox.Single, 40)
	s.def.MaxLag, s.def.Batch = 20*time.Millisecond, 1
	r := testbed.For(s.Client(reader.Config{}), s.def)
	s.preload(r, span(1, 40))
	s.table.Exec("update TABLE set price = 50")
	hold := s.table.Hold()
	for range 10 { // Each round of reads would start more loads, if there were places for them.
		s.until("reloads", func() bool {
			s.preload(r, span(1, 40))
			return hold.Reached() >= 2 && s.Log.Has("no worker follows")
		})
	}
	testbed.Equal(t, "the queries at once, of 8 places", hold.Reached(), 2)
	hold.Release()
	s.until("the new value", func() bool { return s.read(r, 40).Value.Price == 50 })
}
