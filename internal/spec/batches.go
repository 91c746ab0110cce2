package spec

import (
	"context"
	"iter"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// KeyBatches yields the ids from Keys in batches of up to 500, which the caller may
// keep. It ends with an error if ctx has ended, because Keys may then have stopped
// early without reporting one.
func (d *Dataset) KeyBatches(ctx context.Context) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		batch := make([]string, 0, cachekey.MaxBatch)
		for id, err := range d.Keys(ctx) {
			if err != nil {
				yield(nil, err)
				return
			}
			if batch = append(batch, id); len(batch) == cachekey.MaxBatch {
				if ctx.Err() != nil {
					break
				}
				if !yield(batch, nil) {
					return
				}
				batch = make([]string, 0, cachekey.MaxBatch)
			}
		}
		if ctx.Err() != nil {
			yield(nil, ctx.Err())
		} else if len(batch) > 0 {
			yield(batch, nil)
		}
	}
}

// LoadBatch calls Load, and separates the ids that failed by themselves from a
// failure of the whole batch. A loader may leave some ids of a large batch for later.
func (d *Dataset) LoadBatch(ctx context.Context, ids []string) (payloads map[string][]byte, failed dataset.KeyErrors[string], err error) {
	payloads, err = d.Load(codec.AllowBatchFull(ctx), ids)
	failed, ok := err.(dataset.KeyErrors[string]) //nolint:errorlint // a wrapped one is from another call, and fails the batch
	if ok && payloads != nil {
		return payloads, failed, nil
	}
	return payloads, nil, err
}
