package maintenance_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/bloom"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestARejectedIDCostsNoQueryAndLeavesNoKey(t *testing.T) {
	onEach(t, 300, func(t *testing.T, s *shop) {
		s.filter()
		s.start()
		r := s.reader()
		s.awaitFilter(r)
		var rejected []int64
		for _, id := range span(1001, 1300) {
			e, err := r.Lookup(t.Context(), id)
			if !errors.Is(err, reader.ErrNotFound) {
				t.Fatalf("absent id %d: %v", id, err)
			}
			if e.Source == reader.FromFilter {
				rejected = append(rejected, id)
			}
		}
		if len(rejected) < 290 {
			t.Errorf("the filter rejected %d of 300 absent ids", len(rejected))
		}
		keys := strings.Join(s.Keys("*sku:1???*"), " ")
		for _, id := range rejected {
			if s.table.Loads(id) > 0 || strings.Contains(keys, fmt.Sprint("sku:", id)) {
				t.Fatalf("rejected id %d cost %d queries; keys: %s", id, s.table.Loads(id), keys)
			}
		}
		s.expectAll(r, span(1, 300))
	}, sandbox.Sentinel)
}

func TestRowsAreFoundBeforeTheFirstBuild(t *testing.T) {
	onEach(t, 100, func(_ *testing.T, s *shop) {
		s.watch()
		s.filter()
		awaitScan, release := s.holdScan(2)
		s.start()
		awaitScan()
		s.insert(101, 150)
		s.awaitDrained()
		r := s.reader()
		s.expectAll(r, span(1, 50))
		release()
		s.awaitFilter(r)
		s.expectAll(r, span(51, 150))
	})
}

func TestALostFilterHidesNothingAndIsRebuilt(t *testing.T) {
	onEach(t, 400, func(t *testing.T, s *shop) {
		s.watch()
		s.filter()
		s.start()
		r := s.reader()
		s.awaitFilter(r)
		for round, lost := range [][]string{s.shards()[:1], s.shards()} {
			awaitScan, release := s.holdScan(1)
			for _, key := range lost {
				must(t, s.RDB.Del(t.Context(), s.Prefix+key).Err())
			}
			awaitScan()
			// An add must not create a shard that holds only its own id.
			first := int64(round) * 200
			s.insert(1001+first, 1200+first)
			s.awaitDrained()
			s.expectAll(r, span(1+first, 200+first))
			release()
			s.awaitFilter(r)
			s.expectAll(r, span(1001+first, 1200+first))
		}
	})
}

func TestARowInsertedAfterAFlushIsFound(t *testing.T) {
	t.Parallel()
	for _, topology := range []sandbox.Topology{sandbox.Single, sandbox.Cluster} {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			s := newShop(t, sandboxtest.Redis(t, sandbox.RedisOptions{Topology: topology}), 200)
			s.watch()
			s.filter()
			s.start()
			r := s.reader()
			s.awaitFilter(r)
			must(t, s.Redis.FlushAll(t.Context()))
			s.insert(201, 300)
			s.awaitDrained()
			s.expectAll(r, append(span(1, 100), span(201, 250)...))
			s.awaitFilter(r)
			s.expectAll(r, span(1, 300))
			if s.Log.Has("another Redis") {
				t.Error("the worker took its own claim on the feed for another deployment's")
			}
		})
	}
}

func TestRowsInsertedDuringARebuildThatResizesAreFound(t *testing.T) {
	onEach(t, 100, func(t *testing.T, s *shop) {
		s.filter()
		s.def.Bloom.FalsePositiveRate = 0.0001
		w := s.start()
		r := s.reader()
		s.awaitFilter(r)
		size := func() int64 { return s.RDB.StrLen(t.Context(), s.Prefix+s.shards()[0]).Val() }
		small := size()

		s.insert(10_001, 35_000)
		awaitScan, release := s.holdScan(2)
		built := make(chan error, 1)
		go func() { built <- w.RebuildFilter(t.Context(), "sku") }()
		awaitScan()
		s.insert(101, 300)
		must(t, r.Invalidate(t.Context(), span(101, 300)...))
		s.expectAll(r, span(101, 150))
		release()
		must(t, <-built)

		if size() <= small {
			t.Errorf("a shard still takes %d bytes", size())
		}
		s.expectAll(r, slices.Concat(span(1, 300), span(34_901, 35_000)))
		s.awaitFilter(r)
	})
}

func TestAnIDThatWasAbsentIsFoundAfterItsInsert(t *testing.T) {
	onEach(t, 3, func(t *testing.T, s *shop) {
		s.def.NullTTL = time.Hour
		s.filter()
		s.start()
		r, other := s.reader(), s.reader()
		s.awaitFilter(r)
		// The filter rejects ids 4 and 5. Ids 1 and 2 pass it, and get an absent marker.
		s.table.Exec("delete from TABLE")
		for _, id := range []int64{1, 2, 4, 5} {
			s.expect(r, id, gone)
			s.expect(other, id, gone)
			s.table.Set(id, 7)
			if id%2 == 0 {
				must(t, r.Invalidate(t.Context(), id))
			} else {
				must(t, r.RefreshAndWait(t.Context(), id))
			}
			s.expect(r, id, 7)
			s.awaitPrice(other, id, 7)
		}
	}, sandbox.Sentinel)
}

// These changes name no id that could be added to the filter.
func TestANewRowIsFoundAfterAChangeToTheWholeDataset(t *testing.T) {
	onEach(t, 5, func(t *testing.T, s *shop) {
		s.filter()
		s.start()
		r, id := s.reader(), int64(100)
		for name, change := range map[string]func(){
			"InvalidateAll": func() { must(t, r.InvalidateAll(t.Context())) },
			"RefreshAll":    func() { must(t, r.RefreshAll(t.Context())) },
			"an InvalidateAll that is repeated": func() {
				ended, cancel := context.WithCancel(t.Context())
				cancel()
				testbed.Equal(t, "it has failed", r.InvalidateAll(ended) != nil, true)
				s.until("the repeat", func() bool { return s.price(r, id) != gone })
			},
		} {
			s.awaitFilter(r)
			id++
			s.insert(id, id)
			change()
			testbed.Equal(t, "the price after "+name, s.price(r, id), 100)
		}
	})
}

func TestRefreshAllFindsARowThatTheFeedCannotSee(t *testing.T) {
	s := onSingle(t, 6)
	s.table.Exec("create table TABLE_listed as select id from TABLE where id < 6")
	s.def = postgres.Define(s.table.DB, dataset.Def[int64, testbed.SKU]{
		Name: "sku", TTL: time.Hour, WatchAll: true, Unwatched: []string{s.table.Name + "_listed"}, Bloom: &dataset.Bloom{WritesAnnounced: true},
		Query:     s.table.SQL("select id, name, price from TABLE join TABLE_listed using (id) where id = key.id"),
		KeysQuery: s.table.SQL("select id from TABLE_listed"),
	})
	s.install(s.def)
	s.start()
	r := s.reader()
	s.awaitFilter(r)
	s.table.Exec("insert into TABLE_listed values (6)")
	must(t, r.RefreshAll(t.Context()))
	testbed.Equal(t, "the price", s.price(r, 6), 100)
}

func TestInvalidateAllRemovesAFilterThatIsNotYetInUse(t *testing.T) {
	s := onSingle(t, 5)
	s.def = postgres.Define(s.table.DB, dataset.Def[int64, testbed.SKU]{
		Name: "sku", TTL: time.Hour, Bloom: &dataset.Bloom{WritesAnnounced: true},
		Query: s.table.SQL("select id, name, price from TABLE where id = key.id"), KeysQuery: s.table.SQL("select id from TABLE"),
	})
	// With no refresher, the call builds the filter and then waits in vain for readers to use it.
	ctx, cancel := context.WithCancel(t.Context())
	idle := s.idle(s.RDB)
	var building sync.WaitGroup
	building.Go(func() { _ = idle.RebuildFilter(ctx, "sku") })
	s.until("the filter", func() bool { return len(s.shards()) == bloom.Shards })
	cancel()
	building.Wait()

	r := s.reader()
	s.insert(6, 6)
	must(t, r.InvalidateAll(t.Context()))
	testbed.Equal(t, "the shards that are left", len(s.shards()), 0)
	s.start()
	s.awaitFilter(r)
	testbed.Equal(t, "the price", s.price(r, 6), 100)
}

func TestTheScheduleRebuildsTheFilterAndForgetsDeletedRows(t *testing.T) {
	s := onSingle(t, 50)
	s.filter()
	s.def.Bloom.Schedule, s.def.NullTTL = "@every 1s", 10*time.Millisecond
	s.start()
	r := s.reader()
	s.awaitFilter(r)
	s.table.Delete(7)
	s.until("the filter to reject the deleted id", func() bool {
		e, _ := r.Lookup(t.Context(), 7)
		return e.Source == reader.FromFilter
	})
}

func TestRebuildFilterReturnsWithTheNewFilterInUse(t *testing.T) {
	onEach(t, 50, func(t *testing.T, s *shop) {
		s.watch()
		s.filter()
		s.start()
		s.awaitFilter(s.reader())
		s.table.Exec("insert into TABLE values (99, 'unseen', 7); delete from everwarm_feed_TABLE.outbox")
		s.expect(s.reader(), 99, gone)

		must(t, s.idle(s.RDB).RebuildFilter(t.Context(), "sku"))
		s.expect(s.reader(), 99, 7)
		if !s.rejects(s.reader()) {
			t.Error("the new filter is not in use")
		}
	})
}

func TestAnOverfullFilterIsRebuiltOnce(t *testing.T) {
	s := onSingle(t, 10)
	s.filter()
	s.def.Bloom.FalsePositiveRate = 0.0001 // the smallest filter then holds about 23,000 ids
	s.start()
	r := s.reader()
	s.awaitFilter(r)
	s.insert(11, 30_000)
	must(t, r.Invalidate(t.Context(), span(11, 30_000)...))
	s.until("a second build", func() bool { return strings.Count(s.Log.String(), "built the filter") == 2 })
	time.Sleep(3 * time.Second) // long enough for a needless third
	if scans := s.scans.Load(); scans != 4 {
		t.Errorf("%d scans, want two for each of two builds", scans)
	}
	s.expectAll(r, span(29_901, 30_000))
}

func TestTheFilterIsDoubtedAndRebuiltAfterAFailover(t *testing.T) {
	t.Parallel()
	for _, topology := range []sandbox.Topology{sandbox.Sentinel, sandbox.Cluster} {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			s := newShop(t, sandboxtest.Redis(t, sandbox.RedisOptions{Topology: topology, Replicas: 1}), 10)
			s.filter()
			s.start()
			s.awaitFilter(s.reader())
			// These rows stand for adds that the replica never got.
			s.insert(101, 200)
			awaitScan, release := s.holdScan(1)
			must(t, s.Redis.Failover(t.Context()))
			awaitScan()
			r := s.reader()
			s.until("reads to get past the new master's shards", func() bool {
				found, _ := r.GetMany(t.Context(), span(101, 200))
				return len(found) == 100 || (topology == sandbox.Cluster && len(found) >= 15)
			})
			release()
			s.until("every row", func() bool {
				found, _ := r.GetMany(t.Context(), span(101, 200))
				return len(found) == 100
			})
			s.awaitFilter(r)
		})
	}
}

func TestAFailedRebuildLeavesTheOldFilter(t *testing.T) {
	onEach(t, 100, func(t *testing.T, s *shop) {
		s.filter()
		w := s.start()
		r := s.reader()
		s.awaitFilter(r)
		for _, fail := range []func() error{
			func() error { return errors.New("broken scan") },
			func() error { panic("broken scan") },
		} {
			filling := s.scans.Load() + 2
			s.afterScan.Store(new(func() error {
				if s.scans.Load() == filling {
					return fail()
				}
				return nil
			}))
			if err := w.RebuildFilter(t.Context(), "sku"); err == nil || !strings.Contains(err.Error(), "broken scan") {
				t.Fatalf("RebuildFilter returned %v", err)
			}
			if !s.rejects(r) {
				t.Error("the old filter is out of use")
			}
			if keys := s.Keys("everwarm:filter:*"); len(keys) != 256 {
				t.Errorf("the filter has %d keys, want only its 256 shards", len(keys))
			}
		}
		s.expectAll(r, span(1, 100))
	})
}

func TestAKilledRebuildLeavesTheOldFilterAndCannotReplaceALaterOne(t *testing.T) {
	onEach(t, 100, func(t *testing.T, s *shop) {
		s.filter()
		w := s.start()
		r := s.reader()
		s.awaitFilter(r)
		rdb, ice := s.freezable()
		zombie, ended := s.idle(rdb), make(chan error, 1)
		awaitScan, release := s.holdScan(2)
		go func() { ended <- zombie.RebuildFilter(t.Context(), "sku") }()
		awaitScan()
		thaw := ice.freeze()
		defer thaw()
		s.expectAll(r, span(1, 50))
		if !s.rejects(r) {
			t.Error("the old filter is out of use")
		}

		s.insert(101, 150)
		must(t, w.RebuildFilter(t.Context(), "sku"))
		thaw()
		release()
		if <-ended == nil {
			t.Error("the build that lost its lock reported success")
		}
		s.expectAll(r, span(51, 150))
		s.awaitFilter(r)
	})
}

func TestAFilterIsNotTrustedWhileNobodyReadsTheFeed(t *testing.T) {
	s := onSingle(t, 10)
	s.watch()
	s.filter()
	w := s.start()
	r := testbed.For(s.Client(reader.Config{}), s.table.Def())
	s.awaitFilter(r)
	w.Stop()
	s.table.Set(11, 7)
	s.awaitPrice(r, 11, 7)
}

func TestRowsInsertedWhileTheTriggersWereOffAreFound(t *testing.T) {
	s := onSingle(t, 10)
	s.watch()
	s.filter()
	s.start()
	r := s.reader()
	s.awaitFilter(r)
	s.table.Exec("alter table TABLE disable trigger user; insert into TABLE values (11, 'a', 7), (12, 'b', 7); alter table TABLE enable trigger user")
	s.awaitPrice(r, 11, 7)
	s.install(s.def) // which has the triggers fire for replication again
	s.awaitFilter(r)
	s.expect(r, 12, 7)
}

func TestTurningTheFilterOffRemovesIt(t *testing.T) {
	s := onSingle(t, 10)
	s.filter()
	w := s.start()
	r := s.reader()
	s.awaitFilter(r)
	w.Stop()
	s.def.Bloom = nil
	s.start()
	s.table.Set(11, 7)
	s.awaitPrice(r, 11, 7)
	s.until("the shards to go", func() bool { return len(s.shards()) == 0 })
}

func TestABuildOnAFullRedisFailsBeforeItScans(t *testing.T) {
	t.Parallel()
	s := newShop(t, sandboxtest.Redis(t, sandbox.RedisOptions{}), 10)
	s.filter()
	s.start()
	s.awaitFilter(s.reader())
	must(t, s.RDB.ConfigSet(t.Context(), "maxmemory", "1").Err())
	s.scans.Store(0)
	if err := s.idle(s.RDB).RebuildFilter(t.Context(), "sku"); err == nil || !strings.Contains(err.Error(), "maxmemory") {
		t.Errorf("the build returned %v", err)
	}
	if scans := s.scans.Load(); scans != 0 {
		t.Errorf("%d scans, want none", scans)
	}
}

func TestAWorkerWithKeysInGoRebuildsTheFilterWhenItStarts(t *testing.T) {
	s := onSingle(t, 10)
	s.filter()
	w, r := s.start(), s.reader()
	s.awaitFilter(r)
	s.insert(11, 11) // unannounced, as if a new version of Keys listed more
	s.expect(r, 11, gone)
	s.awaitDone(fleet.Filter)
	w.Stop()
	s.start()
	s.until("a second build", func() bool { return strings.Count(s.Log.String(), "built the filter") == 2 })
	s.awaitFilter(r)
	s.awaitPrice(r, 11, 100)
}
