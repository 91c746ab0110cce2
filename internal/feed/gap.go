package feed

import (
	"context"
	"slices"
	"time"
)

const (
	// catalogPeriod is the least time between two looks at the catalog.
	catalogPeriod = 100 * time.Millisecond
	// claimPeriod is how often the claims are renewed, and readers are told that the feed is caught up.
	claimPeriod = time.Second
	// While a dataset's triggers cannot be relied on, they are checked again each
	// verifyPeriod, and the dataset is marked stale each stalePeriod.
	verifyPeriod, stalePeriod = 2 * time.Second, 10 * time.Second
)

// closeGaps looks for gaps, which are changes that the triggers cannot see, and
// repairs the caches after any. It does only the checks that are due.
func (c *Consumer) closeGaps(ctx context.Context, owner string) error {
	// A catalog with thousands of partitions is looked at less often.
	period := min(max(catalogPeriod, 20*c.catalogCost), claimPeriod)
	if time.Since(c.catalogRead) > period || time.Since(c.claimed) > claimPeriod {
		if err := c.checkCatalog(ctx, owner); err != nil {
			return err
		}
	}
	if time.Since(c.claimed) > claimPeriod {
		return c.renewClaims(ctx, owner)
	}
	return nil
}

// checkCatalog gives a new plan and stamp to each dataset whose tables have changed in the catalog.
func (c *Consumer) checkCatalog(ctx context.Context, owner string) error {
	var plans []*plan
	for _, f := range c.followers {
		if f.plan != nil {
			plans = append(plans, f.plan)
		}
	}
	c.catalogRead = time.Now()
	now, err := c.feed.readCatalog(ctx, plans...)
	if err != nil {
		return err
	}
	c.catalogCost = time.Since(c.catalogRead)
	needsPlan := func(f *follower) bool {
		if f.plan == nil {
			return f.cache.Serving() && time.Since(f.verified) > verifyPeriod
		}
		return f.cache.Serving() && now.stamp(f.plan) != f.catalogStamp
	}
	if slices.ContainsFunc(c.followers, needsPlan) {
		c.each(ctx, needsPlan, func(f *follower) error { return f.pauseFilter(ctx) })
		stop := c.pauseFiltersWhenLate(ctx)
		for _, f := range c.followers {
			if needsPlan(f) {
				c.replan(ctx, f)
			}
		}
		stop()
	}
	for _, f := range c.followers {
		f.stamp = digest(f.catalogStamp, f.dataset.Name, owner)
	}
	unwatched := func(f *follower) bool {
		return f.plan == nil && !f.verified.IsZero() && f.cache.Serving() && time.Since(f.markedStale) > stalePeriod
	}
	c.each(ctx, unwatched, func(f *follower) error { return f.markUnwatched(ctx) })
	return nil
}

func (c *Consumer) replan(ctx context.Context, f *follower) {
	var err error
	f.active, f.verified, c.claimed = false, time.Now(), time.Time{}
	if f.plan, f.catalogStamp, err = c.feed.verify(ctx, f.dataset); err != nil {
		f.plan = nil
		c.warn(ctx, f, "the change feed cannot see every change, so the dataset is marked stale until it can", err)
	}
}

// renewClaims also repairs the caches after any gap, and lets the datasets that failed try again.
func (c *Consumer) renewClaims(ctx context.Context, owner string) error {
	c.claimed = time.Now()
	names, stamps := c.list(func(f *follower) bool { return f.plan != nil && f.cache.Serving() })
	if len(names) == 0 {
		return nil
	}
	claims, retired, err := c.feed.claim(ctx, owner, names, stamps)
	if err != nil {
		return err
	}
	c.retired = retired
	needsRepair := func(f *follower) bool { return claims[f.dataset.Name].repair != noRepair }
	if slices.ContainsFunc(c.followers, func(f *follower) bool {
		_, held := claims[f.dataset.Name]
		return held && (!f.active || needsRepair(f))
	}) {
		c.at = position{} // The polls have passed over that dataset's rows.
	}
	c.each(ctx, func(f *follower) bool { return slices.Contains(names, f.dataset.Name) }, func(f *follower) error {
		claim, held := claims[f.dataset.Name]
		if f.claimedElsewhere.Store(!held); !held {
			return ErrClaimed
		}
		return f.resume(ctx, claim)
	})
	_, stamps = c.list(func(f *follower) bool { return f.active && needsRepair(f) })
	return c.feed.repaired(ctx, stamps)
}
