package dataset

import (
	"context"
	"iter"
)

// KeyBatches yields what Keys does, in batches of up to MaxBatch that are the
// caller's to keep. It ends with an error if ctx has ended, because a Keys that
// gives up in silence must not pass for a complete list.
func (d *Dataset) KeyBatches(ctx context.Context) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		batch := make([]string, 0, MaxBatch)
		for id, err := range d.Keys(ctx) {
			if err != nil {
				yield(nil, err)
				return
			}
			if batch = append(batch, id); len(batch) == MaxBatch {
				if ctx.Err() != nil {
					break
				}
				if !yield(batch, nil) {
					return
				}
				batch = make([]string, 0, MaxBatch)
			}
		}
		if ctx.Err() != nil {
			yield(nil, ctx.Err())
		} else if len(batch) > 0 {
			yield(batch, nil)
		}
	}
}
