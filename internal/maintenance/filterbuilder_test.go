package maintenance

import (
	"context"
	"iter"
	"log/slog"
	"testing"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// A small filter's shards differ most from each other, so its fill is the hardest to estimate.
func TestAFilterThatWasJustBuiltIsNeverOverfull(t *testing.T) {
	t.Parallel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	var keys int
	ds, err := spec.Of(dataset.Def[int, int]{
		Name: "small", Bloom: &dataset.Bloom{Schedule: "0 0 29 2 *", FalsePositiveRate: 0.0001, WritesAnnounced: true},
		Load: func(context.Context, []int) (map[int]int, error) { return nil, nil },
		Keys: func(context.Context) iter.Seq2[int, error] {
			return func(yield func(int, error) bool) {
				for key := range keys {
					if !yield(key, nil) {
						return
					}
				}
			}
		},
	})
	must(err)
	process, err := engine.Open(sandboxtest.Client(t, sandboxtest.Redis(t, sandbox.RedisOptions{})), engine.Config{Logger: slog.New(slog.DiscardHandler)})
	must(err)
	defer process.Close()
	label := FilterLabel(ds, "")
	b := FilterBuilder{process.Dataset(ds), func(context.Context) (string, error) { return label, nil }}
	must(SettleFilter(t.Context(), b.Dataset))
	for keys = 20_000; keys <= 24_000; keys += 1000 {
		must(b.BuildNow(t.Context()))
		for range 40 {
			// A new task has no earlier look to go by.
			due, now := b.task().due, process.Conn.Clock.Now()+1e6
			if due(t.Context(), now) != nextTick(ds.Bloom.Schedule)(now) {
				t.Fatalf("a new filter of %d keys is due for an early build", keys)
			}
		}
	}
}
