package store

import (
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// Scan yields the ids that have a Redis key under the dataset's name, ours or
// not, in pages that may be empty. An id may come twice if Redis is resizing.
func (d *Dataset) Scan(ctx context.Context) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		for names, err := range d.scan(ctx) {
			if !yield(slices.DeleteFunc(names, func(name string) bool { return strings.Contains(name, ":") }), err) {
				return
			}
		}
	}
}

// scan yields what follows the dataset's name in its keys on every master, copies included.
func (d *Dataset) scan(ctx context.Context) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		masters, err := d.s.Masters(ctx)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, master := range masters {
			for cursor, first := uint64(0), true; first || cursor != 0; first = false {
				page, err := redisconn.Call(ctx, func(ctx context.Context) (*redis.ScanCmd, error) {
					cmd := master.Scan(ctx, cursor, d.keyPrefix+"*", maxItems)
					return cmd, cmd.Err()
				})
				if err != nil {
					yield(nil, err)
					return
				}
				var keys []string
				keys, cursor = page.Val()
				if !yield(mapped(keys, func(key string) string { return key[len(d.keyPrefix):] }), nil) {
					return
				}
			}
		}
	}
}
