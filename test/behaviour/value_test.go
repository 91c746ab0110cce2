package behaviour_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/shopspring/decimal"

	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
)

// everySource returns a key's value from a load, from Redis, and from the nearest cache.
func everySource[K comparable, V any](s served[K, V], key K) []V {
	t := s.w.t
	first, second := s.process(), s.process()
	values := []V{get(t, first, key), get(t, second, key)}
	warm(s.w, second, key)
	return append(values, get(t, second, key))
}

func TestValuesAreTheSameFromEverySource(t *testing.T) {
	type row struct {
		Day       time.Time
		At        time.Time
		UnitPrice decimal.Decimal
		Digits    string
		Nothing   *int
	}
	const digits = "12345678901234567890.12345"
	const query = "select date '2024-03-10' as day, timestamptz '2024-03-10 01:30:00.123456-05' as at, " +
		digits + " as unit_price, " + digits + " as digits, null::int as nothing, key.id as extra"
	inModes(t, mixed, func(t *testing.T, w *world) {
		load := postgres.Load[int64, row](database(t), query)
		direct, err := load(t.Context(), []int64{1})
		must(t, err)
		want := row{
			time.Date(2024, 3, 10, 0, 0, 0, 0, time.UTC), time.Date(2024, 3, 10, 6, 30, 0, 123456000, time.UTC),
			decimal.RequireFromString(digits), digits, nil,
		}
		for i, got := range append(everySource(serve(w, dataset.Def[int64, row]{Name: "row", Load: load}), 1), direct[1]) {
			if !reflect.DeepEqual(got, want) {
				t.Errorf("read %d: got %+v, want %+v", i, got, want)
			}
		}
		untyped := get(t, testbed.For(w.client(), dataset.Def[int64, map[string]any]{Name: "row"}), 1)
		equal(t, "fields of the value as a map", len(untyped), 5)
	})
}

func TestAGoLoadersValueReadsTheSameInItsOwnProcess(t *testing.T) {
	type account struct {
		Secret string `json:"-"              msgpack:"-"`
		Note   string `json:"note,omitempty"`
		Since  time.Time
	}
	inModes(t, mixed, func(t *testing.T, w *world) {
		probe := computed(t, func(int64) account { return account{Secret: "hunter2", Since: time.Unix(1e9, 5)} })
		for _, got := range everySource(serve(w, dataset.Def[int64, account]{Name: "account", Load: probe.Load}), 1) {
			equal(t, "the value", got, account{Since: time.Unix(1e9, 5).UTC()})
		}
		raw := w.Raw("account:1")
		if strings.Contains(raw, "hunter2") || !strings.Contains(raw, "note") {
			t.Errorf("Redis holds %q", raw)
		}
	})
}

type oldItem struct {
	Price int64
	Note  *string
}

func misfit[V any](t *testing.T, w *world, id int64, field string) {
	t.Helper()
	processes := []*reader.Reader[int64, V]{
		testbed.For(w.client(), dataset.Def[int64, V]{Name: "item"}), testbed.For(w.client(), dataset.Def[int64, V]{Name: "item"}),
	}
	for i := range 10 {
		err := failure(t, processes[i%2], id)
		wantError(t, err, reader.ErrSchema)
		if !strings.Contains(strings.ToLower(err.Error()), field) {
			t.Fatalf("%q does not name %s", err, field)
		}
	}
}

func TestAValueThatDoesNotFitIsReloadedOnceAndThenErrSchema(t *testing.T) {
	inModes(t, withWorker, func(t *testing.T, w *world) {
		probe := computed(t, func(int64) oldItem { return oldItem{Price: 300} })
		old := serve(w, dataset.Def[int64, oldItem]{Name: "item", Load: probe.Load}).process()
		_, err := old.GetMany(t.Context(), span(1, 5))
		must(t, err)

		misfit[struct{ Price, Stock int64 }](t, w, 1, "stock")
		misfit[struct{ Cost int64 }](t, w, 2, "cost")
		misfit[struct{ Price int8 }](t, w, 3, "price")
		misfit[struct{ Note string }](t, w, 4, "note")
		for _, id := range span(1, 4) {
			equal(t, "the old process's price", get(t, old, id).Price, 300)
			equal(t, "loads", probe.Loads(id), 2)
		}

		type tolerant struct {
			Price int64
			Stock int64 `everwarm:"optional"`
		}
		equal(t, "the value", get(t, testbed.For(w.client(), dataset.Def[int64, tolerant]{Name: "item"}), 5), tolerant{Price: 300})
		equal(t, "loads", probe.Loads(5), 1)
	})
}

func TestANewerLoaderMendsAValueThatDoesNotFit(t *testing.T) {
	type newItem struct {
		oldItem
		Stock int64
	}
	inModes(t, mixed, func(t *testing.T, w *world) {
		oldLoader := computed(t, func(int64) oldItem { return oldItem{Price: 300} })
		old := testbed.For(w.client(), dataset.Def[int64, oldItem]{Name: "item", Load: oldLoader.Load})
		warm(w, old, 1)
		newLoader := computed(t, func(int64) newItem { return newItem{oldItem{Price: 300}, 7} })
		r := serve(w, dataset.Def[int64, newItem]{Name: "item", Load: newLoader.Load}).process()
		for range 10 {
			equal(t, "the stock", get(t, r, 1).Stock, 7)
			equal(t, "the price", get(t, old, 1).Price, 300)
		}
		equal(t, "loads", oldLoader.Calls()+newLoader.Calls(), 2)
	})
}

func TestRivalLoadersOfARenamedFieldDoNotLoop(t *testing.T) {
	type before struct{ Price int64 }
	type after struct{ Cost int64 }
	inModes(t, withLoader, func(t *testing.T, w *world) {
		oldLoader, newLoader := computed(t, func(int64) before { return before{5} }), computed(t, func(int64) after { return after{5} })
		a := testbed.For(w.client(), dataset.Def[int64, before]{Name: "item", Load: oldLoader.Load})
		b := testbed.For(w.client(), dataset.Def[int64, after]{Name: "item", Load: newLoader.Load})
		check := func(got int64, err error) {
			if got != 5 {
				wantError(t, err, reader.ErrSchema)
			}
		}
		for range 30 {
			x, err := a.Get(t.Context(), 1)
			check(x.Price, err)
			y, err := b.Get(t.Context(), 1)
			check(y.Cost, err)
		}
		equal(t, "loads", oldLoader.Calls()+newLoader.Calls(), 2)
	})
}

func TestErrSchemaEndsWithAReloadInALaterTTL(t *testing.T) {
	type stocked struct{ Stock int64 }
	inModes(t, mixed, func(t *testing.T, w *world) {
		table := testbed.NewTable(t, database(t), 1)
		load := postgres.Load[int64, map[string]any](table.DB, table.SQL("select to_jsonb(t) as row from TABLE t where id = key.id"))
		w.Worker(dataset.Def[int64, map[string]any]{Name: "item", TTL: 300 * time.Millisecond, Load: load})
		r := testbed.For(w.client(), dataset.Def[int64, struct{ Row stocked }]{Name: "item"})
		wantError(t, failure(t, r, 1), reader.ErrSchema)
		table.Exec("alter table TABLE add stock int default 7")
		eventually(t, "the new column", func() bool {
			got, err := r.Get(t.Context(), 1)
			return err == nil && got.Row.Stock == 7
		})
	})
}
