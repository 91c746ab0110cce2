package keyindex

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/store"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startedIndex(t testing.TB) *Index {
	t.Helper()
	conn, err := redisconn.New(sandboxtest.Client(t, sandboxtest.Redis(t, sandbox.RedisOptions{})), "", slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(conn.Tasks.Close)
	topic := notify.NewBus(conn).Topic("rank")
	state := fleet.NewMember(conn).Dataset("rank", topic, report.New("rank", nil, conn.Log))
	must(t, state.StartIndex(t.Context()))
	return New(conn, state, store.New(conn).Dataset("rank", topic))
}

func TestFindGivesExactlyTheIDsThatMatch(t *testing.T) {
	t.Parallel()
	x, random := startedIndex(t), rand.New(rand.NewPCG(1, 2))
	texts := []string{"", "1", "10", "1/0", "ÿ", "0", "a:b"}
	randomID := func(shape cachekey.Shape) string {
		parts := make([]string, len(shape))
		for i := range parts {
			parts[i] = texts[random.IntN(len(texts))]
		}
		id, err := shape.ID(parts...)
		must(t, err)
		return id
	}
	// The ids of earlier rounds stay, as those of an earlier key would.
	for n := 2; n <= 5; n++ {
		shape, all := slices.Repeat(cachekey.Shape{{Type: cachekey.Text}}, n), make([]string, 600)
		for i := range all {
			all[i] = randomID(shape)
		}
		err := x.Add(t.Context(), all)
		must(t, err)
		slices.Sort(all)
		all = slices.Compact(all)
		found := 0
		for range 40 {
			patterns := make([]cachekey.Pattern, 1+random.IntN(3))
			for i := range patterns {
				parts := slices.Sorted(slices.Values(random.Perm(n)[:1+random.IntN(n)]))
				patterns[i] = cachekey.Pattern{Parts: parts, ID: randomID(shape.Select(parts))}
			}
			want := slices.DeleteFunc(slices.Clone(all), func(id string) bool {
				return !slices.ContainsFunc(patterns, func(p cachekey.Pattern) bool { return p.Matches(id) })
			})
			got, complete, err := x.Find(t.Context(), n, patterns, 10_000)
			if err != nil || !complete || !slices.Equal(got, want) {
				t.Fatalf("%v: got %q, %v, %v; want %q", patterns, got, complete, err, want)
			}
			found += len(got)
		}
		if found == 0 {
			t.Fatalf("no pattern matched a key of %d parts", n)
		}
	}
}

// The limit counts every id that is looked at, so it shows that no other is.
func TestFindLooksAtNoOtherKeyOfThreeParts(t *testing.T) {
	t.Parallel()
	x := startedIndex(t)
	var all []string
	for i := range 1000 {
		all = append(all, fmt.Sprintf("%d/%d/%d", i/100, i/10%10, i%10))
	}
	err := x.Add(t.Context(), all)
	must(t, err)
	for _, parts := range [][]int{{0}, {1}, {2}, {0, 1}, {1, 2}, {0, 2}} {
		pattern, want := []cachekey.Pattern{{Parts: parts, ID: "3/4"[:2*len(parts)-1]}}, []int{100, 10}[len(parts)-1]
		if ids, complete, err := x.Find(t.Context(), 3, pattern, want); len(ids) != want || !complete {
			t.Errorf("%v: %d ids, complete %v, error %v", parts, len(ids), complete, err)
		}
		if _, complete, err := x.Find(t.Context(), 3, pattern, want-1); complete || err != nil {
			t.Errorf("%v past the limit: complete %v, error %v", parts, complete, err)
		}
	}
}

func TestAnIDThatALoadAddsWhileItIsPrunedStays(t *testing.T) {
	t.Parallel()
	x, ctx, ids := startedIndex(t), t.Context(), []string{"1/1", "1/2"}
	err := x.Add(ctx, ids)
	must(t, err)
	must(t, x.doom(ctx, "first", ids))
	err = x.Add(ctx, ids[:1])
	must(t, err)
	must(t, x.doom(ctx, "second", ids[:1]))
	must(t, x.removeDoomed(ctx, "first", ids))
	got, _, err := x.Find(ctx, 2, []cachekey.Pattern{{Parts: []int{0}, ID: "1"}}, 10)
	if size, _ := x.Size(ctx); err != nil || !slices.Equal(got, ids[:1]) || size != 2 {
		t.Fatalf("got %q in %d members, error %v", got, size, err)
	}
}

func BenchmarkFind(b *testing.B) {
	for _, keys := range []int{1000, 1_000_000} {
		x, all := startedIndex(b), make([]string, keys)
		for i := range all {
			all[i] = fmt.Sprintf("%d/%d", i/100, i%100)
		}
		err := x.Add(b.Context(), all)
		must(b, err)
		bytes := x.conn.Client.MemoryUsage(b.Context(), x.key, 1000).Val()
		b.Run(fmt.Sprint("100 of ", keys), func(b *testing.B) {
			for b.Loop() {
				if ids, _, err := x.Find(b.Context(), 2, []cachekey.Pattern{{Parts: []int{0}, ID: "2"}}, 10_000); len(ids) != 100 {
					b.Fatal(len(ids), err)
				}
			}
			b.ReportMetric(float64(bytes)/float64(keys), "B/key")
		})
	}
}
