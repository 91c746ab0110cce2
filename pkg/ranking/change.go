package ranking

import (
	"context"
	"errors"

	"github.com/everwarm/everwarm/pkg/dataset"
)

// Refresh marks boards stale, and has them built again in the background. They are served meanwhile.
func (r *Reader[K, M, V]) Refresh(ctx context.Context, keys ...K) error {
	return r.change(ctx, keys, r.envelopes.Refresh)
}

// RefreshAndWait returns once each board has been built again, by a build that
// began after the call. It waits for as long as the builds take, unless ctx ends first.
func (r *Reader[K, M, V]) RefreshAndWait(ctx context.Context, keys ...K) error {
	return r.change(ctx, keys, r.envelopes.RefreshAndWait)
}

// RefreshAll makes every board stale with one write. Each is built again when it is next read.
func (r *Reader[K, M, V]) RefreshAll(ctx context.Context) error { return r.envelopes.RefreshAll(ctx) }

// Invalidate makes sure that boards are not served again as they are. The next read of each waits for its build.
func (r *Reader[K, M, V]) Invalidate(ctx context.Context, keys ...K) error {
	return r.change(ctx, keys, r.envelopes.Invalidate)
}

// InvalidateAll invalidates every board with one write.
func (r *Reader[K, M, V]) InvalidateAll(ctx context.Context) error {
	return r.envelopes.InvalidateAll(ctx)
}

// change calls apply with the ids of the valid keys. Its error names the others too.
func (r *Reader[K, M, V]) change(ctx context.Context, keys []K, apply func(context.Context, ...string) error) error {
	ids, failed := make([]string, 0, len(keys)), dataset.KeyErrors[K]{}
	for _, key := range keys {
		if id, err := r.keys.ID(key); err == nil {
			ids = append(ids, id)
		} else {
			failed[key] = err
		}
	}
	err := apply(ctx, ids...)
	if len(failed) > 0 {
		err = errors.Join(err, failed)
	}
	return err
}
