package feed

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/spec"
)

const (
	// Polls come each busyPeriod for a second after a change, and else each idlePeriod.
	busyPeriod, idlePeriod = 30 * time.Millisecond, 50 * time.Millisecond
	// claimPeriod is how often the claims are renewed.
	claimPeriod = time.Second
	// reportPeriod is how often readers are told how far the feed has got.
	reportPeriod = 500 * time.Millisecond
	// The polls that readers ask for take at most askedShare of a connection's time, after a burst.
	askedShare, askedBurst = 0.25, 10 * time.Millisecond
	// workTimeout ends a poll, or a dataset's work on one, that a server never answers.
	workTimeout = time.Minute
)

// Consumer applies the outbox to the caches of some datasets. One loop polls for them all, and
// hands what it read to each dataset's follower, for which it never waits. A change is deleted only
// after it is applied, so it can be applied twice and is never lost. Two consumers only repeat work.
type Consumer struct {
	feed      *Feed
	log       *slog.Logger
	requests  Requests
	followers []*follower
	pageSize  int
	gates     gates
	working   sync.WaitGroup // the followers that are at work
	hurry     chan struct{}  // gets a value when a follower needs a poll at once

	loopState
}

// loopState is what one call of Run keeps between polls.
type loopState struct {
	// A dataset starts in the lane rear, which reads the outbox from its beginning. Once that
	// has caught up, it moves to the lane live. So old rows delay only the datasets that are starting.
	live, rear lane
	clearer    clearer
	overdue    position // where the live lane was at the last rescan

	changed, renewed, reported, rescanned time.Time // when each of these last happened
}

// NewConsumer returns a consumer of no datasets.
func NewConsumer(f *Feed, requests Requests, log *slog.Logger) *Consumer {
	return &Consumer{feed: f, log: log, requests: requests, pageSize: defaultPageSize, gates: newGates(), hurry: make(chan struct{}, 1)}
}

// Add makes the consumer follow a dataset. It must be called before Run.
func (c *Consumer) Add(d *spec.Dataset, cache Cache) {
	c.followers = append(c.followers, &follower{consumer: c, dataset: d, cache: cache, patience: patienceFor(d), progress: reporter{cache: cache}})
}

// ClaimedElsewhere reports whether another deployment held a dataset at the last claim. It may be called during Run.
func (c *Consumer) ClaimedElsewhere(name string) bool {
	return slices.ContainsFunc(c.followers, func(f *follower) bool { return f.dataset.Name == name && f.claimedElsewhere.Load() })
}

// Run applies changes until Postgres fails or ctx ends, and may then be called
// again. The owner names the fleet, which is all who share one cache.
func (c *Consumer) Run(ctx context.Context, owner string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer c.stop(context.WithoutCancel(ctx))
	defer cancel()
	// While Postgres is down, one attempt is enough for all the datasets.
	if err := c.feed.ping(ctx); err != nil {
		return err
	}
	asked, wasAsked := newBudget(askedShare, askedBurst), false
	for {
		began := time.Now()
		more, err := c.poll(ctx, owner)
		if err != nil {
			return err
		}
		if wasAsked {
			asked.spend(time.Since(began))
		}
		wasAsked = !more && c.pause(ctx, began, asked.debt())
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// pause waits until the poll after one that began at a time is due. It reports
// whether somebody cut it short, which nobody can do before a rest has passed.
func (c *Consumer) pause(ctx context.Context, began time.Time, rest time.Duration) (cutShort bool) {
	due := began.Add(idlePeriod)
	if time.Since(c.changed) < time.Second {
		due = began.Add(busyPeriod)
	}
	if rest > 0 {
		background.Sleep(ctx, min(rest, time.Until(due)))
	}
	timer := time.NewTimer(time.Until(due))
	defer timer.Stop()
	select {
	case <-c.requests.Arrived():
		return true
	case <-c.hurry:
		return true
	case <-timer.C:
	case <-ctx.Done():
	}
	return false
}

// pollSoon cuts the current or next pause short.
func (c *Consumer) pollSoon() {
	select {
	case c.hurry <- struct{}{}:
	default:
	}
}

// stop waits for the followers and ends their stints, since commits wait until the next consumer has started.
func (c *Consumer) stop(ctx context.Context) {
	c.working.Wait()
	for _, f := range c.followers {
		c.working.Go(func() {
			f.leave(ctx)
			f.retryAt = time.Time{}
		})
	}
	c.working.Wait()
	c.loopState = loopState{}
}

// poll reads a page for each lane and gives every follower a round. It reports whether more rows may be waiting.
func (c *Consumer) poll(ctx context.Context, owner string) (more bool, err error) {
	limited, cancel := context.WithTimeout(ctx, workTimeout)
	defer cancel()
	c.arrangeLanes()
	// The requests are taken first, so that every read starts after them.
	answer, now := c.requests.Take(), time.Now()
	blank := &round{owner: owner, answer: answer, began: now, ended: now, report: now.Sub(c.reported) > reportPeriod}
	if blank.report {
		c.reported = now
	}
	rounds, err := c.readLanes(limited, blank)
	for _, f := range c.followers {
		if s := f.stint.Load(); s != nil && err != nil {
			s.over.Store(true)
		}
		f.post(ctx, cmp.Or(rounds[f], blank))
	}
	if err == nil {
		err = c.rescan(limited, owner)
	}
	if err == nil {
		err = c.clearer.step(limited, c.feed, &c.live, c.pageSize)
	}
	if isMissing(err) {
		return false, nil // The feed has been uninstalled, which each follower finds out for itself.
	}
	return c.live.isBehind() || c.rear.isBehind(), err
}

// readLanes returns the round of each follower that is in a lane.
func (c *Consumer) readLanes(ctx context.Context, blank *round) (rounds map[*follower]*round, err error) {
	if blank.filters, err = c.renewClaims(ctx, blank.owner); err != nil {
		return nil, err
	}
	rounds = map[*follower]*round{}
	for _, l := range []*lane{&c.live, &c.rear} {
		if len(l.stints) == 0 {
			continue
		}
		r, err := l.poll(ctx, c.feed, c.pageSize, *blank)
		if err != nil {
			return nil, err
		}
		for _, s := range l.stints {
			rounds[s.follower] = r
		}
		if len(r.changes) > 0 {
			c.changed, c.clearer.unclean = time.Now(), true
		}
	}
	return rounds, nil
}

// arrangeLanes drops the stints that are over, moves up a rear lane that has caught up, and starts another for the new stints.
func (c *Consumer) arrangeLanes() {
	c.live.stints = slices.DeleteFunc(c.live.stints, (*stint).isOver)
	c.rear.stints = slices.DeleteFunc(c.rear.stints, (*stint).isOver)
	if c.rear.isBehind() {
		return
	}
	if len(c.rear.stints) > 0 {
		// The live lane was read before the rear one, so its position leaves out nothing that the newcomers lack.
		if len(c.live.stints) == 0 {
			c.live = c.rear
		} else {
			c.live.stints = append(c.live.stints, c.rear.stints...)
		}
		c.clearer = clearer{unclean: true} // Their rows may be anywhere.
	}
	c.rear = lane{}
	for _, f := range c.followers {
		if s := f.stint.Load(); s != nil && !s.isOver() && !slices.Contains(c.live.stints, s) {
			c.rear.stints = append(c.rear.stints, s)
		}
	}
}

// renewClaims renews the claims if that is due, and returns the names of their
// filters by stamp. It ends the stint of a dataset whose claim is gone.
func (c *Consumer) renewClaims(ctx context.Context, owner string) (map[string]string, error) {
	if time.Since(c.renewed) < claimPeriod {
		return nil, nil
	}
	c.renewed = time.Now()
	var stints []*stint
	var stamps []string
	for _, f := range c.followers {
		if s := f.stint.Load(); s != nil && !s.isOver() {
			stints, stamps = append(stints, s), append(stamps, s.stamp)
		}
	}
	if len(stints) == 0 {
		return nil, nil
	}
	filters, err := c.feed.renew(ctx, owner, stamps)
	for _, s := range stints {
		if _, held := filters[s.stamp]; !held {
			s.over.Store(true)
		}
	}
	return filters, err
}
