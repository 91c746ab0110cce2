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
)

// feedCache is a dataset as the feed's consumer sees it.
type feedCache struct{ dataset *engine.Dataset }

func (c feedCache) Serving() bool {
	return c.dataset.State.PollErr() == nil && !c.dataset.State.Outdated()
}

func (c feedCache) Matching(ctx context.Context, patterns []cachekey.Pattern, limit int) ([]string, bool, error) {
	return c.dataset.Index.Find(ctx, len(c.dataset.Def.Key), patterns, limit)
}

func (c feedCache) Refresh(ctx context.Context, ids []string) error {
	return c.dataset.MarkChanged(ctx, ids, 0)
}

func (c feedCache) AddToFilter(ctx context.Context, ids []string) error {
	return c.dataset.Changer.AddToFilter(ctx, ids)
}

func (c feedCache) MarkStale(ctx context.Context) error { return c.dataset.State.MarkStale(ctx) }

func (c feedCache) InvalidateAll(ctx context.Context) error {
	return c.dataset.State.InvalidateAll(ctx)
}

func (c feedCache) Report(ctx context.Context, progress feed.Progress) error {
	d, now := c.dataset, c.dataset.Clock.Now()
	known := d.State.State()
	// Readers use the filter only if the feed was caught up after this time.
	tooOld := now.Add(-notify.RecheckAfter)
	report := fleet.FeedReport{Dataset: d.State, CaughtUp: cmp.Or(known.CaughtUp, tooOld)}
	if !progress.CaughtUp.IsZero() {
		report.CaughtUp = now.Add(-time.Since(progress.CaughtUp))
		report.Followed = report.CaughtUp
	}
	if progress.Filter != "" {
		report.FilterLabel = maintenance.FilterLabel(d.Def, progress.Filter)
		if progress.Behind {
			report.CaughtUp, report.Announce = min(report.CaughtUp, tooOld), true
		}
	}
	replaced := report.FilterLabel != known.FilterLabel
	report.Announce = report.Announce || replaced
	if err := d.Process.Member.ReportFeed(ctx, report); err != nil || !replaced {
		return err
	}
	// This also lets through the reads of a client that has missed the announcement.
	if known.FilterLabel != "" {
		d.Reporter.Warn(ctx, "could not remove a filter that is no longer used", d.Filter.Remove(ctx))
	}
	_, err := d.State.Poll(ctx)
	return err
}
