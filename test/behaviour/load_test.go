package behaviour_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

// promptly reads id 1 under a deadline that only a read which waits for something held can reach.
func promptly(t *testing.T, r *skuReader) reader.Entry[sku] {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 1900*time.Millisecond)
	defer cancel()
	e, err := r.Lookup(ctx, 1)
	must(t, err)
	if ctx.Err() != nil {
		t.Fatal("the read waited")
	}
	return e
}

func TestStaleReadsDoNotWaitForPostgres(t *testing.T) {
	inModes(t, all, func(t *testing.T, w *world) {
		s := w.shop(1, ttl(300*time.Millisecond))
		r := s.process()
		wantPrice(t, r, 1, 100)
		hold := s.Hold()
		s.Set(1, 50)
		eventually(t, "a stale read to start a load", func() bool { return promptly(t, r).Stale && hold.Reached() > 0 })

		for _, r := range []*skuReader{r, s.process()} {
			if e := promptly(t, r); e.Value.Price != 100 || !e.Stale || e.Age < 300*time.Millisecond {
				t.Fatalf("got %+v, want the old value, stale", e)
			}
		}
		hold.Release()
		awaitPrice(t, r, 1, 50)
	})
}

func TestStaleReadsDoNotWaitForTheQueue(t *testing.T) {
	inModes(t, withWorker, func(t *testing.T, w *world) {
		s := w.shop(1, ttl(100*time.Millisecond))
		queue, wire := tap(t, w.Redis)
		r := testbed.For(w.Client(reader.Config{Queue: queue, DisableLocal: !w.local}), s.def)
		wantPrice(t, r, 1, 100)
		thaw := wire.freeze()
		eventually(t, "an enqueue to time out", func() bool {
			return promptly(t, r).Stale && w.Log.Has("could not recheck or refresh")
		})
		s.Set(1, 50)
		thaw()
		eventually(t, "the new price", func() bool { return get(t, r, 1).Price == 50 })
	})
}

func TestStaleReadsCostRedisNoMoreThanFreshOnes(t *testing.T) {
	inModes(t, func(m mode) bool { return mixed(m) && (m.local || m.topology == sandbox.Cluster) }, func(t *testing.T, w *world) {
		s := w.shop(1)
		r, wire := s.tapped()
		warm(w, r, 1)
		cost := func(stale bool) int {
			before := wire.sent("sku:1", "asynq")
			for range 1000 {
				equal(t, "stale", lookup(t, r, 1).Stale, stale)
			}
			return wire.sent("sku:1", "asynq") - before
		}
		fresh := cost(false)
		equal(t, "fresh reads go to Redis", fresh >= 1000, !w.local)

		hold := s.Hold()
		must(t, r.Refresh(t.Context(), 1))
		hold.Wait()
		began := time.Now()
		stale := cost(true)
		// Rechecks go by time, and so many reads may make the key hot, which writes its copies. A cost for each read would be 1,000.
		if allowance := 200 + int(10*time.Since(began).Seconds()); stale > fresh+allowance {
			t.Errorf("1,000 stale reads took %d commands, and 1,000 fresh ones %d", stale, fresh)
		}
	})
}

func TestColdReadersShareOneLoadThoughTheFirstCancels(t *testing.T) {
	inModes(t, all, func(t *testing.T, w *world) {
		s := w.shop(1)
		second, secondWire := s.tapped()
		third, thirdWire := s.tapped()
		processes := []*skuReader{s.process(), second, third}
		hold := s.Hold()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		first := startGet(ctx, processes[0], 1)
		hold.Wait()
		var others []func() (sku, error)
		for i := range 99 {
			others = append(others, startGet(t.Context(), processes[i%3], 1))
		}
		eventually(t, "the other processes to ask during the load", func() bool { return secondWire.sent("sku:1") > 0 && thirdWire.sent("sku:1") > 0 })
		cancel()
		_, err := first()
		wantError(t, err, context.Canceled)

		hold.Release()
		for _, other := range others {
			got, err := other()
			must(t, err)
			equal(t, "the value", got, sku{ID: 1, Name: "sku 1", Price: 100})
		}
		equal(t, "queries", s.Calls(), 1)
	})
}

func TestOneLoadForEachExpiry(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		const life = 400 * time.Millisecond
		s := w.shop(1, ttl(life))
		if w.remote {
			def := s.Def()
			def.TTL = life
			w.Worker(def)
		}
		processes := []*skuReader{s.process(), s.process(), s.process()}
		began := time.Now()
		eventually(t, "four expiries", func() bool {
			for _, r := range processes {
				wantPrice(t, r, 1, 100)
			}
			return s.Calls() >= 5
		})
		if loads, most := s.Calls(), 1+int(time.Since(began)/(life*9/10)); loads > most || s.Overlapped() {
			t.Errorf("%d loads where %d are due; overlapped: %t", loads, most, s.Overlapped())
		}
	})
}

func TestASlowLoadKeepsItsLease(t *testing.T) {
	inModes(t, func(m mode) bool { return m.local && mixed(m) }, func(t *testing.T, w *world) {
		s := w.shop(1, func(def *skuDef) { def.Timeout = time.Minute })
		hold := s.Hold()
		first := startGet(t.Context(), s.process(), 1)
		hold.Wait()
		rival := s.Def()
		rival.Timeout = time.Minute
		second := startGet(t.Context(), testbed.For(w.client(), rival), 1)

		lease := w.Prefix + "rebuild:{" + w.Prefix + "sku:1}"
		life := w.RDB.PTTL(t.Context(), lease).Val()
		if life <= 0 || life > 10*time.Second {
			t.Fatalf("the lease lasts %v", life)
		}
		for range 2 {
			must(t, w.RDB.PExpire(t.Context(), lease, time.Hour).Err())
			eventually(t, "the lease to be renewed", func() bool { return w.RDB.PTTL(t.Context(), lease).Val() <= 10*time.Second })
		}
		hold.Release()
		for _, result := range []func() (sku, error){first, second} {
			_, err := result()
			must(t, err)
		}
		equal(t, "queries", s.Calls(), 1)
	})
}

func TestADeadHoldersLeasePassesOnAndItsLateLoadIsRefused(t *testing.T) {
	inModes(t, perTopology, func(t *testing.T, w *world) {
		table := testbed.NewTable(t, database(t), 1)
		slow := testbed.NewProbe(t, table.Load)
		hold := slow.Hold()
		rdb, wire := tap(t, w.Redis)
		late := startGet(t.Context(), testbed.For(w.ClientOn(rdb, reader.Config{}), skuDef{Name: "sku", Load: slow.Load, Timeout: time.Minute}), 1)
		hold.Wait()
		thaw := wire.freeze()

		table.Set(1, 50)
		r := serve(w, table.Def()).process()
		wantPrice(t, r, 1, 50) // within the default timeout, which is the promised 10 s
		stored := w.Raw("sku:1")

		thaw()
		hold.Release()
		_, err := late()
		must(t, err)
		equal(t, "the envelope", w.Raw("sku:1"), stored)
		wantPrice(t, r, 1, 50)
	})
}

func TestColdMissesOfDifferentKeysShareQueries(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		s := w.shop(800, func(def *skuDef) { def.MaxConcurrent = 1 })
		r := s.process()
		hold := s.Hold()
		var results []func() (sku, error)
		for _, id := range span(1, 200) {
			results = append(results, startGet(t.Context(), r, id))
		}
		hold.Wait()
		hold.Release()
		for i, result := range results {
			got, err := result()
			must(t, err)
			equal(t, "the id", got.ID, int64(i+1))
		}
		single := s.Calls()
		if single > 50 {
			t.Errorf("200 concurrent misses took %d queries", single)
		}

		values, err := r.GetMany(t.Context(), append(span(1, 810), 1, 300))
		must(t, err)
		equal(t, "values", len(values), 800)
		if batches := s.Batches()[single:]; len(batches) > 10 || slices.Max(batches) > cachekey.MaxBatch {
			t.Errorf("610 misses of one call were loaded as %v", batches)
		}
		for _, id := range span(1, 800) {
			equal(t, "the id", values[id].ID, id)
			equal(t, "loads", s.Loads(id), 1)
		}
	})
}

func TestBatchLimitsAQuery(t *testing.T) {
	inModes(t, once, func(t *testing.T, w *world) {
		s := w.shop(50, func(def *skuDef) { def.Batch = 7 })
		values, err := s.process().GetMany(t.Context(), span(1, 50))
		must(t, err)
		equal(t, "values", len(values), 50)
		equal(t, "the largest batch", slices.Max(s.Batches()), 7)
	})
}

func TestAHeavyQueryDoesNotTimeOutForBeingBatched(t *testing.T) {
	// Each id takes a twentieth of the timeout, so 30 in one query cannot finish.
	const query, timeout = "select key.id as id, 'x' as name, 100 as price from pg_sleep(0.1 + 0 * key.id)", 2 * time.Second
	inModes(t, once, func(t *testing.T, w *world) {
		db := testbed.Pool(t, servers.Postgres(t).URL())
		fromGo := skuDef{Name: "go", Timeout: timeout, Load: postgres.Load[int64, sku](db, query)}
		fromSQL := &spec.Dataset{Def: spec.Def{Name: "sql", Timeout: timeout}, Key: cachekey.Shape{{Name: "id", Type: cachekey.Int}}}
		pgsql.SQL{Key: fromSQL.Key, Query: query}.Bind(db, fromSQL)

		for name, source := range map[string]dataset.Source{"go": fromGo, "sql": fromSQL} {
			counts := w.WorkerOn(w.RDB, worker.Config{Guard: dataset.Guard{MaxConcurrent: 4}}, source).Counts
			must(t, testbed.For(w.client(), skuDef{Name: name}).Refresh(t.Context(), span(1, 30)...))
			eventually(t, "every id to be loaded", func() bool { return len(w.Keys(name+":*")) == 30 })
			equal(t, name+": failed keys", counts.Of(dataset.KeyFailed), 0)
		}
	})
}

func TestASlowKeyHoldsUpNoOther(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		s := w.shop(2)
		r := s.process()
		hold := s.Hold()
		slow := startGet(t.Context(), r, 1)
		hold.Wait()
		s.Hold().Release()
		wantPrice(t, r, 2, 100)
		equal(t, "the slow key", w.Raw("sku:1"), "")
		hold.Release()
		_, err := slow()
		must(t, err)
	})
}

func TestAnAbandonedBurstOfHeavyKeysFailsNoLaterRead(t *testing.T) {
	inModes(t, once, func(t *testing.T, w *world) {
		heavy := &spec.Dataset{Def: spec.Def{Name: "sku"}, Key: cachekey.Shape{{Name: "id", Type: cachekey.Int}}}
		query := "select key.id as id, 'x' as name, 100 as price from pg_sleep(0.3 + 0 * key.id)"
		db, err := postgres.Open(t.Context(), servers.Postgres(t).URL(), 8)
		must(t, err)
		t.Cleanup(db.Close)
		pgsql.SQL{Key: heavy.Key, Query: query}.Bind(db, heavy)
		counts, r := w.Worker(heavy).Counts, testbed.For(w.client(), skuDef{Name: "sku"})

		ctx, cancel := context.WithCancel(t.Context())
		burst := start(func() (map[int64]sku, error) { return r.GetMany(ctx, span(1, 5000)) })
		eventually(t, "the burst to be under way", func() bool { return counts.Of(dataset.KeyLoaded) >= 12 })
		cancel()
		_, err = burst()
		wantError(t, err, context.Canceled)

		var reads []func() (map[int64]sku, error)
		for first := int64(6000); first < 6032; first += 8 {
			reads = append(reads, start(func() (map[int64]sku, error) { return r.GetMany(t.Context(), span(first, first+7)) }))
		}
		for _, read := range reads {
			_, err := read()
			must(t, err)
		}
	})
}
