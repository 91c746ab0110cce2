package reader

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/refresh"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Refresh has the keys rebuilt soon. Their old values are served meanwhile.
func (r *Reader[K, V]) Refresh(ctx context.Context, keys ...K) error {
	return r.change(ctx, "refresh", keys, func(ids []string, fail func(int, error)) error {
		marked, err := r.data.Refresher.Refresh(ctx, refresh.PriorityOf(len(ids)), ids)
		failForeign(marked, fail)
		return err
	})
}

// RefreshAndWait returns once each key has a stored load that began after the
// call. From then on this client reads nothing older. It waits at most the
// dataset's Timeout for each 500 keys.
func (r *Reader[K, V]) RefreshAndWait(ctx context.Context, keys ...K) error {
	return r.change(ctx, "refresh", keys, func(ids []string, fail func(int, error)) error {
		done := 0
		for chunk := range slices.Chunk(ids, cachekey.MaxBatch) {
			limited, cancel := context.WithTimeout(ctx, r.data.Loader.Timeout())
			outcomes, err := r.data.Refresher.Reload(limited, refresh.PriorityOf(len(ids)), chunk)
			cancel()
			if err != nil {
				return err
			}
			for i, outcome := range outcomes {
				if outcome.Err != nil {
					fail(done+i, r.waitError(ctx, outcome.Err))
				}
			}
			done += len(chunk)
		}
		return nil
	})
}

// RefreshAll makes every key stale, at once whatever their number. Old values
// are still served, and each is rebuilt when it is next read. Keys that were
// known to be absent are looked up again. Calls take effect once a second at
// most, so one may wait that long.
func (r *Reader[K, V]) RefreshAll(ctx context.Context) error {
	return r.change(ctx, "refresh", nil, func([]string, func(int, error)) error { return r.data.State.MarkStaleAndWait(ctx) })
}

// Invalidate makes sure that the keys' old values are not served again. Call it
// after the commit. Once it returns nil this client reads nothing older, and
// other processes follow within moments. If it fails, they may not; this client
// then tries again when Redis is back.
func (r *Reader[K, V]) Invalidate(ctx context.Context, keys ...K) error {
	return r.change(ctx, "invalidate", keys, func(ids []string, fail func(int, error)) error {
		marked, err := r.data.Changer.Invalidate(ctx, ids)
		failForeign(marked, fail)
		return err
	})
}

// InvalidateAll is Invalidate for every key, at once whatever their number.
func (r *Reader[K, V]) InvalidateAll(ctx context.Context) error {
	return r.change(ctx, "invalidate", nil, func([]string, func(int, error)) error { return r.data.State.InvalidateAll(ctx) })
}

func failForeign(marked []store.Marked, fail func(int, error)) {
	for i := range marked {
		if marked[i].Err != nil {
			fail(i, marked[i].Err)
		}
	}
}

// change applies a change to the keys that are valid. Its error names those that
// are not, and those whose place among the ids apply has passed to fail.
func (r *Reader[K, V]) change(ctx context.Context, verb string, keys []K, apply func(ids []string, fail func(int, error)) error) error {
	ids, valid, failed := make([]string, 0, len(keys)), make([]K, 0, len(keys)), dataset.KeyErrors[K]{}
	for _, key := range keys {
		if id, err := r.keys.ID(key); err == nil {
			ids, valid = append(ids, id), append(valid, key)
		} else {
			failed[key] = err
		}
	}
	err := r.checkKey()
	if err == nil {
		err = classify(apply(ids, func(i int, err error) { failed[valid[i]] = classify(err) }))
	}
	if len(failed) > 0 {
		err = errors.Join(err, failed)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, r.data.Def.Name, err)
	}
	r.warnIfUnserved(ctx)
	return nil
}
