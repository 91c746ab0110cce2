package behaviour_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/reader"
)

const hotRate = 20

func pin(copies int, ids ...int64) func(*skuDef) {
	return func(def *skuDef) { def.Hot = dataset.Hot[int64]{IDs: ids, Copies: copies} }
}

func (s shop) detector() *skuReader {
	return testbed.For(s.w.Client(reader.Config{DisableLocal: !s.w.local, HotKeyRate: hotRate}), s.def)
}

// heat reads an id, a pause apart, until stop is called.
func heat(t *testing.T, r *skuReader, id int64, pause time.Duration) (stop func()) {
	return keep(t, pause, func() {
		if _, err := r.Get(context.Background(), id); err != nil {
			t.Error(err)
		}
	})
}

func (w *world) copies(key string) int { return len(w.Keys(key + ":*")) }

func TestAKeyIsHotByTheFleetsTotal(t *testing.T) {
	inModes(t, onCluster, func(t *testing.T, w *world) {
		s := w.shop(2, ttl(time.Hour))
		const pause = 3 * time.Second / hotRate // a third of the threshold
		heat(t, s.detector(), 2, pause)
		eventually(t, "reads of the key that stays cold", func() bool { return s.Loads(2) > 0 })
		for range 8 {
			heat(t, s.detector(), 1, pause)
		}
		eventually(t, "the key's copies", func() bool {
			n := int(w.Header("sku:1").Copies)
			return n > 0 && w.copies("sku:1") == n
		})
		masters := map[string]bool{}
		for _, key := range w.Keys("sku:1:*") {
			master, err := w.RDB.(*redis.ClusterClient).MasterForKey(t.Context(), w.Prefix+key)
			must(t, err)
			masters[master.Options().Addr] = true
			equal(t, "a copy's Redis TTL", w.RDB.PTTL(t.Context(), w.Prefix+key).Val(), -1)
		}
		equal(t, "masters with a copy", len(masters), 3)
		equal(t, "copies of the key that one client reads", w.copies("sku:2"), 0)
		equal(t, "loads", s.Loads(1), 1)
	})
}

func TestAKeyThatCoolsChangesAndHeatsAgainIsNeverOld(t *testing.T) {
	inModes(t, onCluster, func(t *testing.T, w *world) {
		s := w.shop(1, ttl(time.Hour))
		r := s.detector()
		stop := heat(t, r, 1, 10*time.Millisecond)
		eventually(t, "promotion", func() bool { return w.Raw("sku:1:1") != "" && w.Header("sku:1").Copies > 0 })
		stop()
		orphan, copies := w.Raw("sku:1:1"), int(w.Header("sku:1").Copies)
		eventually(t, "demotion", func() bool { return w.Header("sku:1").Copies == 0 && w.copies("sku:1") == 0 })

		s.Set(1, 50)
		must(t, r.RefreshAndWait(t.Context(), 1))
		for n := range copies {
			w.put(fmt.Sprint("sku:1:", n+1), orphan)
		}
		after := 0
		eventually(t, "promotion, and reads after it", func() bool {
			for range 5 {
				wantPrice(t, r, 1, 50)
			}
			after += min(int(w.Header("sku:1").Copies), 1)
			return after > 10
		})
		equal(t, "loads", s.Loads(1), 2)
	})
}

func TestOnOneRedisHotKeysAreOnlyReported(t *testing.T) {
	inModes(t, func(m mode) bool { return perTopology(m) && m.topology != sandbox.Cluster }, func(t *testing.T, w *world) {
		s := w.shop(1)
		r := s.detector()
		for range 4 { // One caller alone may be too slow on a busy machine.
			heat(t, r, 1, 20*time.Millisecond)
		}
		eventually(t, "the report", func() bool { return s.worker.Counts.Level(dataset.HotKeys) == 1 })
		equal(t, "copies", w.copies("sku:1")+int(w.Header("sku:1").Copies), 0)
	})
}

func TestAPinnedKeyIsKeptWarmAndReadFromItsCopies(t *testing.T) {
	inModes(t, func(m mode) bool { return m.remote && !m.local }, func(t *testing.T, w *world) {
		s := w.shop(1, pin(4, 1))
		eventually(t, "copies that no read asked for", func() bool { return w.copies("sku:1") == 4 })
		r, wire := s.tapped()
		eventually(t, "a read of each copy", func() bool {
			wantPrice(t, r, 1, 100)
			return min(wire.sent("sku:1:1"), wire.sent("sku:1:2"), wire.sent("sku:1:3"), wire.sent("sku:1:4")) > 0
		})

		s.Set(1, 50)
		must(t, r.RefreshAndWait(t.Context(), 1))
		for _, key := range []string{"sku:1:1", "sku:1:2", "sku:1:3", "sku:1:4"} {
			eventually(t, key+" to follow", func() bool { return w.Header(key).Version == w.Header("sku:1").Version })
		}
		s.Hold()
		must(t, r.Invalidate(t.Context(), 1))
		equal(t, "the payload after Invalidate", w.Raw("sku:1"), "")
		eventually(t, "the copies to go", func() bool { return w.copies("sku:1") == 0 })
	})
}

func TestFewerCopiesNeedNoLoadAndServeNothingOld(t *testing.T) {
	inModes(t, perTopology, func(t *testing.T, w *world) {
		s := w.shop(1, pin(8, 1))
		r := s.process()
		eventually(t, "8 copies", func() bool { return get(t, r, 1).Price == 100 && w.copies("sku:1") == 8 })
		s.worker.Stop()
		def := s.Def()
		pin(4, 1)(&def)
		w.Worker(def)
		eventually(t, "4 copies", func() bool { return get(t, r, 1).Price == 100 && w.copies("sku:1") == 4 })
		equal(t, "loads", s.Calls(), 1)

		s.Set(1, 50)
		must(t, r.RefreshAndWait(t.Context(), 1))
		for range 50 {
			wantPrice(t, r, 1, 50)
		}
		equal(t, "loads", s.Calls(), 2)
	})
}

func TestCopiesThatAWriterLeftBehindAreNeverReadAndGetRepaired(t *testing.T) {
	inModes(t, func(m mode) bool { return withLoader(m) && !m.local }, func(t *testing.T, w *world) {
		s := w.shop(1, pin(3, 1))
		writer := s.process()
		wantPrice(t, writer, 1, 100)
		old := w.Raw("sku:1")
		s.Set(1, 50)
		must(t, writer.RefreshAndWait(t.Context(), 1))
		current := w.Raw("sku:1")
		w.put("sku:1:1", old)
		w.put("sku:1:2", current[:envelope.HeaderSize]+old[envelope.HeaderSize:])
		must(t, w.RDB.Del(t.Context(), w.Prefix+"sku:1:3").Err())

		r := s.process()
		eventually(t, "the repair", func() bool {
			wantPrice(t, r, 1, 50)
			return w.Raw("sku:1:1") == current && w.Raw("sku:1:2") == current && w.Raw("sku:1:3") == current
		})
		equal(t, "loads", s.Calls(), 2)
	})
}

func TestAHotKeyThatIsRewrittenWithoutPauseNeverGoesBack(t *testing.T) {
	inModes(t, func(m mode) bool { return withLoader(m) && (!m.local || m.topology == sandbox.Cluster) }, func(t *testing.T, w *world) {
		var version atomic.Int64
		probe := computed(t, func(int64) sku { return sku{Price: version.Add(1)} })
		s := serve(w, skuDef{Name: "sku", Load: probe.Load, Hot: dataset.Hot[int64]{IDs: span(1, 3), Copies: 6}})
		writer, h := s.process(), &history{t: t}
		h.watch(s.process(), false)
		h.watch(writer, true)
		random := rand.New(rand.NewPCG(3, 4))
		h.whileWatched(40, func() {
			id, floor := 1+random.Int64N(3), version.Load()+1
			must(t, writer.RefreshAndWait(t.Context(), id))
			h.floor[id].Store(floor)
		})
	})
}
