package behaviour_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/jobs"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

// versioned is one version of the dataset "word". Every key's value is the version.
type versioned struct {
	*testbed.Probe[int64, string]
	def dataset.Def[int64, string]
}

func version(t *testing.T, name string) versioned {
	probe := computed(t, func(int64) string { return name })
	return versioned{probe, dataset.Def[int64, string]{Name: "word", Load: probe.Load, Version: name, TTL: time.Hour}}
}

func TestANewDefinitionTakesOverAndARollbackWorks(t *testing.T) {
	inModes(t, perTopology, func(t *testing.T, w *world) {
		ctx, v1, v2 := t.Context(), version(t, ""), version(t, "2")
		first := w.Worker(v1.def)
		r := testbed.For(w.client(), testbed.Remote(v1.def))
		warm(w, r, 1)

		second := w.Worker(v2.def)
		equal(t, "an older value is fresh", w.fresh("word:1"), false)
		awaitValue(t, r, 1, "2")

		// An old refresher that restarts changes nothing, and does no work.
		first.Stop()
		restarted, calls := w.Worker(v1.def), v1.Calls()
		equal(t, "the value is fresh after an old refresher has started", w.fresh("word:1"), true)
		for id := range int64(20) {
			equal(t, "a cold key", get(t, r, 100+id), "2")
			must(t, r.RefreshAndWait(ctx, 1))
		}
		equal(t, "the old loader's calls", v1.Calls(), calls)
		must(t, restarted.Ready())

		// Nor does the loss of the dataset's state, whoever polls first.
		must(t, w.RDB.Del(ctx, w.Prefix+"everwarm:{word}:state", w.Prefix+"everwarm:{word}:refreshers").Err())
		eventually(t, "both to register again", func() bool { return w.RDB.ZCard(ctx, w.Prefix+"everwarm:{word}:refreshers").Val() == 2 })
		equal(t, "a cold key after a flush", get(t, r, 200), "2")
		equal(t, "the old loader's calls", v1.Calls(), calls)

		second.Stop()
		awaitValue(t, r, 200, "")
	})
}

func TestAnOutdatedRefresherLosesNoJobAndDoesNoMaintenance(t *testing.T) {
	inModes(t, once, func(t *testing.T, w *world) {
		ctx, v1, v2 := t.Context(), version(t, "1"), version(t, "2")
		v1.def.Hot.IDs = []int64{7}
		old := w.Worker(v1.def)
		eventually(t, "the pinned key", func() bool { return w.fresh("word:7") })
		hold := v1.Hold()
		r := testbed.For(w.client(), testbed.Remote(v1.def))
		must(t, r.Refresh(ctx, 1))
		hold.Wait()

		w.Worker(v2.def)
		hold.Release()
		awaitValue(t, r, 1, "2")

		// These jobs have no retries, and come before the old refresher need have polled.
		calls, queue := v1.Calls(), asynq.NewClientFromRedisClient(w.RDB)
		for id := range 30 {
			task, err := jobs.Refresh{Dataset: "word", IDs: []string{strconv.Itoa(10 + id)}}.Task(w.Prefix)
			must(t, err)
			_, err = queue.EnqueueContext(ctx, task, asynq.MaxRetry(0))
			must(t, err)
		}
		eventually(t, "every job to be done", func() bool { return len(w.Keys("word:[1-3][0-9]")) == 30 })
		eventually(t, "the old refresher to say that it stands by", func() bool { return w.Log.Has("stands by") })
		equal(t, "the old loader's calls", v1.Calls(), calls)
		equal(t, "the key that only the old definition pins is fresh", w.fresh("word:7"), false)
		must(t, old.Ready())
	})
}

type (
	narrow struct{ Name string }
	wide   struct{ Name, Colour string }
)

func TestAReaderGetsTheNewShapeWithOneLoad(t *testing.T) {
	inModes(t, perTopology, func(t *testing.T, w *world) {
		before, after := computed(t, func(int64) narrow { return narrow{"a"} }), computed(t, func(int64) wide { return wide{"a", "red"} })
		w.Worker(dataset.Def[int64, narrow]{Name: "paint", Load: before.Load, TTL: time.Hour})
		r := testbed.For(w.client(), dataset.Def[int64, wide]{Name: "paint"})
		wantError(t, failure(t, r, 1), reader.ErrSchema, "Colour")

		w.Worker(dataset.Def[int64, wide]{Name: "paint", Load: after.Load, TTL: time.Hour, Version: "2"})
		equal(t, "the value", get(t, testbed.For(w.client(), dataset.Def[int64, wide]{Name: "paint"}), 1), wide{"a", "red"})
		awaitValue(t, r, 1, wide{"a", "red"})
		equal(t, "loads", after.Loads(1), 1)
	})
}

func TestReadersWithALoaderCountAsRefreshers(t *testing.T) {
	inModes(t, func(m mode) bool { return mixed(m) && withLoader(m) }, func(t *testing.T, w *world) {
		ctx, v1, v2 := t.Context(), version(t, "1"), version(t, "2")
		old := testbed.For(w.client(), v1.def)
		warm(w, old, 1)

		client := w.client()
		current := testbed.For(client, v2.def)
		equal(t, "a cold key of the outdated reader", get(t, old, 2), "1")
		equal(t, "a cold key of an old reader that starts now", get(t, testbed.For(w.client(), v1.def), 2), "1")
		equal(t, "what they stored", w.Raw("word:2"), "")
		awaitValue(t, old, 1, "2") // which the current reader has rebuilt for it

		equal(t, "a cold key of the current reader", get(t, current, 3), "2")
		must(t, old.RefreshAndWait(ctx, 3))
		equal(t, "what an outdated RefreshAndWait leaves", w.Raw("word:3"), "")
		loads := v1.Loads(2)
		must(t, old.Invalidate(ctx, 2))
		get(t, old, 2)
		equal(t, "loads after Invalidate", v1.Loads(2), loads+1)

		must(t, client.Close())
		awaitValue(t, old, 1, "1")
	})
}

func TestAReaderWhoseLoaderIsAheadOfTheRefreshersStoresNothing(t *testing.T) {
	inModes(t, once, func(t *testing.T, w *world) {
		before, after := computed(t, func(int64) narrow { return narrow{"a"} }), computed(t, func(int64) wide { return wide{"a", "red"} })
		oldDef := dataset.Def[int64, narrow]{Name: "paint", Load: before.Load, TTL: time.Hour}
		newDef := dataset.Def[int64, wide]{Name: "paint", Load: after.Load, TTL: time.Hour, Version: "2"}
		w.Worker(oldDef)
		r := testbed.For(w.Client(reader.Config{DisableLocal: true}), newDef)
		equal(t, "a cold key", get(t, r, 1), wide{"a", "red"})
		eventually(t, "the refresher to load it for others", func() bool { return w.fresh("paint:1") })
		stored := w.Raw("paint:1")
		equal(t, "a key of the old shape", get(t, r, 1), wide{"a", "red"})
		equal(t, "what Redis holds", w.Raw("paint:1"), stored)

		// The reader has not used up its definition's turn.
		w.Worker(newDef)
		eventually(t, "the new shape to be stored", func() bool { return lookup(t, r, 1).Source == reader.FromRedis })
	})
}

func TestATakeoverWithAnotherKeyServesNoOldValue(t *testing.T) {
	inModes(t, once, func(t *testing.T, w *world) {
		type swapped struct{ Page, Game int }
		get(t, testbed.For(w.client(), dataset.Def[pageKey, int]{Name: "rank", Load: computed(t, func(k pageKey) int { return k.Game }).Load}), pageKey{1, 2})
		load := func(_ context.Context, keys []swapped) (map[swapped]int, error) {
			return map[swapped]int{keys[0]: keys[0].Game}, nil
		}
		equal(t, "the game", get(t, testbed.For(w.client(), dataset.Def[swapped, int]{Name: "rank", Load: load, Version: "2"}), swapped{1, 2}), 2)
	})
}

// Beside the refresher's load, it would read a newer row than the one that is then stored.
func TestAnOutdatedReaderWaitsForALoadThatIsRunning(t *testing.T) {
	inModes(t, once, func(t *testing.T, w *world) {
		v1, v2 := version(t, "1"), version(t, "2")
		w.Worker(v2.def)
		old, hold := testbed.For(w.client(), v1.def), v2.Hold()
		must(t, old.Refresh(t.Context(), 1))
		hold.Wait()
		read := start(func() (string, error) { return old.Get(t.Context(), 1) })
		eventually(t, "the reader to wait for the lease", func() bool { return strings.HasPrefix(w.Raw("rebuild:{"+w.Prefix+"word:1}"), "eww") })
		hold.Release()
		value, err := read()
		must(t, err)
		equal(t, "the value", value, "2")
		equal(t, "the outdated loader's calls", v1.Calls(), 0)
	})
}

func TestAClientLoadsADatasetByOneDefinition(t *testing.T) {
	inModes(t, once, func(t *testing.T, w *world) {
		client, v1 := w.client(), version(t, "1")
		first := testbed.For(client, v1.def)
		for _, other := range []string{"2", ""} {
			if _, err := reader.For(client.Client, version(t, other).def); err == nil || !strings.Contains(err.Error(), "another Version") {
				t.Errorf("the version %q gave %v", other, err)
			}
		}
		for id, r := range []*reader.Reader[int64, string]{first, testbed.For(client, v1.def), testbed.For(client, testbed.Remote(v1.def))} {
			equal(t, "the value", get(t, r, int64(id%2)), "1")
		}
	})
}
