package reader

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/rebuild"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Refresh has the keys rebuilt soon. Their old values are served meanwhile.
func (r *Reader[K, V]) Refresh(ctx context.Context, keys ...K) error {
	return r.change("refresh", keys, func(ids []string, _ []K, _ dataset.KeyErrors[K]) error {
		return r.loader.Refresh(ctx, rebuild.PriorityOf(len(ids)), ids)
	})
}

// RefreshAndWait returns once each key has a stored load that began after the
// call. From then on this client reads nothing older. It waits at most the
// dataset's Timeout for each 500 keys.
func (r *Reader[K, V]) RefreshAndWait(ctx context.Context, keys ...K) error {
	return r.change("refresh", keys, func(ids []string, keys []K, failed dataset.KeyErrors[K]) error {
		for chunk := range slices.Chunk(ids, cachekey.MaxBatch) {
			limited, cancel := context.WithTimeout(ctx, r.loader.Dataset.Timeout)
			outcomes, err := r.loader.Reload(limited, rebuild.PriorityOf(len(ids)), chunk)
			cancel()
			if err != nil {
				return err
			}
			for i, outcome := range outcomes {
				if outcome.Err != nil {
					failed[keys[i]] = classify(r.waitError(ctx, outcome.Err))
				}
			}
			keys = keys[len(chunk):]
		}
		return nil
	})
}

// Invalidate makes sure that the keys' old values are not served again. Call it
// after the commit. Once it returns nil this client reads nothing older, and
// other processes follow within moments. If it fails, they may not; this client
// then tries again when Redis is back.
func (r *Reader[K, V]) Invalidate(ctx context.Context, keys ...K) error {
	return r.change("invalidate", keys, func(ids []string, _ []K, _ dataset.KeyErrors[K]) error {
		return r.loader.Invalidate(ctx, ids)
	})
}

// InvalidateAll is Invalidate for every key, at once whatever their number.
func (r *Reader[K, V]) InvalidateAll(ctx context.Context) error {
	return r.change("invalidate", nil, func([]string, []K, dataset.KeyErrors[K]) error { return r.data.InvalidateAll(ctx) })
}

// change applies a change to the keys that are valid, and names those that are not.
func (r *Reader[K, V]) change(verb string, keys []K, apply func(ids []string, keys []K, failed dataset.KeyErrors[K]) error) error {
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
		err = classify(apply(ids, valid, failed))
	}
	if len(failed) > 0 {
		err = errors.Join(err, failed)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, r.loader.Dataset.Name, err)
	}
	return nil
}
