package feed

import (
	"context"
	"sync"
	"time"
)

// maxDelay is how long a commit may wait before readers are told not to use the
// filters. It leaves them 100 ms of the 250 within which a new row must show.
const maxDelay = 150 * time.Millisecond

// pauseFiltersWhenLate is called before work that delays the next poll. It pauses
// every filter once a commit may have waited for maxDelay, unless stop is called
// first.
func (c *Consumer) pauseFiltersWhenLate(ctx context.Context) (stop func()) {
	paused := make(chan struct{})
	timer := time.AfterFunc(time.Until(c.caughtUp.Add(maxDelay)), func() {
		defer close(paused)
		c.pauseFilters(ctx)
	})
	return func() {
		if !timer.Stop() {
			<-paused
		}
	}
}

// pauseFilters ignores errors, since readers stop using a filter by themselves when reports cease.
func (c *Consumer) pauseFilters(ctx context.Context) {
	var running sync.WaitGroup
	for _, f := range c.followers {
		if f.dataset.Bloom != nil && f.cache.Serving() {
			running.Go(func() { _ = f.pauseFilter(ctx) })
		}
	}
	running.Wait()
}

// reportProgress follows a poll that left no backlog, and reports once for each
// claim. It ends a pause of the filters, unless that poll was slow too.
func (c *Consumer) reportProgress(ctx context.Context) {
	if c.reported.After(c.claimed) {
		return
	}
	c.reported = time.Now()
	slow := time.Since(c.caughtUp) > maxDelay
	c.each(ctx, isActive, func(f *follower) error {
		return f.report(ctx, func(p *Progress) {
			// The catalog is looked at less often than the outbox.
			p.CaughtUp, p.Behind = c.catalogRead, p.Behind && slow
		})
	})
}
