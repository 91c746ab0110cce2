package maintenance_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

const retain = 2 * time.Second

func (s *shop) awaitKeys(want ...string) {
	s.t.Helper()
	slices.Sort(want)
	s.until(fmt.Sprint("the keys to be ", want), func() bool {
		return slices.Equal(slices.Sorted(slices.Values(s.Keys("sku:*"))), want)
	})
}

func TestTheSweeperRemovesOnlyUnreadKeysOfOurs(t *testing.T) {
	onEach(t, 100, func(t *testing.T, s *shop) {
		s.def.TTL, s.def.Retain, s.def.Timeout = time.Hour, retain, time.Minute // No batch is split, and so loaded twice.
		s.def.Hot = dataset.Hot[int64]{IDs: []int64{3}, Copies: 2}
		must(t, s.RDB.Set(t.Context(), s.Prefix+"sku:500", "theirs", 0).Err())
		must(t, s.RDB.Set(t.Context(), s.Prefix+"sku:501", "", 0).Err())
		must(t, s.RDB.Set(t.Context(), s.Prefix+"sku:9:1", "theirs", 0).Err())
		must(t, s.RDB.HSet(t.Context(), s.Prefix+"sku:notes", "by", "them").Err())
		w := s.start()
		local, plain := s.reader(), testbed.For(s.Client(reader.Config{DisableLocal: true}), testbed.Remote(s.def))
		began := time.Now()
		s.expectAll(local, span(1, 100))
		keep(t, 50*time.Millisecond, func() {
			_, _ = local.Get(t.Context(), 1)
			_, _ = plain.Get(t.Context(), 2)
		})

		s.until("the first removal", func() bool { return w.Counts.Of(dataset.KeySwept) > 0 })
		if took := time.Since(began); took < retain {
			t.Errorf("a key was swept after %v", took)
		}
		s.awaitKeys("sku:1", "sku:2", "sku:3", "sku:3:1", "sku:3:2", "sku:500", "sku:501", "sku:9:1", "sku:notes")
		for id := range int64(3) {
			if loads := s.table.Loads(id + 1); loads != 1 {
				t.Errorf("id %d was loaded %d times, so it was swept", id+1, loads)
			}
		}
		s.expect(local, 100, 100)
	}, sandbox.Sentinel)
}

func TestCopiesAreSweptWithTheirPinOrTheirKey(t *testing.T) {
	onEach(t, 3, func(t *testing.T, s *shop) {
		s.def.TTL, s.def.Retain = time.Hour, retain
		s.def.Hot = dataset.Hot[int64]{IDs: span(1, 3), Copies: 2}
		w := s.start()
		s.until("keys and copies", func() bool { return len(s.Keys("sku:*")) == 9 })
		w.Stop()
		r := s.reader()
		keep(t, 50*time.Millisecond, func() { _, _ = r.Get(t.Context(), 1) })
		must(t, s.RDB.Del(t.Context(), s.Prefix+"sku:3").Err())
		s.def.Hot = dataset.Hot[int64]{}
		s.start()
		s.awaitKeys("sku:1")
	})
}

func TestUnreadKeysAreSweptThoughTheirRowsKeepChanging(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ pause, load, minInterval time.Duration }{
		"now and then":          {pause: 300 * time.Millisecond},
		"faster than they load": {pause: 20 * time.Millisecond, load: 200 * time.Millisecond},
		"under a MinInterval":   {pause: 20 * time.Millisecond, minInterval: 500 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			s := onSingle(t, 5)
			s.def.Retain, s.def.MinInterval = retain, c.minInterval
			s.watchForGood()
			s.table.Before(func(context.Context, []int64) error {
				time.Sleep(c.load)
				return nil
			})
			s.start()
			s.expectAll(s.reader(), span(1, 5))
			keep(t, c.pause, func() { s.table.Exec("update TABLE set price = price + 1") })
			s.until("the feed to rebuild", func() bool { return s.table.Loads(1) > 1 })
			calls, since := 0, time.Now()
			s.until("the keys to go, and stay away", func() bool {
				if now := s.table.Calls(); now != calls || len(s.Keys("sku:*")) > 0 {
					calls, since = now, time.Now()
				}
				return time.Since(since) > time.Second
			})
		})
	}
}

func TestScheduledKeysStayUntilTheScheduleDropsThem(t *testing.T) {
	onEach(t, 2, func(_ *testing.T, s *shop) {
		s.def.TTL, s.def.Retain, s.def.Schedule = time.Hour, retain/2, "0 0 29 2 *"
		s.start()
		s.awaitKeys("sku:1", "sku:2")
		// A dataset that is swept as often shows when the keys would have gone.
		control := s.table.Def()
		control.Name, control.Retain = "control", retain
		s.serve(control)
		s.expect(testbed.For(s.Client(reader.Config{}), control), 1, 100)
		s.until("the control to be swept", func() bool { return s.Raw("control:1") == "" })
		s.awaitKeys("sku:1", "sku:2")

		s.def.Schedule = "@every 1s"
		s.table.Delete(2)
		s.start()
		s.awaitKeys("sku:1")
	})
}

func TestNothingIsSweptBecausePostgresIsDown(t *testing.T) {
	t.Parallel()
	server := sandboxtest.Postgres(t)
	table := testbed.NewTable(t, testbed.Pool(t, server.URL()), 3)
	read, scheduled := shopOn(t, servers.Redis(t, sandbox.Single), table), shopOn(t, servers.Redis(t, sandbox.Cluster), table)
	read.def.TTL, read.def.Retain, read.def.Hot.IDs, read.def.Hot.Copies = 100*time.Millisecond, retain, []int64{2}, 1
	scheduled.def.TTL, scheduled.def.Retain, scheduled.def.Schedule = 100*time.Millisecond, retain/2, "@every 1s"
	read.start()
	scheduled.start()
	scheduled.awaitKeys("sku:1", "sku:2", "sku:3")
	r := read.reader()
	keep(t, 50*time.Millisecond, func() { _, _ = r.Get(t.Context(), 1) })
	read.awaitPrice(r, 1, 100)
	read.until("the pinned key", func() bool { return read.Raw("sku:2:1") != "" })
	read.expect(r, 3, 100)

	must(t, server.Stop(t.Context()))
	read.awaitKeys("sku:1", "sku:2", "sku:2:1")
	time.Sleep(retain) // time for further sweeps
	read.awaitKeys("sku:1", "sku:2", "sku:2:1")
	scheduled.awaitKeys("sku:1", "sku:2", "sku:3")
}

func TestFailedLoadsLeaveNoKeys(t *testing.T) {
	t.Parallel()
	s := newShop(t, sandboxtest.Redis(t, sandbox.RedisOptions{}), 0)
	s.table.Fail(dataset.ErrUnavailable)
	s.start()
	r := s.reader()
	_, _ = r.Get(t.Context(), 0)
	before := s.RDB.DBSize(t.Context()).Val()
	if found, err := r.GetMany(t.Context(), span(1, 10_000)); len(found) > 0 || err == nil {
		t.Fatalf("found %d ids: %v", len(found), err)
	}
	const counters = 5 // that Asynq keeps for a queue, and locks that come and go
	s.until("the keys to go", func() bool { return s.RDB.DBSize(t.Context()).Val() <= before+counters })
}

func TestAReaderSweepsADatasetThatNoWorkerHasServed(t *testing.T) {
	s := onSingle(t, 20)
	s.def.TTL, s.def.Retain = time.Hour, retain
	s.expectAll(testbed.For(s.Client(reader.Config{}), s.def), span(1, 20))
	if s.Raw("sku:20") == "" {
		t.Fatal("the key was not cached")
	}
	s.awaitKeys()
}

func TestTheSweeperLeavesADeploymentWhosePrefixIsTheDatasetsName(t *testing.T) {
	s := onSingle(t, 20)
	other := shopOn(t, s.Redis, s.table)
	other.Prefix = s.Prefix + "shop:"
	other.expectAll(testbed.For(other.Client(reader.Config{}), other.def), span(1, 20))

	s.def.Name, s.def.TTL, s.def.Retain = "shop", time.Hour, retain/2
	w := s.start()
	s.expect(s.reader(), 1, 100)
	s.until("its own key to be swept", func() bool { return w.Counts.Of(dataset.KeySwept) > 0 && s.Raw("shop:1") == "" })
	if keys := other.Keys("sku:*"); len(keys) != 20 {
		t.Errorf("the other deployment is left with %v", keys)
	}
}

// keep runs step again and again, until the end of the test.
func keep(t *testing.T, pause time.Duration, step func()) {
	var running sync.WaitGroup
	running.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(pause) {
			step()
		}
	})
	t.Cleanup(running.Wait)
}
