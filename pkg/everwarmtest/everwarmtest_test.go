package everwarmtest_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/everwarmtest"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/ranking"
	"github.com/everwarm/everwarm/pkg/reader"
)

type product struct {
	Name string
	Tags []string
}

var (
	products = dataset.Def[int64, product]{Name: "product"}
	errDown  = errors.New("the database is down")
)

// setUp returns both sides of a dataset.
func setUp[K comparable, V any](t *testing.T, def dataset.Def[K, V]) (*everwarmtest.Dataset[K, V], *reader.Reader[K, V]) {
	client := everwarmtest.NewClient()
	r, err := reader.For(client, def)
	is(t, err, nil)
	return everwarmtest.For(t, client, def), r
}

func is(t *testing.T, err error, wanted ...error) {
	t.Helper()
	for _, want := range wanted {
		if !errors.Is(err, want) {
			t.Fatalf("got the error %v, want %v", err, want)
		}
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestReadsGetValuesAbsencesAndFailures(t *testing.T) {
	set, r := setUp(t, products)
	kettle := product{Name: "Kettle", Tags: []string{"steel"}}
	set.Set(1, kettle)
	set.Set(2, kettle)
	set.Delete(2)
	set.Fail(3, errDown)

	got, err := r.Get(t.Context(), 1)
	is(t, err, nil)
	equal(t, got, kettle)
	got.Tags[0] = "changed by the caller"
	equal(t, errorOf(r.Get(t.Context(), 2)), reader.ErrNotFound)
	equal(t, errorOf(r.Get(t.Context(), 4)), reader.ErrNotFound)
	is(t, errorOf(r.Get(t.Context(), 3)), reader.ErrUnavailable, errDown)

	found, err := r.GetMany(t.Context(), []int64{1, 2, 3, 4})
	equal(t, found, map[int64]product{1: kettle})
	failed, _ := errors.AsType[dataset.KeyErrors[int64]](err)
	equal(t, len(failed), 1)
	is(t, failed[3], errDown)

	set.Set(3, kettle)
	visits := 0
	is(t, r.LookupEach(t.Context(), []int64{1, 3}, func(_ int64, e reader.Entry[product], err error) {
		is(t, err, nil)
		equal(t, e, reader.Entry[product]{Value: kettle, Source: reader.FromRedis})
		visits++
	}), nil)
	equal(t, visits, 2)
}

func TestLoadsAndChangesFailApartAndFallbackAnswers(t *testing.T) {
	def := dataset.Def[string, string]{Name: "banner", Fallback: func(context.Context, string) (string, error) { return "Welcome", nil }}
	set, r := setUp(t, def)
	set.Set("eu", "Sale")
	set.FailAll(errDown)
	e, err := r.Lookup(t.Context(), "eu")
	is(t, err, nil)
	equal(t, e, reader.Entry[string]{Value: "Welcome", Stale: true, Source: reader.FromFallback})
	is(t, r.Invalidate(t.Context(), "us"), nil)
	set.FailChanges(errDown)
	is(t, r.Invalidate(t.Context(), "eu"), reader.ErrUnavailable, errDown)
	is(t, r.RefreshAll(t.Context()), reader.ErrUnavailable, errDown)
	equal(t, set.Invalidated("eu") || set.Refreshed("eu"), false)

	set.FailAll(nil)
	banner, _ := r.Get(t.Context(), "eu")
	equal(t, banner, "Sale")
	set.Fail("eu", reader.ErrBadKey)
	is(t, errorOf(r.Get(t.Context(), "eu")), reader.ErrBadKey)
}

func TestAStaleValueLastsUntilAChangeThatRulesItOut(t *testing.T) {
	type page struct{ Game, Number int }
	key, other := page{1, 1}, page{2, 1}
	type pages = *reader.Reader[page, int]
	ctx := t.Context()
	for name, change := range map[string]func(pages) error{
		"Refresh":         func(r pages) error { return r.Refresh(ctx, key) },
		"RefreshAndWait":  func(r pages) error { return r.RefreshAndWait(ctx, key) },
		"RefreshWhere":    func(r pages) error { return r.RefreshWhere(ctx, page{Game: 1}, "game") },
		"RefreshAll":      func(r pages) error { return r.RefreshAll(ctx) },
		"Invalidate":      func(r pages) error { return r.Invalidate(ctx, key) },
		"InvalidateWhere": func(r pages) error { return r.InvalidateWhere(ctx, page{Game: 1}, "game") },
		"InvalidateAll":   func(r pages) error { return r.InvalidateAll(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			set, r := setUp(t, dataset.Def[page, int]{Name: "page"})
			expect := func(ctx context.Context, key page, want int) {
				t.Helper()
				e, err := r.Lookup(ctx, key)
				is(t, err, nil)
				equal(t, e, reader.Entry[int]{Value: want, Stale: want == 1, Source: reader.FromRedis})
			}
			for _, key := range []page{key, other} {
				set.SetStale(key, 1)
				set.Set(key, 2)
			}
			expect(ctx, key, 1)
			expect(reader.Latest(ctx), key, 2)

			is(t, change(r), nil)
			if name == "RefreshAndWait" || strings.HasPrefix(name, "Invalidate") {
				expect(ctx, key, 2)
			} else {
				expect(ctx, key, 1)
			}
			equal(t, set.Refreshed(key), strings.HasPrefix(name, "Refresh"))
			equal(t, set.Invalidated(key), strings.HasPrefix(name, "Invalidate"))
			all := strings.HasSuffix(name, "All")
			equal(t, set.Refreshed(other) || set.Invalidated(other), all)
			if !all {
				expect(ctx, other, 1)
			}
		})
	}
}

func TestOnlyLatestSeesTheFailureOfAStaleKey(t *testing.T) {
	set, r := setUp(t, products)
	set.SetStale(1, product{Name: "Old"})
	set.Fail(1, errDown)
	is(t, errorOf(r.Get(t.Context(), 1)), nil)
	is(t, errorOf(r.Get(reader.Latest(t.Context()), 1)), reader.ErrUnavailable)
	is(t, r.RefreshAndWait(t.Context(), 1, 2), errDown)
	equal(t, [2]bool{set.Refreshed(1), set.Refreshed(2)}, [2]bool{false, true})
}

func TestAnAbsentListIsEmptyAndNoLoaderRuns(t *testing.T) {
	for _, def := range []dataset.Def[int64, []int64]{
		{Name: "timeline", Rows: dataset.Many},
		postgres.Define(nil, dataset.Def[int64, []int64]{Name: "timeline", Rows: dataset.Many, Query: "select key.id", WatchAll: true}),
	} {
		set, r := setUp(t, def)
		set.Set(8, nil)
		found, err := r.GetMany(t.Context(), []int64{7, 8})
		is(t, err, nil)
		equal(t, found, map[int64][]int64{7: {}, 8: {}})
	}
}

func TestWrongKeysAndTypesFailAsTheyDoOnAServer(t *testing.T) {
	client := everwarmtest.NewClient()
	everwarmtest.For(t, client, products).Set(1, product{Name: "Kettle"})
	prices, err := reader.For(client, dataset.Def[int32, struct{ Price int }]{Name: "product"})
	is(t, err, nil)
	is(t, errorOf(prices.Get(t.Context(), 1)), reader.ErrSchema)
	is(t, errorOf(reader.For(client, dataset.Def[string, product]{Name: "product"})), reader.ErrBadKey)
	is(t, errorOf(ranking.For[int64, int64](client, products)), reader.ErrBadKey)

	names, err := reader.For(client, dataset.Def[string, int]{Name: "name"})
	is(t, err, nil)
	is(t, errorOf(names.Get(t.Context(), "a\x00")), reader.ErrBadKey)
	is(t, names.InvalidateWhere(t.Context(), "a", "nosuch"), reader.ErrBadKey)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	is(t, errorOf(names.Get(cancelled, "a")), context.Canceled)
	is(t, client.Close(), nil)
	is(t, errorOf(names.Get(t.Context(), "a")), reader.ErrUnavailable)
}

// failures is a test that only records why it has failed.
type failures struct {
	testing.TB
	text string
}

func (f *failures) Errorf(format string, args ...any) { f.text += fmt.Sprintf(format, args...) }
func (f *failures) Fatal(args ...any)                 { f.Fatalf("%s", fmt.Sprint(args...)) }
func (f *failures) Fatalf(format string, args ...any) { f.Errorf(format, args...); runtime.Goexit() }

func TestMisuseFailsTheTestWithItsCause(t *testing.T) {
	type secret struct{ Shown, hidden int }
	for want, misuse := range map[string]func(testing.TB, *reader.Client){
		"must come from everwarmtest.NewClient": func(t testing.TB, _ *reader.Client) { everwarmtest.For(t, new(reader.Client), products) },
		"Name":                                  func(t testing.TB, c *reader.Client) { everwarmtest.For(t, c, dataset.Def[int, int]{}) },
		"a member is":                           func(t testing.TB, c *reader.Client) { everwarmtest.ForRanking[int64, bool](t, c, products) },
		"bad key": func(t testing.TB, c *reader.Client) {
			everwarmtest.For(t, c, dataset.Def[string, int]{Name: "a"}).Set("\xff", 1)
		},
		"hidden": func(t testing.TB, c *reader.Client) {
			everwarmtest.For(t, c, dataset.Def[int, secret]{Name: "a"}).Set(1, secret{1, 2})
		},
	} {
		var test sync.WaitGroup
		got := &failures{TB: t}
		test.Go(func() { misuse(got, everwarmtest.NewClient()) })
		test.Wait()
		if !strings.Contains(got.text, want) {
			t.Errorf("got %q, want %q", got.text, want)
		}
	}
}

// A bubble fails if a goroutine is left in it.
func TestAClientIsSafeForConcurrentUseAndLeavesNothingRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set, r := setUp(t, dataset.Def[int, int]{Name: "square"})
		var callers sync.WaitGroup
		for n := range 20 {
			callers.Go(func() {
				set.Set(n, n*n)
				equal(t, r.RefreshAll(t.Context()), nil)
				got, _ := r.Get(t.Context(), n)
				equal(t, got, n*n)
			})
		}
		callers.Wait()
	})
}

func TestABoardIsSetMovedAndFailed(t *testing.T) {
	def := dataset.Def[string, string]{Name: "scores"}
	client := everwarmtest.NewClient()
	set := everwarmtest.ForRanking[string, string](t, client, def)
	r, err := ranking.For[string, string](client, def)
	is(t, err, nil)
	for member, score := range map[string]float64{"b/b": 5, "a": 5, "c": 9, "d": 1, "e": 7} {
		set.Set("chess", member, score, strings.ToUpper(member))
	}
	set.Set("chess", "c", 2, "C")
	set.Delete("chess", "e")

	page, err := r.Page(t.Context(), "chess", 0, 3)
	is(t, err, nil)
	equal(t, fmt.Sprint(page.Size, page.Rows), "4 [{1 A} {1 B/B} {3 C}]")
	is(t, errorOf(r.Rank(t.Context(), "chess", "e")), reader.ErrNotFound)
	empty, err := r.Around(t.Context(), "go", "a", 1)
	is(t, err, nil)
	equal(t, fmt.Sprint(empty.Size, empty.Rows), "0 []")

	is(t, r.Invalidate(t.Context(), "chess"), nil)
	equal(t, [2]bool{set.Invalidated("chess"), set.Refreshed("chess")}, [2]bool{true, false})
	set.Fail("chess", errDown)
	page, err = r.Page(t.Context(), "chess", 0, 1)
	is(t, err, reader.ErrUnavailable, errDown)
	equal(t, page.Source.String(), "none")
	set.FailAll(errDown)
	is(t, errorOf(r.Rank(t.Context(), "go", "a")), reader.ErrUnavailable, errDown)
}

// BenchmarkStart measures a whole small test: a client, a reader, a value and its read.
func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		client := everwarmtest.NewClient()
		everwarmtest.For(b, client, products).Set(1, product{Name: "Kettle"})
		r, err := reader.For(client, products)
		if err == nil {
			_, err = r.Get(b.Context(), 1)
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}
