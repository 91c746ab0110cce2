package behaviour_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/maintenance"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

type pageKey struct{ Game, Page int }

// board is the dataset "rank". Its rows are in memory, and at first pages 1 and 2 of games 1 to 12 hold 1.
type board struct {
	*testbed.Probe[pageKey, int]
	def  dataset.Def[pageKey, int]
	rows *sync.Map
}

func newBoard(t *testing.T) board {
	b := board{rows: new(sync.Map)}
	for i := range 24 {
		b.rows.Store(pageKey{1 + i/2, 1 + i%2}, 1)
	}
	b.Probe = testbed.NewProbe(t, func(_ context.Context, keys []pageKey) (map[pageKey]int, error) {
		values := map[pageKey]int{}
		for _, key := range keys {
			if value, ok := b.rows.Load(key); ok {
				values[key] = value.(int)
			}
		}
		return values, nil
	})
	b.def = dataset.Def[pageKey, int]{Name: "rank", Load: b.Load, TTL: time.Hour}
	return b
}

// indexed is a dataset as the change feed's process has it.
type indexed struct {
	*engine.Dataset
	process *engine.Process
	t       *testing.T
}

func (w *world) indexed(def dataset.Def[pageKey, int]) indexed {
	ds, err := spec.Of(def)
	must(w.t, err)
	process, err := engine.Open(w.RDB, engine.Config{Prefix: w.Prefix, Logger: w.Log.Logger()})
	must(w.t, err)
	w.t.Cleanup(process.Close)
	x := indexed{process.Dataset(ds), process, w.t}
	x.State.Follow()
	x.awaitSweep()
	return x
}

// awaitSweep waits for a worker's first sweep of the state, which removes the index of a dataset that is not watched.
func (x indexed) awaitSweep() {
	eventually(x.t, "the worker's first sweep", func() bool {
		state, err := x.State.Poll(x.t.Context())
		return err == nil && (len(state.Refreshers)+len(state.Outdated) == 0 || state.Done[fleet.Sweep] != 0)
	})
}

func (x indexed) game(game int) (string, bool) {
	x.t.Helper()
	ids, complete, err := x.Index.Find(x.t.Context(), len(x.Def.Key), []cachekey.Pattern{{Parts: []int{0}, ID: fmt.Sprint(game)}}, 100)
	must(x.t, err)
	return fmt.Sprint(ids), complete
}

func (x indexed) want(game int, want string) {
	x.t.Helper()
	if ids, complete := x.game(game); !complete || ids != want {
		x.t.Fatalf("game %d: got %s, complete %v; want %s", game, ids, complete, want)
	}
}

func (x indexed) wantIncomplete() {
	x.t.Helper()
	_, complete := x.game(1)
	equal(x.t, "complete", complete, false)
}

func (x indexed) size() int64 {
	size, err := x.Index.Size(x.t.Context())
	must(x.t, err)
	return size
}

func TestTheIndexHasEveryKeyFromBeforeItsQuery(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		b := newBoard(t)
		r, x := serve(w, b.def).process(), w.indexed(b.def)
		get(t, r, pageKey{2, 2})
		equal(t, "index keys before any is needed", len(w.Keys("*index*")), 0)

		x.wantIncomplete()
		equal(t, "a key from before the index is fresh", w.fresh("rank:2/2"), false)

		// The loader has not polled since the index began.
		b.Before(func(_ context.Context, _ []pageKey) error {
			if ids, _ := x.game(2); ids != "[2/1]" {
				t.Errorf("at the start of the query the index has %s", ids)
			}
			return nil
		})
		get(t, r, pageKey{2, 1})
		b.Before(nil)
		get(t, r, pageKey{12, 1})
		get(t, r, pageKey{1, 2})
		wantError(t, failure(t, r, pageKey{2, 9}), reader.ErrNotFound)
		x.want(2, "[2/1 2/9]")

		must(t, w.RDB.Del(t.Context(), w.Prefix+"everwarm:{rank}:index").Err())
		get(t, r, pageKey{3, 1})
		x.wantIncomplete()
		// A read may have had a key loaded again since the new index began.
		wantStaleOrIndexed := func(game, page int) {
			t.Helper()
			id := fmt.Sprint(game, "/", page)
			if w.fresh("rank:" + id) {
				if ids, _ := x.game(game); !strings.Contains(ids, id) {
					t.Errorf("%s is fresh, and the index has only %s", id, ids)
				}
			}
		}
		equal(t, "a key of a lost index is fresh", w.fresh("rank:2/1"), false)
		wantStaleOrIndexed(3, 1)

		must(t, w.RDB.Del(t.Context(), w.Prefix+"everwarm:{rank}:state").Err())
		get(t, r, pageKey{4, 1})
		x.awaitSweep()
		x.wantIncomplete()
		get(t, r, pageKey{4, 2})
		wantStaleOrIndexed(4, 1)
		if ids, complete := x.game(4); !complete || !strings.Contains(ids, "4/2") {
			t.Errorf("game 4: got %s, complete %t", ids, complete)
		}
	})
}

func TestKeysThatLeaveRedisLeaveTheIndex(t *testing.T) {
	inModes(t, perTopology, func(t *testing.T, w *world) {
		b := newBoard(t)
		b.def.NullTTL, b.def.Timeout = time.Hour, time.Minute
		r, x := serve(w, b.def).process(), w.indexed(b.def)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		x.wantIncomplete()
		keys := []pageKey{{1, 1}, {1, 2}}
		for page := range 1100 {
			keys = append(keys, pageKey{2, -page})
		}
		_, err := r.GetMany(ctx, keys)
		must(t, err)
		testbed.AwaitStores(r, keys...)
		must(t, r.Invalidate(ctx, pageKey{1, 2}))
		equal(t, "members", x.size(), 2*1102)
		// The absences leave early, since their loader would prune those that expire on time.
		expiring := w.RDB.Pipeline()
		for _, key := range w.Keys("rank:2/*") {
			expiring.PExpire(ctx, w.Prefix+key, 0)
		}
		_, err = expiring.Exec(ctx)
		must(t, err)
		eventually(t, "one key to be left", func() bool { return len(w.Keys("rank:*")) == 1 })
		hold := b.Hold()
		defer hold.Release()
		start(func() (int, error) { return r.Get(ctx, pageKey{3, 1}) })
		hold.Wait()

		must(t, x.State.Finish(ctx, fleet.Index, now())) // so that only its growth makes it due
		_, err = x.State.Poll(ctx)
		must(t, err)
		go maintenance.RunIndexer(ctx, x.Dataset)
		eventually(t, "the index to be pruned", func() bool { return x.size() == 4 })
		x.want(1, "[1/1]")
		x.want(3, "[3/1]")
	})
}

func TestASweepPrunesTheIndex(t *testing.T) {
	inModes(t, once, func(t *testing.T, w *world) {
		b := newBoard(t)
		r, x := testbed.For(w.client(), b.def), w.indexed(b.def)
		x.wantIncomplete()
		get(t, r, pageKey{1, 1})
		must(t, r.InvalidateAll(t.Context()))
		w.age("rank:1/1", time.Minute)
		get(t, r, pageKey{2, 1})

		_, err := x.State.Poll(t.Context())
		must(t, err)
		sweeper := &maintenance.Sweeper{Process: x.process}
		sweeper.Add(x.Dataset, func() bool { return true })
		go sweeper.Run(t.Context())
		eventually(t, "the sweep to end", func() bool { return x.State.State().Done[fleet.Sweep] != 0 })
		x.want(1, "[]")
		x.want(2, "[2/1]")
	})
}

func TestTheIndexTakesNoRoundTripOnOneRedis(t *testing.T) {
	inModes(t, once, func(t *testing.T, w *world) {
		b, tap := newBoard(t), w.Tap()
		x := w.indexed(b.def)
		x.wantIncomplete()
		get(t, testbed.For(w.ClientOn(tap.UniversalClient, reader.Config{}), b.def), pageKey{7, 1})
		x.want(7, "[7/1]")
		trips := tap.Trips("0/7/1/")
		if len(trips) == 0 || !trips[0].Has("rebuild:") {
			t.Fatalf("the key was not indexed in the round trip that took its lease: %v", trips)
		}
	})
}
