package worker

import (
	"context"
	"errors"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/store"
)

const (
	// feedPoll is the pause between two looks at the outbox. It doubles after a second without changes.
	feedPoll    = 50 * time.Millisecond
	feedBatch   = 2000
	feedTimeout = 10 * time.Second
	// vouchPeriod is how often the feed says that it is caught up, and checks that it still is the feed.
	vouchPeriod = store.Heartbeat / 2
	checkPeriod = 2 * time.Second
)

// followFeed reads the dataset's outbox whenever no other refresher does.
func (s *service) followFeed(ctx context.Context) {
	identity := store.NewToken()
	for wait := time.Duration(0); background.Sleep(ctx, wait); {
		wait = store.Heartbeat / 2
		// Each member remembers the identity, so that it outlasts a flush.
		shared, err := s.Store.Identify(ctx, identity)
		if err == nil {
			identity = shared
			err = s.Data.Exclusively(ctx, store.Feed, func(ctx context.Context) error { return s.consume(ctx, identity) })
		}
		if !errors.Is(err, store.ErrLocked) {
			s.Warn(ctx, "the change feed stopped, and will go on from where it was", err)
			wait = store.Heartbeat
		}
	}
}

// consume applies changes until something fails.
func (s *service) consume(ctx context.Context, identity string) error {
	var stamp string
	var checked, vouched, changed time.Time
	for {
		if time.Since(checked) > checkPeriod {
			var err error
			if stamp, err = s.claimFeed(ctx, identity); err != nil {
				return err
			}
			checked = time.Now()
		}
		began := s.Store.Now()
		limited, cancel := context.WithTimeout(ctx, feedTimeout)
		changes, err := s.feed.Drain(limited, s.Dataset, feedBatch, s.apply)
		cancel()
		if err != nil {
			return err
		}
		if changes.More {
			continue
		}
		if time.Since(vouched) > vouchPeriod {
			if err := s.vouch(ctx, stamp, began); err != nil {
				return err
			}
			vouched = time.Now()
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

// claimFeed makes sure that the triggers are in place and that no other
// deployment reads this outbox. It returns the filter's stamp.
func (s *service) claimFeed(ctx context.Context, identity string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, feedTimeout)
	defer cancel()
	if _, err := s.Store.Identify(ctx, identity); err != nil {
		return "", err
	}
	tookOver, err := s.feed.Claim(ctx, s.Dataset, identity)
	s.ousted.Store(errors.Is(err, feed.ErrClaimed))
	if err == nil && tookOver {
		// The last owner applied changes to another Redis. The stamp has changed too.
		err = s.Data.InvalidateAll(ctx)
	}
	if err != nil {
		return "", err
	}
	return s.filterStamp(ctx)
}

func (s *service) apply(ctx context.Context, changes feed.Changes) error {
	if changes.All {
		if err := s.Data.InvalidateAll(ctx); err != nil {
			return err
		}
	}
	return s.RefreshCached(ctx, changes.IDs)
}

// feedLag returns the time since the feed was last caught up, or since this worker's start if it never was.
func (s *service) feedLag(state *store.State) time.Duration {
	if state.CaughtUp == 0 {
		return time.Since(s.started)
	}
	return max(s.Store.Now().Sub(state.CaughtUp), 0)
}
