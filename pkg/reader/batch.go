package reader

import (
	"context"
	"errors"
	"fmt"

	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// GetMany returns the values of the keys that exist. If some keys fail, it
// returns the others, and an error that wraps a dataset.KeyErrors[K]. It
// refuses more than 200,000 keys with ErrBadKey.
func (r *Reader[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	if err := r.checkCount(keys); err != nil {
		return nil, err
	}
	values := make(map[K]V, len(keys))
	var failed dataset.KeyErrors[K]
	r.readMany(ctx, keys, func(key K, a answer[V]) {
		switch value, err := r.unwrap(a.entry); {
		case err == nil:
			values[key] = value
		case errors.Is(err, ErrNotFound):
		case failed == nil:
			failed = dataset.KeyErrors[K]{key: err}
		default:
			failed[key] = err
		}
	})
	if failed != nil {
		return values, fmt.Errorf("%d of %d reads failed: %w", len(failed), len(keys), failed)
	}
	return values, nil
}

// LookupEach reads as GetMany does, and passes visit what Lookup would return for each
// key, in no particular order. LookupEach itself fails only if there are too many
// keys.
func (r *Reader[K, V]) LookupEach(ctx context.Context, keys []K, visit func(K, Entry[V], error)) error {
	if err := r.checkCount(keys); err != nil {
		return err
	}
	wasCutOff := r.cutOff()
	r.readMany(ctx, keys, func(key K, a answer[V]) {
		found, err := r.describe(a, wasCutOff)
		visit(key, found, err)
	})
	return nil
}

func (r *Reader[K, V]) checkCount(keys []K) error {
	if len(keys) > flight.MaxWaiting {
		return fmt.Errorf("read %s: %w: %d keys in one call, and the limit is %d", r.name, ErrBadKey, len(keys), flight.MaxWaiting)
	}
	return nil
}

// readMany passes each key's answer to collect.
func (r *Reader[K, V]) readMany(ctx context.Context, keys []K, collect func(K, answer[V])) {
	if r.fake != nil {
		for _, key := range keys {
			collect(key, r.fromFake(ctx, key))
		}
		return
	}
	// Keys take the slow path a window at a time, which bounds the memory for them.
	const window = 10_000
	var reads []read[K, V]
	c := call{recency: r.recencyOf(ctx)}
	for i, key := range keys {
		if e := r.hit(ctx, key); e != nil {
			collect(key, answer[V]{entry: e, source: FromLocal})
		} else if reads == nil {
			reads = append(make([]read[K, V], 0, min(len(keys)-i, window)), read[K, V]{key: key})
		} else {
			reads = append(reads, read[K, V]{key: key})
		}
		if len(reads) == window || (i == len(keys)-1 && len(reads) > 0) {
			r.read(ctx, reads, make([]store.Read, 0, len(reads)), &c)
			for i := range reads {
				collect(reads[i].key, reads[i].answer)
				reads[i] = read[K, V]{} // The caller may not keep the value.
			}
			reads = reads[:0]
		}
	}
}
