package feed

import (
	"context"
	"slices"
	"time"
)

// SetPageSize sets how many rows one statement looks at.
func (c *Consumer) SetPageSize(size int) { c.pageSize = size }

// SetPatience sets how long a change may wait to be followed to its keys.
func (c *Consumer) SetPatience(patience time.Duration) {
	for _, f := range c.followers {
		f.patience = patience
		if s := f.stint.Load(); s != nil {
			s.reverser = newReverser(f)
		}
	}
}

// Poll applies one page, and reports whether more may be waiting.
func (c *Consumer) Poll(ctx context.Context, owner string) (more bool, err error) {
	defer c.working.Wait()
	return c.poll(ctx, owner)
}

// PollAround is like Poll, but calls between after the page is read and before any reverse query runs.
func (c *Consumer) PollAround(ctx context.Context, owner string, between func()) error {
	defer c.working.Wait()
	return c.gates.quick.do(ctx, func() error {
		return c.gates.slow.do(ctx, func() error {
			_, err := c.poll(ctx, owner)
			between()
			return err
		})
	})
}

// RescanSoon makes the next poll that has a live dataset rescan the outbox.
func (c *Consumer) RescanSoon() { c.rescanned = time.Time{} }

// EndPauses lets the datasets that are in trouble try exact keys again, and returns how long each would have waited.
func (c *Consumer) EndPauses() (pauses []time.Duration) {
	for _, f := range c.followers {
		if s := f.stint.Load(); s != nil && s.trouble.active {
			s.trouble.until, pauses = time.Now(), append(pauses, s.trouble.pause)
			s.skipping.Store(false)
		}
	}
	return pauses
}

// CatchUp ends all waits, does every periodic check now, and applies and clears all that has been committed.
func (c *Consumer) CatchUp(ctx context.Context, owner string) error {
	c.EndPauses()
	c.renewed, c.live.checked = time.Time{}, time.Time{}
	for _, f := range c.followers {
		f.retryAt = time.Time{}
	}
	for {
		c.reported, c.clearer.started = time.Time{}, time.Time{}
		more, err := c.Poll(ctx, owner)
		if err != nil {
			c.stop(ctx)
			return err
		}
		joining := slices.ContainsFunc(c.followers, func(f *follower) bool {
			return f.stint.Load() != nil && !slices.Contains(c.live.stints, f.stint.Load())
		})
		clearing := len(c.live.stints) > 0 && (c.clearer.unclean || len(c.clearer.stints) > 0)
		if !more && !joining && !clearing {
			return nil
		}
	}
}
