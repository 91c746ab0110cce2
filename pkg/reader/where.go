package reader

import (
	"context"
	"errors"
	"fmt"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fake"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/report"
)

// RefreshWhere refreshes every cached key whose named parts equal those of like. For
// example, RefreshWhere(ctx, Page{Game: 2}, "game") refreshes every page of game 2.
//
// It scans all of Redis. If the dataset has a Bloom filter, that is removed until a
// refresher has rebuilt it. For changes that come all the time, watch the table
// instead.
func (r *Reader[K, V]) RefreshWhere(ctx context.Context, like K, parts ...string) error {
	return r.changeWhere(ctx, fake.Refresh, like, parts, func(ids []string, err error) error {
		if err == nil {
			r.data.Reporter.CountMarks("", report.KeyByHand, len(ids))
			_, err = r.data.Refresh(ctx, engine.PriorityOf(len(ids)), ids)
		}
		return err
	})
}

// InvalidateWhere invalidates the keys that RefreshWhere would refresh. If Redis fails
// before they are found, it falls back on InvalidateAll.
func (r *Reader[K, V]) InvalidateWhere(ctx context.Context, like K, parts ...string) error {
	return r.changeWhere(ctx, fake.Invalidate, like, parts, func(ids []string, err error) error {
		if err == nil {
			r.data.Reporter.CountMarks("", report.KeyByHand, len(ids))
			_, err = r.data.Changer.Invalidate(ctx, ids)
		} else if errors.Is(err, redisconn.ErrRedis) {
			r.data.Reporter.CountMarks("", report.ByHand, 1)
			_ = r.data.State.InvalidateAll(ctx) // if it fails too, it is repeated when Redis is back
		}
		return err
	})
}

// changeWhere calls apply with the outcome of a scan for the keys.
func (r *Reader[K, V]) changeWhere(ctx context.Context, verb fake.Verb, like K, parts []string, apply func([]string, error) error) error {
	pattern, err := r.keys.Where(like, parts)
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, r.name, classify(err))
	}
	return r.change(ctx, verb, nil, &pattern, func([]string, func(int, error)) error {
		return apply(r.data.Changer.Where(ctx, r.keys.Shape, pattern))
	})
}
