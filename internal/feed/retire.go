package feed

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/report"
)

// rescanPeriod is how often the whole outbox is cleared again, for rows that nobody drains, or that two consumers cleared at once.
const rescanPeriod = 5 * time.Minute

// retiredStamp is the stamp of a dataset that nobody drains. Its triggers go on logging, and any consumer
// throws that away. The next claim finds a gap, and its repair covers all that was removed before it.
const retiredStamp = "retired"

// rescan retires the other datasets whose rows have waited since the last rescan, and has the outbox cleared from its start.
func (c *Consumer) rescan(ctx context.Context, owner string) error {
	if len(c.live.stints) == 0 || time.Since(c.rescanned) < rescanPeriod {
		return nil
	}
	var stamps []string
	for _, f := range c.followers {
		if s := f.stint.Load(); s != nil {
			stamps = append(stamps, s.stamp)
		}
	}
	args := position{}.pageArgs(c.pageSize, c.overdue.from, c.overdue.pendingXIDs(), stamps, retiredStamp)
	c.clearer, c.overdue, c.rescanned = clearer{unclean: true}, c.live.at, time.Now()
	err := c.feed.holding(ctx, owner, func(b *pgx.Batch) { b.Queue(boundedStatement("retire", c.feed.schema), args...) })
	if errors.Is(err, ErrClaimed) || reasonFor(err) == report.Locked {
		return nil // The next renewal notices the one, and the next rescan makes up for the other.
	}
	return err
}
