package spec_test

import (
	"context"
	"errors"
	"iter"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/spec/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
)

type def = dataset.Def[int8, string]

func loaded() def {
	return def{
		Name: "sku",
		Load: func(context.Context, []int8) (map[int8]string, error) { return nil, nil },
		Keys: func(context.Context) iter.Seq2[int8, error] { return func(func(int8, error) bool) {} },
	}
}

func checked(t *testing.T, source dataset.Source) *spec.Dataset {
	t.Helper()
	d, err := spec.Of(source)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func refuses(t *testing.T, err error, name string) {
	t.Helper()
	if refusal, ok := errors.AsType[*setting.Error](err); !ok || refusal.Setting != name {
		t.Errorf("got %v, want a refusal of %s", err, name)
	}
}

func TestDefaults(t *testing.T) {
	const hour = time.Hour
	for given, want := range map[[3]time.Duration][3]time.Duration{ // TTL, MaxStale, Retain
		{}:                {time.Minute, hour, 24 * hour},
		{hour}:            {hour, 10 * hour, 24 * hour},
		{5 * hour}:        {5 * hour, 50 * hour, 50 * hour},
		{0, 0, hour / 2}:  {time.Minute, hour / 2, hour / 2},
		{0, 48 * hour, 0}: {time.Minute, 48 * hour, 48 * hour},
	} {
		d := loaded()
		d.TTL, d.MaxStale, d.Retain = given[0], given[1], given[2]
		got := checked(t, checked(t, d))
		if [3]time.Duration{got.TTL, got.MaxStale, got.Retain} != want ||
			got.NullTTL != 30*time.Second || got.Timeout != 10*time.Second || got.Batch != cachekey.MaxBatch {
			t.Errorf("%v: got %+v", given, got)
		}
	}

	for minInterval, want := range map[time.Duration]time.Duration{0: time.Second, time.Minute: 2 * time.Minute} {
		d := loaded()
		d.Query, d.WatchAll, d.MinInterval = "select 1", true, minInterval
		if got := checked(t, checked(t, d)).MaxLag; got != want {
			t.Errorf("with a MinInterval of %v, MaxLag is %v", minInterval, got)
		}
	}

	d := loaded()
	d.Bloom = &dataset.Bloom{WritesAnnounced: true}
	if got := checked(t, d).Bloom; got.Schedule != "@every 1h" || got.FalsePositiveRate != 0.01 || d.Bloom.Schedule != "" {
		t.Errorf("got %+v, and the caller's became %+v", got, d.Bloom)
	}
}

// A setting is copied twice on its way from a Def, and a new one must not be left out of either copy.
func TestEverySettingOfADefArrives(t *testing.T) {
	d := loaded()
	d.Version, d.Query, d.KeysQuery, d.Schedule = "2", "select 1", "select 2", "@daily"
	d.TTL, d.MaxStale, d.Retain, d.NullTTL, d.Timeout, d.MinInterval = 1e9, 2e9, 3e9, 4e9, 5e9, 6e9
	d.Batch, d.MaxConcurrent, d.MaxLag = 7, 8, 9e9
	d.WatchAll, d.Watch, d.Unwatched = true, []dataset.Watch{{Table: "skus", Key: []string{"id"}}}, []string{"views"}
	d.Bloom = &dataset.Bloom{Schedule: "@weekly", FalsePositiveRate: 0.02}
	d.Hot = dataset.Hot[int8]{IDs: []int8{9}, Copies: 2}
	ds := checked(t, d)
	for field, given := range reflect.ValueOf(d).Fields() {
		// Only a reader uses the first two, and the others change their types or depend on V. Ranking rules Load out.
		if slices.Contains([]string{"Fallback", "Shared", "Load", "Keys", "Hot", "Rows", "Ranking", "sealed"}, field.Name) {
			continue
		}
		got := reflect.ValueOf(*ds).FieldByName(field.Name)
		if given.IsZero() || !got.IsValid() || !reflect.DeepEqual(got.Interface(), given.Interface()) {
			t.Errorf("%s was set to %v, and became %v", field.Name, given, got)
		}
	}
	if want := (dataset.Hot[string]{IDs: []string{"9"}, Copies: 2}); !reflect.DeepEqual(ds.Hot, want) {
		t.Errorf("Hot became %v", ds.Hot)
	}
}

func TestOnlyADateIsADatePart(t *testing.T) {
	type Date dataset.Date
	date := checked(t, dataset.Def[dataset.Date, int]{Name: "a"}).Key
	lookalike := checked(t, dataset.Def[Date, int]{Name: "a"}).Key
	if len(date) != 1 || date[0].Type != cachekey.Date || len(lookalike) != 3 {
		t.Errorf("a date has the parts %v, and a struct with its fields has %v", date, lookalike)
	}
}

func TestDefRefuses(t *testing.T) {
	for _, c := range []struct {
		setting string
		change  func(d *def)
	}{
		{"Name", func(d *def) { d.Name = "" }},
		{"Name", func(d *def) { d.Name = "a:b" }},
		{"Name", func(d *def) { d.Name = "sku\n" }},
		{"Name", func(d *def) { d.Name = "asynq" }},
		{"TTL", func(d *def) { d.TTL = 30 }},
		{"TTL", func(d *def) { d.TTL = -time.Second }},
		{"TTL", func(d *def) { d.TTL, d.Load = time.Second, nil }},
		{"Keys", func(d *def) { d.Load = nil }},
		{"Timeout", func(d *def) { d.Timeout = time.Hour }},
		{"Retain", func(d *def) { d.MaxStale, d.Retain = time.Hour, time.Minute }},
		{"Batch", func(d *def) { d.Batch = cachekey.MaxBatch + 1 }},
		{"MaxConcurrent", func(d *def) { d.MaxConcurrent = -1 }},
		{"Rows", func(d *def) { d.Rows = dataset.Many }},
		{"Schedule", func(d *def) { d.Schedule = "often" }},
		{"Schedule", func(d *def) { d.Schedule, d.Keys = "@daily", nil }},
		{"Watch", func(d *def) { d.Watch = []dataset.Watch{{Table: "skus"}} }},
		{"MaxLag", func(d *def) { d.MaxLag = time.Second }},
		{"MaxLag", func(d *def) { d.Query, d.WatchAll, d.MaxLag = "select 1", true, -time.Second }},
		{"MaxLag", func(d *def) {
			d.Query, d.WatchAll, d.MaxLag, d.MinInterval = "select 1", true, time.Second, time.Minute
		}},
		{"WatchAll", func(d *def) { d.WatchAll = true }},
		{"Unwatched", func(d *def) { d.Query, d.Unwatched = "select 1", []string{"skus"} }},
		{"Watch", func(d *def) { d.Watch = []dataset.Watch{{Key: []string{"id"}}} }},
		{"Bloom", func(d *def) { d.Bloom = &dataset.Bloom{} }},
		{"Bloom", func(d *def) { d.Bloom, d.Keys = &dataset.Bloom{WritesAnnounced: true}, nil }},
		{"Bloom.FalsePositiveRate", func(d *def) { d.Bloom = &dataset.Bloom{WritesAnnounced: true, FalsePositiveRate: math.NaN()} }},
		{"Bloom.Schedule", func(d *def) { d.Bloom = &dataset.Bloom{WritesAnnounced: true, Schedule: "often"} }},
		{"Hot.Copies", func(d *def) { d.Hot.Copies = 2 }},
		{"Hot.Copies", func(d *def) { d.Hot = dataset.Hot[int8]{IDs: []int8{1}, Copies: cachekey.MaxCopies + 1} }},
	} {
		d := loaded()
		c.change(&d)
		_, err := spec.Of(d)
		refuses(t, err, c.setting)
	}
	if _, err := spec.Of(dataset.Def[int, struct{ Done chan int }]{Name: "a"}); err == nil || !strings.Contains(err.Error(), "Done") {
		t.Errorf("got %v, want it to name the field", err)
	}
	refuses(t, setting.CheckPrefix("{a}"), "Prefix")
	for _, share := range []float64{-1, 17, math.NaN()} {
		_, err := spec.CheckGuard(dataset.Guard{MaxEager: share})
		refuses(t, err, "Guard.MaxEager")
	}
}

func TestLoadFailsKeysOneByOne(t *testing.T) {
	broken := errors.New("broken row")
	d := loaded()
	d.Load = func(_ context.Context, keys []int8) (map[int8]string, error) {
		if !slices.Equal(keys, []int8{1, 2, 3, 4}) {
			t.Errorf("asked for %v", keys)
		}
		return map[int8]string{1: "a", 2: "b", 3: strings.Repeat("x", codec.MaxValue), 9: "unasked"}, dataset.KeyErrors[int8]{2: broken}
	}
	got, err := checked(t, d).Load(t.Context(), []string{"1", "2", "3", "4", "300"})
	failed, _ := errors.AsType[dataset.KeyErrors[string]](err)
	if len(failed) != 2 || !errors.Is(failed["2"], broken) || !errors.Is(failed["3"], codec.ErrLimit) || !errors.Is(err, broken) {
		t.Errorf("got the error %v", err)
	}
	if !reflect.DeepEqual(got, map[string][]byte{"1": []byte("\xa1a")}) {
		t.Errorf("got the payloads %q", got)
	}

	d.Load = func(context.Context, []int8) (map[int8]string, error) { return map[int8]string{1: "a"}, broken }
	if got, err := checked(t, d).Load(t.Context(), []string{"1"}); got != nil || !errors.Is(err, broken) {
		t.Errorf("a failed batch gave %q, %v", got, err)
	}
}

func TestKeysBecomeIDs(t *testing.T) {
	broken := errors.New("broken scan")
	d := checked(t, dataset.Def[string, int]{
		Name: "a",
		Load: func(context.Context, []string) (map[string]int, error) { return nil, nil },
		Keys: func(context.Context) iter.Seq2[string, error] {
			return func(yield func(string, error) bool) {
				_ = yield("a:b", nil) && yield("\x00", nil) && yield("", broken) && yield("late", nil)
			}
		},
	})
	var got []any
	for id, err := range d.Keys(t.Context()) {
		got = append(got, id, err)
	}
	if want := []any{"a%3Ab", nil, "", broken}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
