package worker

import (
	"context"
	"iter"
	"log/slog"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// A small filter's shards differ most from each other, so its fill is the hardest to estimate.
func TestAFilterThatWasJustBuiltIsNeverOverfull(t *testing.T) {
	t.Parallel()
	w, err := New(sandboxtest.Client(t, sandboxtest.Redis(t, sandbox.RedisOptions{})), Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	var keys int
	err = w.Add(dataset.Def[int, int]{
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
	if err != nil {
		t.Fatal(err)
	}
	process, err := w.open()
	if err != nil {
		t.Fatal(err)
	}
	defer process.Store.Close()
	s := w.newService(process, w.datasets[0])
	s.beat(t.Context())
	s.beat(t.Context())
	for keys = 20_000; keys <= 24_000; keys += 1000 {
		if err := s.buildFilter(t.Context()); err != nil {
			t.Fatal(err)
		}
		now, due := s.Store.Now(), s.filterDue()
		for range 40 {
			if due(t.Context(), now) != afterTick(s.Dataset.Bloom.Schedule)(now) {
				t.Fatalf("a new filter of %d keys is due for an early build", keys)
			}
		}
	}
}
