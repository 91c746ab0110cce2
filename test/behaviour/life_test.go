package behaviour_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestAValueMovesFromTheLoadToRedisToTheLocalCache(t *testing.T) {
	inModes(t, all, func(t *testing.T, w *world) {
		s := w.shop(1)
		client := w.client()
		r := testbed.For(client, s.def)
		if e := lookup(t, r, 1); e.Source != reader.FromLoad || e.Stale || e.Value != (sku{ID: 1, Name: "sku 1", Price: 100}) {
			t.Fatalf("the first read: %+v", e)
		}
		equal(t, "a new process's source", lookup(t, s.process(), 1).Source, reader.FromRedis)
		warm(w, r, 1)
		if !w.local {
			equal(t, "the source", lookup(t, r, 1).Source, reader.FromRedis)
		}
		equal(t, "queries", s.Calls(), 1)
		eventually(t, "the reads to be counted", func() bool {
			return client.Counts.Of(dataset.ReadLoad) == 1 && client.Counts.Of(dataset.ReadLocal)+client.Counts.Of(dataset.ReadRedis) > 0
		})
	})
}

func TestKeysNeverExpireAndCarryTheirPolicyWithJitter(t *testing.T) {
	inModes(t, perTopology, func(t *testing.T, w *world) {
		_, err := w.shop(100).process().GetMany(t.Context(), span(1, 100))
		must(t, err)
		least, most := time.Hour, time.Duration(0)
		for _, id := range span(1, 100) {
			key := fmt.Sprint("sku:", id)
			h := w.Header(key)
			least, most = min(least, h.TTL), max(most, h.TTL)
			equal(t, "max_stale", h.MaxStale, time.Hour)
			equal(t, "retain", h.Retain, 24*time.Hour)
			equal(t, "the Redis TTL", w.RDB.PTTL(t.Context(), w.Prefix+key).Val(), -1)
		}
		if least < 60*time.Second || most > 66*time.Second || most-least < 3*time.Second {
			t.Errorf("a ttl of 1m became %v to %v", least, most)
		}
		equal(t, "leases left", len(w.Keys("rebuild:*")), 0)
	})
}

func TestAReadInTheLastTenthRefreshesEarly(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		s := w.shop(2, ttl(time.Hour))
		preload(t, s.process(), 2)
		s.Exec("update TABLE set price = 50")
		w.age("sku:1", w.Header("sku:1").TTL*85/100)
		w.age("sku:2", w.Header("sku:2").TTL*95/100)
		r := s.process()
		eventually(t, "the early refresh", func() bool {
			wantPrice(t, r, 1, 100)
			e := lookup(t, r, 2)
			equal(t, "stale", e.Stale, false)
			return e.Value.Price == 50
		})
		equal(t, "loads of the younger key", s.Loads(1), 1)
	})
}

func TestANewProcessDoesNotRestartAValuesLife(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		s := w.shop(1, ttl(time.Hour))
		wantPrice(t, s.process(), 1, 100)
		s.Hold()
		r := s.process()
		w.age("sku:1", w.Header("sku:1").TTL-time.Second)
		h := w.Header("sku:1")
		const slack = 500 * time.Millisecond // for the estimate of Redis's clock
		eventually(t, "the value to go stale", func() bool {
			before, e, after := now(), lookup(t, r, 1), now()
			if (e.Stale && after.Sub(h.Loaded) < h.TTL-slack) || (!e.Stale && before.Sub(h.Loaded) > h.TTL+slack) {
				t.Fatalf("at the age of %v, with a ttl of %v, stale is %t", e.Age, h.TTL, e.Stale)
			}
			return e.Stale
		})
	})
}

func TestOldValuesAreServedAsTheirAgeAllows(t *testing.T) {
	inModes(t, all, func(t *testing.T, w *world) {
		s := w.shop(4)
		preload(t, s.process(), 4)
		s.Exec("update TABLE set price = 50")
		w.age("sku:1", time.Hour)
		w.age("sku:2", 2*time.Hour)
		w.age("sku:3", 2*time.Hour)
		w.age("sku:4", 25*time.Hour)
		r := s.process()
		want := func(what string, id, price int64, stale bool) {
			t.Helper()
			if e := lookup(t, r, id); e.Value.Price != price || e.Stale != stale {
				t.Fatalf("%s: got %+v", what, e)
			}
		}
		want("within max_stale", 1, 100, true)
		want("past max_stale", 2, 50, false)

		s.Fail(errBroken)
		want("past max_stale, and the load fails", 3, 100, true)
		wantError(t, failure(t, r, 4), reader.ErrUnavailable, errBroken.Error())
		must(t, r.Invalidate(t.Context(), 3))
		wantError(t, failure(t, r, 3), reader.ErrUnavailable)

		s.Fail(nil)
		want("past retain", 4, 50, false)
	})
}

func TestTheLocalCacheKeepsNothingPastRetain(t *testing.T) {
	inModes(t, func(m mode) bool { return m.local && mixed(m) }, func(t *testing.T, w *world) {
		s := w.shop(1, func(def *skuDef) {
			def.TTL, def.MaxStale, def.Retain = 200*time.Millisecond, 300*time.Millisecond, time.Second
		})
		r := s.process()
		wantPrice(t, r, 1, 100)
		s.Fail(errBroken)
		eventually(t, "the value to die", func() bool {
			h, before := w.Header("sku:1"), now()
			err := failure(t, r, 1)
			if err == nil && h.Loaded != 0 && before.Sub(h.Loaded) > h.TTL+h.Retain+time.Second {
				t.Fatalf("served at the age of %v", before.Sub(h.Loaded))
			}
			return errors.Is(err, reader.ErrUnavailable)
		})
	})
}

func TestAReadWaitsNoLongerThanTheTimeout(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		s := w.shop(1, func(def *skuDef) { def.Timeout = 200 * time.Millisecond })
		s.Before(func(context.Context, []int64) error {
			<-t.Context().Done() // it ignores its own context
			return errBroken
		})
		err := failure(t, s.process(), 1)
		wantError(t, err, reader.ErrUnavailable, "time")
		equal(t, "it passes for the caller's own deadline", errors.Is(err, context.DeadlineExceeded), false)
	})
}

func TestAbsentIDsAreRememberedForNullTTL(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		s := w.shop(1)
		a, b := s.process(), s.process()
		for range 5 {
			equal(t, "the error", failure(t, a, 7), reader.ErrNotFound)
			equal(t, "the error", failure(t, b, 7), reader.ErrNotFound)
		}
		values, err := a.GetMany(t.Context(), []int64{1, 7})
		must(t, err)
		equal(t, "values", len(values), 1)
		equal(t, "loads", s.Loads(7), 1)
		if life := w.RDB.PTTL(t.Context(), w.Prefix+"sku:7").Val(); life <= 0 || life > 30*time.Second {
			t.Errorf("the marker lasts %v", life)
		}
		s.Set(7, 50)
		must(t, a.Invalidate(t.Context(), 7))
		wantPrice(t, a, 7, 50)
		equal(t, "the value's Redis TTL", w.RDB.PTTL(t.Context(), w.Prefix+"sku:7").Val(), -1)
	})
}

func TestAnAbsentMarkerExpiresByItself(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		s := w.shop(0, func(def *skuDef) { def.NullTTL = 500 * time.Millisecond })
		r := s.process()
		wantError(t, failure(t, r, 1), reader.ErrNotFound)
		eventually(t, "the marker to go", func() bool { return w.Raw("sku:1") == "" })
		s.Set(1, 50)
		awaitPrice(t, r, 1, 50)
	})
}

func TestAnAbsenceThatExpiresAtOnceStillAnswersThoseWhoWait(t *testing.T) {
	inModes(t, once, func(t *testing.T, w *world) {
		s, tap := w.shop(0, func(def *skuDef) { def.NullTTL = time.Millisecond }), w.Tap()
		tap.Around(func(_ testbed.Trip, send func() error) error {
			time.Sleep(10 * time.Millisecond) // a link whose round trip is longer than null_ttl
			return send()
		})
		r := testbed.For(w.ClientOn(tap.UniversalClient, reader.Config{}), s.def)
		wantError(t, failure(t, r, 1), reader.ErrNotFound)
		s.Set(1, 50)
		awaitPrice(t, r, 1, 50)
	})
}

func TestRowsManyKeepsTheOrderAndReadsAbsentAsEmpty(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		table := testbed.NewTable(t, database(t), 3)
		load := postgres.LoadMany[int64, sku](table.DB, table.SQL("select * from TABLE where price = key.id order by id desc"))
		r := serve(w, dataset.Def[int64, []sku]{Name: "priced", Rows: dataset.Many, Load: load}).process()
		equal(t, "the list", fmt.Sprint(get(t, r, 100)), "[{3 sku 3 100} {2 sku 2 100} {1 sku 1 100}]")
		for range 3 {
			equal(t, "rows of an absent id", len(get(t, r, 5)), 0)
		}
		if !w.Header("priced:5").Absent || w.RDB.PTTL(t.Context(), w.Prefix+"priced:5").Val() <= 0 {
			t.Error("the empty list is not stored as an absent marker")
		}
	})
}

func TestFallbackAnswersOnlyWhatWouldBeUnavailable(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		var calls atomic.Int64
		s := w.shop(3, func(def *skuDef) {
			def.Fallback = func(_ context.Context, id int64) (sku, error) {
				if id == 3 {
					return sku{}, errors.New("no guess")
				}
				return sku{Price: -calls.Add(1)}, nil
			}
		})
		r := s.process()
		wantError(t, failure(t, r, 9), reader.ErrNotFound)
		wantPrice(t, s.process(), 2, 100)
		w.age("sku:2", 2*time.Hour)

		s.Fail(errBroken)
		for _, price := range []int64{-1, -2} {
			if e := lookup(t, r, 1); e.Value.Price != price || e.Source != reader.FromFallback || !e.Stale {
				t.Fatalf("got %+v, want Fallback's %d", e, price)
			}
		}
		equal(t, "what is stored", w.Raw("sku:1"), "")
		wantPrice(t, r, 2, 100)
		wantError(t, failure(t, r, 9), reader.ErrNotFound)
		wantError(t, failure(t, r, 3), reader.ErrUnavailable, errBroken.Error(), "no guess")

		s.Fail(nil)
		wantPrice(t, r, 1, 100)
	})
}

func TestLargeValuesAreCompressed(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		text := strings.Repeat("a long description. ", 5000)
		s := serve(w, dataset.Def[int64, string]{Name: "text", Load: computed(t, func(int64) string { return text }).Load})
		for _, got := range everySource(s, 1) {
			equal(t, "the text is intact", got == text, true)
		}
		if size := len(w.Raw("text:1")); size > len(text)/4 {
			t.Errorf("%d bytes take %d in Redis", len(text), size)
		}
	})
}
