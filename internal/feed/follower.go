package feed

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/spec"
)

// follower is a consumer's state for one dataset.
type follower struct {
	dataset          *spec.Dataset
	cache            Cache
	claimedElsewhere atomic.Bool   // another deployment holds the dataset
	marking          chan struct{} // holds a token for each of the consumer's datasets that is being marked as a whole

	plan         *plan  // nil while the triggers cannot be relied on
	catalogStamp string // the stamp under which plan was verified
	stamp        string // catalogStamp, for this dataset and owner
	active       bool   // it is claimed and repaired, and its changes are being applied

	verified, markedStale time.Time // when each of these was last done

	mu       sync.Mutex // held during a report, so that reports arrive in order
	progress Progress
}

func isActive(f *follower) bool { return f.active }

// report changes the progress, and tells the cache if that made a difference.
func (f *follower) report(ctx context.Context, change func(*Progress)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	next := f.progress
	if change(&next); next == f.progress {
		return nil
	}
	err := f.cache.Report(ctx, next)
	if err == nil {
		f.progress = next
	}
	return err
}

// setFilter tells readers which filter to use. An empty name means none.
func (f *follower) setFilter(ctx context.Context, name string) error {
	return f.report(ctx, func(p *Progress) { p.Filter = name })
}

// pauseFilter stops readers from using the filter, until a report says that the feed has caught up.
func (f *follower) pauseFilter(ctx context.Context) error {
	return f.report(ctx, func(p *Progress) { p.Behind = p.Behind || p.Filter != "" })
}

// markUnwatched stands in for the feed while the triggers cannot be relied on.
func (f *follower) markUnwatched(ctx context.Context) error {
	f.mu.Lock()
	f.progress.Filter = ""
	err := f.cache.Report(ctx, f.progress) // An earlier consumer may have named a filter.
	f.mu.Unlock()
	if err = errors.Join(err, f.applyToAll(ctx, effect{stale: true})); err == nil {
		f.markedStale = time.Now()
	}
	return err
}

// resume acts on a claim. The filter is replaced before the cache is repaired,
// because a read that the repair sends to the filter must not find the old one.
func (f *follower) resume(ctx context.Context, c claim) error {
	if !f.plan.keepsFilter(f.dataset) {
		c.filter = ""
	}
	if err := f.setFilter(ctx, c.filter); err != nil {
		return err
	}
	f.active, f.markedStale = true, time.Time{}
	return f.applyToAll(ctx, effect{stale: c.repair == repairStale, invalidate: c.repair == repairInvalidate})
}

// applyToKeys does the part of an effect that names keys. If the cached keys that
// match its patterns cannot be found, it widens the effect to the whole dataset.
func (f *follower) applyToKeys(ctx context.Context, e *effect) (err error) {
	if len(e.refresh.patterns) > 0 && !e.stale && !e.invalidate {
		ids, complete, err := f.cache.Matching(ctx, slices.Collect(maps.Values(e.refresh.patterns)), maxKeys)
		e.stale, e.err = !complete || err != nil, cmp.Or(e.err, err)
		for _, id := range ids {
			e.refresh.ids[id] = true
		}
	}
	if len(e.exists) > 0 {
		err = f.cache.AddToFilter(ctx, slices.Collect(maps.Keys(e.exists)))
	}
	if len(e.refresh.ids) > 0 {
		err = errors.Join(err, f.cache.Refresh(ctx, slices.Collect(maps.Keys(e.refresh.ids))))
	}
	return err
}

// applyToAll does the part of an effect that covers the whole dataset.
func (f *follower) applyToAll(ctx context.Context, e effect) error {
	if e.distrust {
		if err := f.setFilter(ctx, ""); err != nil {
			return err
		}
	}
	if !e.invalidate && !e.stale {
		return nil
	}
	f.marking <- struct{}{}
	defer func() { <-f.marking }()
	if e.invalidate {
		return f.cache.InvalidateAll(ctx)
	}
	return f.cache.MarkStale(ctx)
}
