package behaviour_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

func awaitValue[K, V comparable](t *testing.T, r *reader.Reader[K, V], key K, want V) {
	t.Helper()
	eventually(t, "a fresh value", func() bool {
		e, err := r.Lookup(t.Context(), key)
		return err == nil && e.Value == want && !e.Stale
	})
}

func TestWhereChangesTheKeysThatMatchAndNoOthers(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		b, ctx := newBoard(t), t.Context()
		s := serve(w, b.def)
		r, other := s.process(), s.process()
		cached, absent, loading, unmatched := pageKey{2, 1}, pageKey{2, 9}, pageKey{2, 2}, []pageKey{{12, 1}, {1, 2}}
		for _, key := range append(unmatched, cached) {
			warm(w, r, key)
			warm(w, other, key)
		}
		wantError(t, failure(t, r, absent), reader.ErrNotFound)
		hold := b.Hold()
		waiting := start(func() (int, error) { return other.Get(ctx, loading) })
		hold.Wait()

		for _, key := range []pageKey{cached, absent, loading} {
			b.rows.Store(key, 2)
		}
		must(t, r.InvalidateWhere(ctx, pageKey{Game: 2}, "game"))
		hold.Release()
		_, err := waiting()
		must(t, err)
		for _, key := range []pageKey{cached, absent, loading} {
			equal(t, "the value after InvalidateWhere", get(t, r, key), 2)
			awaitValue(t, other, key, 2)
		}

		b.rows.Store(absent, 3)
		must(t, r.RefreshWhere(ctx, pageKey{Page: 9}, "Page"))
		loaded := w.Header("rank:2/1").Version
		eventually(t, "the key to be rebuilt with no read", func() bool { return w.fresh("rank:2/9") })
		awaitValue(t, other, absent, 3)
		equal(t, "the version of a key of another page", w.Header("rank:2/1").Version, loaded)
		for _, key := range unmatched {
			equal(t, "stale", lookup(t, r, key).Stale, false)
			equal(t, "loads of a key that does not match", b.Loads(key), 1)
		}
	})
}

func TestWhereTakesTextAsText(t *testing.T) {
	inModes(t, once, func(t *testing.T, w *world) {
		type key struct{ Region, Lang string }
		probe := computed(t, func(key) int { return 1 })
		r := serve(w, dataset.Def[key, int]{Name: "feed", Load: probe.Load}).process()
		regions := []string{"*", "e?", "eu", "[e]u", `\`, "a/b", "a", "", "{x}:1"}
		for _, region := range regions {
			get(t, r, key{region, "a"})
		}
		eventually(t, "the jobs of slow reads to end", func() bool { return w.tasks() == 0 })
		for i, region := range regions {
			must(t, r.InvalidateWhere(t.Context(), key{Region: region}, "region"))
			equal(t, "keys left after "+region, len(w.Keys("feed:*")), len(regions)-1-i)
		}
		wantError(t, r.InvalidateWhere(t.Context(), key{}, "town"), reader.ErrBadKey, `no part "town"`)
		wantError(t, r.RefreshWhere(t.Context(), key{}), reader.ErrBadKey, "name at least one part")
		wantError(t, w.shop(1).process().RefreshWhere(t.Context(), 1, "id"), reader.ErrBadKey, "has several")
	})
}

func TestWhereShowsARowThatTheFilterDenied(t *testing.T) {
	inModes(t, once, func(t *testing.T, w *world) {
		b, key := newBoard(t), pageKey{2, 9}
		b.def.Bloom = &dataset.Bloom{WritesAnnounced: true, FalsePositiveRate: 0.0001}
		b.def.Keys = func(context.Context) iter.Seq2[pageKey, error] {
			return func(yield func(pageKey, error) bool) {
				b.rows.Range(func(key, _ any) bool { return yield(key.(pageKey), nil) })
			}
		}
		r := serve(w, b.def).process()
		awaitFilter := func() {
			eventually(t, "the filter to deny a key", func() bool {
				key.Page++
				e, _ := r.Lookup(t.Context(), key)
				return e.Source == reader.FromFilter
			})
		}
		awaitFilter()
		b.rows.Store(key, 2)
		must(t, r.InvalidateWhere(t.Context(), key, "game"))
		equal(t, "the new row", get(t, r, key), 2)
		awaitFilter()
	})
}

func TestAnInvalidateWhereThatFailsIsMadeGood(t *testing.T) {
	t.Parallel()
	w := newWorld(t, sandboxtest.Redis(t, sandbox.RedisOptions{}), mode{sandbox.Single, true, false})
	b, key := newBoard(t), pageKey{2, 1}
	r := testbed.For(w.client(), b.def)
	warm(w, r, key)
	b.rows.Store(key, 2)
	must(t, w.RDB.Do(t.Context(), "acl", "setuser", "default", "-scan").Err())
	wantError(t, r.InvalidateWhere(t.Context(), key, "game"), reader.ErrUnavailable, "scan")
	equal(t, "the value", get(t, r, key), 2)
}

func TestWhereRefusesToScanAClusterWhoseSlotsAreMoving(t *testing.T) {
	t.Parallel()
	w := newWorld(t, sandboxtest.Redis(t, sandbox.RedisOptions{Topology: sandbox.Cluster}), mode{sandbox.Cluster, true, false})
	ctx, r := t.Context(), testbed.For(w.client(), newBoard(t).def)
	masters, err := w.Redis.Masters(ctx)
	must(t, err)
	from, to := masters[0].Client(), masters[1].Client()
	defer from.Close()
	defer to.Close()
	moved := 0
	for _, slot := range []int{1, 8000, 16000} { // one of them is this master's
		if from.Do(ctx, "cluster", "setslot", slot, "migrating", to.ClusterMyID(ctx).Val()).Err() == nil {
			moved = slot
		}
	}
	wantError(t, r.RefreshWhere(ctx, pageKey{}, "game"), reader.ErrUnavailable, "slots are moving")
	must(t, from.Do(ctx, "cluster", "setslot", moved, "stable").Err())
	must(t, r.RefreshWhere(ctx, pageKey{}, "game"))
}

func BenchmarkInvalidateWhere(b *testing.B) {
	for _, others := range []int{1000, 1_000_000} {
		fleet := testbed.New(b, sandboxtest.Redis(b, sandbox.RedisOptions{}))
		for first := 0; first < others; first += 1000 {
			must(b, fleet.RDB.Eval(b.Context(), "for i = ARGV[2], ARGV[2] + 999 do redis.call('SET', ARGV[1] .. 'rank:3/' .. i, '') end return 1", nil, fleet.Prefix, first).Err())
		}
		load := func(_ context.Context, keys []pageKey) (map[pageKey]int, error) {
			return map[pageKey]int{keys[0]: 1}, nil
		}
		r := testbed.For(fleet.Client(reader.Config{}), dataset.Def[pageKey, int]{Name: "rank", Load: load})
		b.Run(fmt.Sprint("1 of ", others), func(b *testing.B) {
			for b.Loop() {
				_, err := r.Get(b.Context(), pageKey{2, 1})
				must(b, errors.Join(err, r.InvalidateWhere(b.Context(), pageKey{Game: 2}, "game")))
			}
		})
	}
}
