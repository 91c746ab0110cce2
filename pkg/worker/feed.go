package worker

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/maintenance"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/dataset"
)

const (
	// feedPoll is the pause between two looks at the outbox. It doubles after a second without changes.
	feedPoll    = 50 * time.Millisecond
	feedBatch   = 2000
	feedTimeout = 10 * time.Second
	// caughtUpPeriod is how often the consumer says that it is caught up.
	caughtUpPeriod = fleet.Heartbeat / 2
	// claimPeriod is how often it checks that the feed is still installed, and still this deployment's.
	claimPeriod = 2 * time.Second
)

// feedConsumer applies one dataset's changes from the outbox.
type feedConsumer struct {
	process *engine.Process
	dataset *engine.Dataset
	feed    *feed.Feed
	ousted  atomic.Bool // another deployment holds the feed
}

// run reads the outbox whenever no other refresher does, until ctx ends.
func (c *feedConsumer) run(ctx context.Context) {
	identity := redisconn.NewToken()
	for wait := time.Duration(0); background.Sleep(ctx, wait); {
		wait = fleet.Heartbeat / 2
		// Each member remembers the identity, so that it outlasts a flush.
		shared, err := c.process.Member.Identify(ctx, identity)
		if err == nil {
			identity = shared
			err = c.dataset.State.Exclusively(ctx, fleet.Feed, func(ctx context.Context) error { return c.consume(ctx, identity) })
		}
		if !errors.Is(err, fleet.ErrLocked) {
			c.dataset.Reporter.Warn(ctx, "the change feed stopped, and will go on from where it was", err)
			wait = fleet.Heartbeat
		}
	}
}

// consume applies changes until something fails.
func (c *feedConsumer) consume(ctx context.Context, identity string) error {
	var stamp string
	var claimed, reported, changed time.Time
	for {
		if time.Since(claimed) > claimPeriod {
			var err error
			if stamp, err = c.claim(ctx, identity); err != nil {
				return err
			}
			claimed = time.Now()
		}
		began := c.process.Conn.Clock.Now()
		limited, cancel := context.WithTimeout(ctx, feedTimeout)
		changes, err := c.feed.Drain(limited, c.dataset.Def, feedBatch, c.apply)
		cancel()
		if err != nil {
			return err
		}
		if changes.More {
			continue
		}
		if time.Since(reported) > caughtUpPeriod {
			if err := maintenance.TrustFilter(ctx, c.dataset, stamp, began); err != nil {
				return err
			}
			reported = time.Now()
		}
		pause := feedPoll
		if len(changes.IDs) > 0 {
			changed = time.Now()
		} else if time.Since(changed) > time.Second {
			pause *= 2
		}
		if !background.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// claim makes sure that the triggers are in place and that no other deployment
// reads this outbox. It returns the filter's stamp.
func (c *feedConsumer) claim(ctx context.Context, identity string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, feedTimeout)
	defer cancel()
	if _, err := c.process.Member.Identify(ctx, identity); err != nil {
		return "", err
	}
	tookOver, err := c.feed.Claim(ctx, c.dataset.Def, identity)
	c.ousted.Store(errors.Is(err, feed.ErrClaimed))
	if err == nil && tookOver {
		// The last owner applied changes to another Redis. The stamp has changed too.
		err = c.dataset.State.InvalidateAll(ctx)
	}
	if err != nil {
		return "", err
	}
	return filterStamp(ctx, c.feed, c.dataset.Def)
}

func (c *feedConsumer) apply(ctx context.Context, changes feed.Changes) error {
	if changes.All {
		if err := c.dataset.State.InvalidateAll(ctx); err != nil {
			return err
		}
	}
	return c.dataset.Refresher.RefreshCached(ctx, changes.IDs)
}

// filterStamp returns the stamp that a dataset's filter should have. It fails if the dataset's triggers are missing.
func filterStamp(ctx context.Context, f *feed.Feed, ds *dataset.Dataset) (string, error) {
	if len(ds.Watch) == 0 {
		return maintenance.FilterStamp(ds, ""), nil
	}
	ctx, cancel := context.WithTimeout(ctx, feedTimeout)
	defer cancel()
	triggers, err := f.Check(ctx, ds)
	return maintenance.FilterStamp(ds, triggers), err
}

// feedLag returns the time since the feed was last caught up, or since started if it never was.
func feedLag(process *engine.Process, d *engine.Dataset, started time.Time) time.Duration {
	if caughtUp := d.State.State().CaughtUp; caughtUp != 0 {
		return max(process.Conn.Clock.Now().Sub(caughtUp), 0)
	}
	return time.Since(started)
}
