package behaviour_test

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestEveryCallObeysItsContextWithAFrozenRedis(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		r, wire := w.shop(2).tapped()
		warm(w, r, 1)
		wire.freeze()
		calls := []change{
			refresh, refreshAndWait, invalidate, invalidateAll,
			{"Get", func(r *skuReader, ctx context.Context, ids ...int64) error {
				_, err := r.Get(ctx, ids[0])
				return err
			}},
			{"GetMany", func(r *skuReader, ctx context.Context, ids ...int64) error {
				_, err := r.GetMany(ctx, ids)
				return err
			}},
		}
		// A call that outlasted its context would report Redis's failure instead, or load by itself.
		var running sync.WaitGroup
		for _, call := range calls {
			timed, stop := context.WithTimeout(t.Context(), 20*time.Millisecond)
			defer stop()
			cancelled, cancel := context.WithCancel(t.Context())
			time.AfterFunc(20*time.Millisecond, cancel)
			for want, ctx := range map[error]context.Context{context.DeadlineExceeded: timed, context.Canceled: cancelled} {
				running.Go(func() {
					if err := call.apply(r, ctx, 2); !errors.Is(err, want) {
						t.Errorf("%s: got %v, want %v", call.name, err, want)
					}
				})
			}
		}
		running.Wait()
		equal(t, "the calls outlasted the connection", w.Log.Has("cut off"), false)
	})
}

func TestALoadersPanicFailsOnlyItsOwnLoad(t *testing.T) {
	inModes(t, all, func(t *testing.T, w *world) {
		s := w.shop(1)
		r := s.process()
		waiting := make(chan struct{})
		s.Before(func(context.Context, []int64) error {
			s.Before(nil)
			<-waiting
			panic("boom")
		})
		var results []func() (sku, error)
		for range 50 {
			results = append(results, startGet(t.Context(), r, 1))
		}
		eventually(t, "the load", func() bool { return s.Calls() > 0 })
		close(waiting)
		for _, result := range results {
			if got, err := result(); err != nil {
				wantError(t, err, reader.ErrUnavailable, "boom")
			} else {
				equal(t, "the price", got.Price, 100)
			}
		}
		wantPrice(t, r, 1, 100)
		equal(t, "the panic is logged", w.Log.Has("boom"), true)
	})
}

func TestBadIDsInABatchFailNoOthers(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		// Postgres fails the whole query for a division by zero.
		const query = "select key.id as id, 'x' as name, 100 / (key.id > 0)::int as price"
		r := serve(w, skuDef{Name: "sku", Load: postgres.Load[int64, sku](database(t), query)}).process()
		for i, bad := range [][]int64{{-1}, {-2, -3, -4, -5}} {
			good := span(int64(100*i+1), int64(100*i+40))
			values, err := r.GetMany(t.Context(), slices.Concat(bad, good))
			wantError(t, err, reader.ErrUnavailable, "division by zero")
			failed, _ := errors.AsType[dataset.KeyErrors[int64]](err)
			if len(failed) != len(bad) || len(values) != len(good) {
				t.Errorf("with the bad ids %v, these failed: %v", bad, slices.Sorted(maps.Keys(failed)))
			}
		}
	})
}

func TestALoaderCanFailSingleKeys(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		r := serve(w, dataset.Def[int64, string]{Name: "word", Load: func(context.Context, []int64) (map[int64]string, error) {
			return map[int64]string{1: "one"}, dataset.KeyErrors[int64]{2: errBroken, 3: reader.ErrNotFound}
		}}).process()
		values, err := r.GetMany(t.Context(), span(1, 4))
		failed, _ := errors.AsType[dataset.KeyErrors[int64]](err)
		if !maps.Equal(values, map[int64]string{1: "one"}) || len(failed) != 2 {
			t.Fatalf("got %v, %v", values, err)
		}
		wantError(t, failed[2], reader.ErrUnavailable, errBroken.Error())
		wantError(t, failure(t, r, 4), reader.ErrNotFound)
		equal(t, "what is stored for a failed key", w.Raw("word:2")+w.Raw("word:3"), "")
	})
}

type rank struct {
	Player string
	Score  *int
	Badge  []byte
	Tags   map[string]any
}

func ranks(struct{}) []rank {
	return []rank{
		{"ann", new(9), []byte{1, 2}, map[string]any{"list": []any{"a", "b"}}},
		{"bob", new(7), []byte{3}, map[string]any{"list": []any{"c"}}},
	}
}

func TestChangingAReturnedValueAffectsNobodyElse(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		var only struct{}
		s := serve(w, dataset.Def[struct{}, []rank]{Name: "top", Load: computed(t, ranks).Load})
		spoil := func(board []rank, err error) {
			if err != nil || !reflect.DeepEqual(board, ranks(only)) {
				t.Errorf("got %+v, %v", board, err)
				return
			}
			*board[0].Score, board[0].Badge[0], board[0].Tags["list"].([]any)[0], board[1].Tags["new"] = 0, 0, "z", true
			slices.Reverse(board)
		}
		for _, r := range []*reader.Reader[struct{}, []rank]{s.process(), s.process()} {
			var callers sync.WaitGroup
			for range 8 {
				callers.Go(func() {
					spoil(r.Get(t.Context(), only))
					e, err := r.Lookup(t.Context(), only)
					spoil(e.Value, err)
					values, err := r.GetMany(t.Context(), []struct{}{only})
					spoil(values[only], err)
					spoil(r.Get(t.Context(), only))
				})
			}
			callers.Wait()
		}
	})
}

func TestSharedSkipsThePrivateCopy(t *testing.T) {
	inModes(t, once, func(t *testing.T, w *world) {
		r := testbed.For(w.client(), dataset.Def[struct{}, []rank]{Name: "top", Load: computed(t, ranks).Load, Shared: true})
		eventually(t, "two reads to return the same memory", func() bool {
			first, second := get(t, r, struct{}{}), get(t, r, struct{}{})
			return &first[0] == &second[0]
		})
	})
}
