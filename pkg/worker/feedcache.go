package worker

import (
	"cmp"
	"context"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/maintenance"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// feedCache is a dataset as the feed's consumer sees it.
type feedCache struct{ dataset *engine.Dataset }

func (c feedCache) Serving() bool {
	return c.dataset.State.PollErr() == nil && !c.dataset.State.Outdated()
}

func (c feedCache) Matching(ctx context.Context, patterns []cachekey.Pattern, limit int) ([]string, bool, error) {
	return c.dataset.Index.Find(ctx, len(c.dataset.Def.Key), patterns, limit)
}

func (c feedCache) MarkKeys(ctx context.Context, ids []string, rightAt time.Time) error {
	return c.dataset.MarkChanged(ctx, ids, c.onRedisClock(rightAt))
}

func (c feedCache) MoveMembers(ctx context.Context, members map[string][]string, rightAt, deadline time.Time) error {
	return c.dataset.MoveMembers(ctx, members, c.onRedisClock(rightAt), deadline)
}

func (c feedCache) MarkAll(ctx context.Context, rightAt time.Time) error {
	return c.dataset.State.MarkChanged(ctx, c.onRedisClock(rightAt))
}

// onRedisClock converts a time, and keeps zero for one that is not known.
func (c feedCache) onRedisClock(t time.Time) envelope.Time {
	if t.IsZero() {
		return 0
	}
	now := c.dataset.Clock.Now() // It is read first, so that a delay here makes the result earlier.
	return now.Add(-time.Since(t))
}

func (c feedCache) CountMarks(table string, reason report.Reason, n int) {
	c.dataset.Reporter.CountMarks(table, reason, n)
}

func (c feedCache) AddToFilter(ctx context.Context, ids []string) error {
	return c.dataset.Changer.AddToFilter(ctx, ids)
}

func (c feedCache) InvalidateAll(ctx context.Context) error {
	return c.dataset.State.InvalidateValues(ctx) // The feed keeps the filter right by itself.
}

func (c feedCache) Report(ctx context.Context, progress feed.Progress) error {
	d, now := c.dataset, c.dataset.Clock.Now()
	known := d.State.State()
	// Readers use the filter only if the feed was caught up after this time.
	tooOld := now.Add(-notify.RecheckAfter)
	next := fleet.FeedReport{
		Dataset: d.State, Followed: c.onRedisClock(progress.Followed), Trouble: progress.Trouble,
		CaughtUp: cmp.Or(c.onRedisClock(progress.CaughtUp), known.CaughtUp, tooOld),
	}
	if progress.Filter != "" {
		next.FilterLabel = maintenance.FilterLabel(d.Def, progress.Filter)
		if progress.Behind {
			next.CaughtUp, next.Announce = min(next.CaughtUp, tooOld), true
		}
	}
	replaced := next.FilterLabel != known.FilterLabel
	next.Announce = next.Announce || replaced
	if err := d.Process.Member.ReportFeed(ctx, next); err != nil || !replaced {
		return err
	}
	// This also lets through the reads of a client that has missed the announcement.
	if known.FilterLabel != "" {
		d.Reporter.Warn(ctx, "could not remove a filter that is no longer used", d.Filter.Remove(ctx))
	}
	_, err := d.State.Poll(ctx)
	return err
}
