package feed

import (
	"context"
	"time"
)

// SetPageSize sets how many changes one poll applies.
func (c *Consumer) SetPageSize(size int) { c.pageSize = size }

// Poll applies one page, and reports whether more may be waiting.
func (c *Consumer) Poll(ctx context.Context, owner string) (more bool, err error) {
	read, err := c.poll(ctx, owner)
	return read.full, err
}

// CatchUp does every periodic check now, and applies all that has been committed.
func (c *Consumer) CatchUp(ctx context.Context, owner string) (err error) {
	c.claimed = time.Time{}
	for _, f := range c.followers {
		f.verified = time.Time{}
	}
	for more := true; more && err == nil; {
		more, err = c.Poll(ctx, owner)
	}
	return err
}
