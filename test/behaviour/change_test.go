package behaviour_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/pkg/reader"
)

func TestAChangeDuringALoadCausesAnother(t *testing.T) {
	inModes(t, all, func(t *testing.T, w *world) {
		s := w.shop(3)
		a, b := s.process(), s.process()
		for i, change := range []change{refresh, invalidate, invalidateAll} {
			id := int64(i + 1)
			key := fmt.Sprint("sku:", id)
			first := s.Hold()
			early := startGet(t.Context(), a, id)
			first.Wait()
			second := s.Hold()
			s.Set(id, 50)
			must(t, change.apply(b, t.Context(), id))
			var late func() (sku, error)
			if change.name != refresh.name {
				late = startGet(t.Context(), b, id)
			}
			first.Release()

			second.Wait()
			if change.name != invalidateAll.name && w.fresh(key) {
				t.Fatalf("%s: the overtaken load is stored as fresh", change.name)
			}
			second.Release()
			_, err := early()
			must(t, err)
			if late != nil {
				got, err := late()
				must(t, err)
				equal(t, "the price read after "+change.name, got.Price, 50)
			}
			awaitPrice(t, a, id, 50)
			awaitPrice(t, b, id, 50)
			equal(t, change.name+": loads", s.Loads(id), 2)
		}
	})
}

func TestAChangeDuringALoadNeedsNoReadToTakeEffect(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		s := w.shop(1)
		r := s.process()
		for _, change := range []change{refresh, invalidate} {
			hold, before := s.Hold(), s.Calls()
			must(t, r.Refresh(t.Context(), 1))
			hold.Wait()
			must(t, change.apply(r, t.Context(), 1))
			hold.Release()
			eventually(t, "a load after "+change.name, func() bool { return w.fresh("sku:1") })
			equal(t, "loads", s.Calls()-before, 2)
		}
	})
}

func TestARowDeletedDuringItsLoadStaysDeleted(t *testing.T) {
	inModes(t, all, func(t *testing.T, w *world) {
		s := w.shop(2)
		a, b := s.process(), s.process()
		for i, change := range []change{refresh, invalidate} {
			id := int64(i + 1)
			warm(w, a, id)
			warm(w, b, id)
			hold := s.Hold()
			must(t, a.Refresh(t.Context(), id))
			hold.Wait()
			s.Delete(id)
			must(t, change.apply(b, t.Context(), id))
			hold.Release()
			for _, r := range []*skuReader{a, b} {
				eventually(t, "ErrNotFound after "+change.name, func() bool { return errors.Is(failure(t, r, id), reader.ErrNotFound) })
			}
			for _, r := range []*skuReader{a, b, s.process()} {
				wantError(t, failure(t, r, id), reader.ErrNotFound)
			}
		}
	})
}

func TestARowInsertedDuringItsLoadIsFound(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		s := w.shop(0)
		a, b := s.process(), s.process()
		for i, change := range []change{refresh, invalidate} {
			id := int64(i + 1)
			hold := s.Hold()
			early := startGet(t.Context(), a, id)
			hold.Wait()
			s.Set(id, 50)
			must(t, change.apply(b, t.Context(), id))
			hold.Release()
			wantPrice(t, b, id, 50)
			if _, err := early(); err != nil {
				wantError(t, err, reader.ErrNotFound)
			}
			wantPrice(t, a, id, 50)
		}
	})
}

func TestRefreshAndWaitNeedsALoadThatBeganAfterIt(t *testing.T) {
	inModes(t, all, func(t *testing.T, w *world) {
		s := w.shop(1)
		a, b := s.process(), s.process()
		warm(w, b, 1)
		hold := s.Hold()
		must(t, a.Refresh(t.Context(), 1))
		hold.Wait()
		marked := w.Header("sku:1").Version
		s.Set(1, 50)
		waited := start(func() (sku, error) {
			if err := b.RefreshAndWait(t.Context(), 1); err != nil {
				return sku{}, err
			}
			return b.Get(t.Context(), 1)
		})
		eventually(t, "the call to reach Redis", func() bool { return w.Header("sku:1").Version > marked })
		hold.Release()
		got, err := waited()
		must(t, err)
		equal(t, "the price", got.Price, 50)

		s.Fail(errBroken)
		wantError(t, b.RefreshAndWait(t.Context(), 1), reader.ErrUnavailable, errBroken.Error())
		wantPrice(t, b, 1, 50)
	})
}

func TestAKeyThatChangesFasterThanItLoadsStillAdvances(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		s := w.shop(2)
		writer, r := s.process(), s.process()
		for i, change := range []change{refresh, invalidate} {
			id := int64(i + 1)
			// No load escapes: each is overtaken while it runs.
			s.Before(func(ctx context.Context, _ []int64) error {
				s.Exec("update TABLE set price = price + 1")
				return change.apply(writer, ctx, id)
			})
			last := get(t, r, id).Price
			for range 3 {
				eventually(t, "a newer price under "+change.name, func() bool {
					price, previous := get(t, r, id).Price, last
					if last = price; price < previous {
						t.Fatalf("the price went back from %d to %d", previous, price)
					}
					return price > previous
				})
			}
			must(t, r.RefreshAndWait(t.Context(), id))
			s.Before(nil)
			eventually(t, "the key to settle", func() bool { return w.fresh(fmt.Sprint("sku:", id)) })
		}
	})
}

// idOnEachMaster returns ids of the dataset "sku", from first on, of which each master holds one.
func (w *world) idOnEachMaster(first int64) (ids []int64) {
	cluster, ok := w.RDB.(*redis.ClusterClient)
	if !ok {
		return []int64{first}
	}
	seen := map[string]bool{}
	for id := first; id < first+100; id++ {
		master, err := cluster.MasterForKey(w.t.Context(), fmt.Sprint(w.Prefix, "sku:", id))
		must(w.t, err)
		if address := master.Options().Addr; !seen[address] {
			seen[address], ids = true, append(ids, id)
		}
	}
	return ids
}

func TestReadYourWritesAndOthersFollowByAnnouncement(t *testing.T) {
	inModes(t, all, func(t *testing.T, w *world) {
		s := w.shop(1)
		writer, other := s.process(), s.process()
		price := int64(100)
		for _, change := range []change{invalidate, refreshAndWait, invalidateAll} {
			warm(w, writer, 1)
			warm(w, other, 1)
			price++
			s.Set(1, price)
			must(t, change.apply(writer, t.Context(), 1))
			wantPrice(t, writer, 1, price)

			// Each master's announcements keep their order. Once a later one has arrived from each, so has this one.
			for _, marker := range w.idOnEachMaster(1000 * price) {
				wantError(t, failure(t, other, marker), reader.ErrNotFound)
				s.Set(marker, 1)
				must(t, writer.Invalidate(t.Context(), marker))
				awaitPrice(t, other, marker, 1)
			}
			// A recheck would serve the old price once more.
			wantPrice(t, other, 1, price)
		}
	})
}

func TestALostAnnouncementIsMadeUpForByTheRecheck(t *testing.T) {
	inModes(t, func(m mode) bool { return m.local && withLoader(m) }, func(t *testing.T, w *world) {
		s := w.shop(1, ttl(time.Hour))
		writer, wire := s.tapped()
		other := s.process()
		wire.mute.Store(true)
		for i, change := range []change{refreshAndWait, invalidateAll} {
			warm(w, other, 1)
			s.Set(1, int64(i))
			wire.lost.Store(false)
			must(t, change.apply(writer, t.Context(), 1))
			wantPrice(t, writer, 1, int64(i))
			equal(t, "an announcement was lost", wire.lost.Load(), true)
			awaitPrice(t, other, 1, int64(i))
		}
	})
}

func TestAReplyOvertakenByAChangeIsNotCachedOrShared(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		s := w.shop(2)
		other := s.process()
		r, wire := s.tapped()
		for i, change := range []change{invalidate, invalidateAll} {
			id := int64(i + 1)
			warm(w, other, id)
			held, release := wire.holdRead()
			early := startGet(t.Context(), r, id)
			<-held
			s.Set(id, 50)
			must(t, change.apply(r, t.Context(), id))
			late := startGet(t.Context(), r, id)
			release()
			_, err := early()
			must(t, err)
			wantPrice(t, r, id, 50)
			got, err := late()
			must(t, err)
			equal(t, "the price read after "+change.name, got.Price, 50)
		}
	})
}

func TestACutOffProcessServesStaleAndThenRechecks(t *testing.T) {
	inModes(t, func(m mode) bool { return m.local && mixed(m) }, func(t *testing.T, w *world) {
		s := w.shop(1, ttl(time.Hour))
		r, wire := s.tapped()
		warm(w, r, 1)
		thaw := wire.freeze()
		s.Set(1, 50)
		must(t, s.process().RefreshAndWait(t.Context(), 1))
		eventually(t, "the cut to be noticed", func() bool { return promptly(t, r).Stale })
		equal(t, "the price", promptly(t, r).Value.Price, 100)

		thaw()
		eventually(t, "a confirmed read", func() bool {
			e := lookup(t, r, 1)
			if !e.Stale {
				equal(t, "the first confirmed price", e.Value.Price, 50)
			}
			return !e.Stale
		})
	})
}

func TestInvalidateAllLeavesNothingOldToServe(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		s := w.shop(20)
		r := s.process()
		_, err := r.GetMany(t.Context(), span(1, 21))
		must(t, err)
		s.Exec("update TABLE set price = 50")
		s.Set(21, 50)
		s.Fail(errBroken)
		must(t, r.InvalidateAll(t.Context()))
		wantError(t, failure(t, r, 1), reader.ErrUnavailable)
		wantError(t, failure(t, s.process(), 2), reader.ErrUnavailable)

		s.Fail(nil)
		values, err := r.GetMany(t.Context(), span(1, 21))
		must(t, err)
		for _, id := range span(1, 21) {
			equal(t, "the price", values[id].Price, 50)
		}
	})
}

// history checks reads against writes, where a key's price only grows.
type history struct {
	t        *testing.T
	floor    [4]atomic.Int64 // by id: the writing process may read nothing lower
	advances []*atomic.Int64 // by watcher: how many of its reads found a newer price
}

// watch reads ids 1 to 3 until the test ends, and checks that none goes back.
func (h *history) watch(r *skuReader, isWriter bool) (stop func()) {
	var last [4]int64
	advances := new(atomic.Int64)
	h.advances = append(h.advances, advances)
	return keep(h.t, 10*time.Millisecond, func() {
		least, previous := last, last
		for id := range least {
			if isWriter {
				least[id] = max(least[id], h.floor[id].Load())
			}
		}
		values, err := r.GetMany(context.Background(), span(1, 3))
		if err != nil || len(values) != 3 {
			h.t.Errorf("got %v, %v", values, err)
		}
		for id, value := range values {
			if last[id] = value.Price; value.Price < least[id] {
				h.t.Errorf("id %d went back from %d to %d (in the writing process: %t)", id, least[id], value.Price, isWriter)
			}
		}
		if last != previous && previous != [4]int64{} {
			advances.Add(1)
		}
	})
}

// whileWatched calls write at least n times. It goes on until every watcher has
// seen the prices move three times, which shows that reads ran among the writes.
func (h *history) whileWatched(n int, write func()) {
	h.t.Helper()
	for _, advances := range h.advances {
		advances.Store(0)
	}
	for range n {
		write()
	}
	for _, advances := range h.advances {
		eventually(h.t, "reads among the writes", func() bool {
			if advances.Load() >= 3 {
				return true
			}
			write()
			return false
		})
	}
}

// write raises a price, and announces it in one of the ways.
func (h *history) write(s shop, r *skuReader, random *rand.Rand, price int64) {
	id := 1 + random.Int64N(3)
	change := []change{refresh, refresh, refreshAndWait, refreshAndWait, invalidate, invalidate, invalidateAll}[random.IntN(7)]
	s.Set(id, price)
	must(h.t, change.apply(r, h.t.Context(), id))
	if change.name != refresh.name {
		h.floor[id].Store(price)
	}
}

func (h *history) settle(s shop, readers ...*skuReader) {
	truth, err := s.Load(h.t.Context(), span(1, 3))
	must(h.t, err)
	for _, r := range readers {
		for id, row := range truth {
			awaitPrice(h.t, r, id, row.Price)
		}
	}
}

func TestNoReadGoesBackUnderRandomChanges(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		s := w.shop(3, func(def *skuDef) { def.Hot.IDs = []int64{1} })
		writer, other := s.process(), s.process()
		h := &history{t: t}
		stops := []func(){h.watch(writer, true), h.watch(writer, true), h.watch(other, false)}
		random, price := rand.New(rand.NewPCG(1, 2)), int64(100)
		h.whileWatched(30, func() {
			price++
			h.write(s, writer, random, price)
		})
		for _, stop := range stops {
			stop()
		}
		equal(t, "loads of one key overlapped", s.Overlapped(), false)
		h.settle(s, writer, other)
	})
}
