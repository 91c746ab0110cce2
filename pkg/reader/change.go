package reader

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fake"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Refresh marks the keys stale, and has them loaded again in the background. Their old
// values are served meanwhile.
func (r *Reader[K, V]) Refresh(ctx context.Context, keys ...K) error {
	return r.change(ctx, fake.Refresh, keys, nil, func(ids []string, fail func(int, error)) error {
		marked, err := r.data.Refresh(ctx, engine.PriorityOf(len(ids)), ids)
		r.data.Reporter.CountMarks("", report.KeyByHand, len(marked))
		failForeign(marked, fail)
		return err
	})
}

// RefreshAndWait returns once each key has been loaded again and stored, by a load
// that began after the call. From then on this client reads nothing older. It waits at
// most the dataset's Timeout for each 500 keys.
func (r *Reader[K, V]) RefreshAndWait(ctx context.Context, keys ...K) error {
	return r.change(ctx, fake.RefreshAndWait, keys, nil, func(ids []string, fail func(int, error)) error {
		done, timeout := 0, r.data.Loader.Timeout()
		if r.ranked { // The timeout is for each piece of a board.
			timeout = spec.MaxBuild
		}
		for chunk := range slices.Chunk(ids, cachekey.MaxBatch) {
			limited, cancel := context.WithTimeout(ctx, timeout)
			outcomes, err := r.data.Reload(limited, engine.PriorityOf(len(ids)), chunk)
			cancel()
			r.data.Reporter.CountMarks("", report.KeyByHand, len(outcomes))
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

// RefreshAll makes every key stale with one write, however many keys there are. Old
// values are still served, and each is refreshed when it is next read. Keys that were
// known to be absent are looked up again, so a Bloom filter is removed until a refresher
// has rebuilt it. A dataset is marked stale at most once a second, so a call may wait that long.
func (r *Reader[K, V]) RefreshAll(ctx context.Context) error {
	return r.change(ctx, fake.Refresh, nil, &cachekey.Pattern{}, func([]string, func(int, error)) error {
		r.data.Reporter.CountMarks("", report.ByHand, 1)
		return r.data.State.MarkStaleAndWait(ctx)
	})
}

// Invalidate makes sure that the keys' old values are not served again. Call it after
// the commit. Once it returns nil this client reads nothing older, and other processes
// follow within moments. If it fails, other processes may still serve the old values,
// and this client tries again when Redis is back.
func (r *Reader[K, V]) Invalidate(ctx context.Context, keys ...K) error {
	return r.change(ctx, fake.Invalidate, keys, nil, func(ids []string, fail func(int, error)) error {
		marked, err := r.data.Changer.Invalidate(ctx, ids)
		r.data.Reporter.CountMarks("", report.KeyByHand, len(marked))
		failForeign(marked, fail)
		return err
	})
}

// InvalidateAll invalidates every key with one write, however many keys there are. If the
// dataset has a Bloom filter, that is removed until a refresher has rebuilt it.
func (r *Reader[K, V]) InvalidateAll(ctx context.Context) error {
	return r.change(ctx, fake.Invalidate, nil, &cachekey.Pattern{}, func([]string, func(int, error)) error {
		r.data.Reporter.CountMarks("", report.ByHand, 1)
		return r.data.State.InvalidateAll(ctx)
	})
}

func failForeign(marked []store.Marked, fail func(int, error)) {
	for i := range marked {
		if marked[i].Err != nil {
			fail(i, marked[i].Err)
		}
	}
}

// change calls apply with the ids of the valid keys. apply reports that one id has
// failed by passing its index to fail. The error names the invalid keys and the failed
// ones. If apply changes the keys that match a pattern instead, that says which.
func (r *Reader[K, V]) change(
	ctx context.Context, verb fake.Verb, keys []K, pattern *cachekey.Pattern, apply func(ids []string, fail func(int, error)) error,
) error {
	if r.fake != nil {
		apply = func(ids []string, fail func(int, error)) error { return r.fake.Change(ctx, verb, ids, pattern, fail) }
	}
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
		return fmt.Errorf("%s %s: %w", verb, r.name, err)
	}
	r.warnIfUnserved(ctx)
	return nil
}
