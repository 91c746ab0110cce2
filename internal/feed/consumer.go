package feed

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/spec"
)

const (
	defaultPageSize = 2000
	// The pause between two polls is short for a second after a change.
	busyPause, idlePause = 4 * time.Millisecond, 20 * time.Millisecond
	// rescanPeriod is how often the whole outbox is read, for rows that two consumers acknowledged at once.
	rescanPeriod = 5 * time.Minute
	pollTimeout  = time.Minute
	// maxMarking keeps a gap in many datasets from opening a Redis connection for each.
	maxMarking = 4
)

// Consumer applies the outbox to the caches of some datasets, with one poll for
// them all. It deletes a change only after it is applied, so a change can be
// applied twice and is never lost. Two consumers of a dataset only repeat work.
type Consumer struct {
	feed      *Feed
	log       *slog.Logger
	followers []*follower
	retired   []string // the datasets whose changes are thrown away
	pageSize  int
	marking   chan struct{}

	at                             position
	catalogRead, claimed, reported time.Time     // when each of these was last begun
	catalogCost                    time.Duration // how long the last look at the catalog took
	caughtUp                       time.Time     // when the last read that found no backlog began
}

// NewConsumer returns a consumer of no datasets.
func NewConsumer(f *Feed, log *slog.Logger) *Consumer {
	return &Consumer{feed: f, log: log, pageSize: defaultPageSize, marking: make(chan struct{}, maxMarking)}
}

// Add makes the consumer follow a dataset. It must be called before Run.
func (c *Consumer) Add(d *spec.Dataset, cache Cache) {
	c.followers = append(c.followers, &follower{dataset: d, cache: cache, marking: c.marking})
}

// ClaimedElsewhere reports whether another deployment held a dataset at the last claim. It may be called during Run.
func (c *Consumer) ClaimedElsewhere(name string) bool {
	return slices.ContainsFunc(c.followers, func(f *follower) bool { return f.dataset.Name == name && f.claimedElsewhere.Load() })
}

// Run applies changes until Postgres fails or ctx ends, and may then be called
// again. The owner names the fleet, which is all who share one cache.
func (c *Consumer) Run(ctx context.Context, owner string) error {
	c.at, c.catalogRead, c.claimed, c.caughtUp = position{}, time.Time{}, time.Time{}, time.Now()
	for _, f := range c.followers {
		f.progress = Progress{Behind: f.dataset.Bloom != nil}
	}
	// Commits wait until the next consumer has started.
	defer c.pauseFilters(context.WithoutCancel(ctx))
	var changed time.Time
	for {
		read, err := c.poll(ctx, owner)
		if err != nil {
			return err
		}
		if len(read.changes) > 0 {
			changed = time.Now()
		}
		pause := busyPause
		if time.Since(changed) > time.Second {
			pause = idlePause
		}
		if !read.full && !background.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// poll does the checks that are due, and applies one page of the outbox.
func (c *Consumer) poll(ctx context.Context, owner string) (page, error) {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	if err := c.closeGaps(ctx, owner); err != nil {
		return page{}, err
	}
	began := time.Now()
	read, err := c.drain(ctx)
	if err == nil && !read.full {
		c.caughtUp = began
		c.reportProgress(ctx)
	}
	return read, err
}

// drain applies one page of the outbox.
func (c *Consumer) drain(ctx context.Context) (page, error) {
	for _, f := range c.followers {
		f.active = f.active && f.cache.Serving()
	}
	names, _ := c.list(isActive)
	if len(names) == 0 {
		return page{}, nil
	}
	if time.Since(c.at.since) > rescanPeriod {
		c.at = position{since: time.Now()}
	}
	read, err := c.feed.read(ctx, append(names, c.retired...), c.at, c.pageSize)
	if err == nil && len(read.changes) > 0 {
		err = c.apply(ctx, read.changes)
	}
	if err != nil {
		return page{}, err
	}
	if read.horizon < c.at.from { // These transaction ids are another server's.
		c.at, read.full = position{}, true
	} else {
		c.at = c.at.after(read)
	}
	return read, nil
}

// apply follows changes to their keys, tells the caches, and takes the changes out of the outbox.
func (c *Consumer) apply(ctx context.Context, changes []change) error {
	defer c.pauseFiltersWhenLate(ctx)()
	effects, t := map[*follower]*effect{}, newTracer(c.feed, changes)
	for _, f := range c.followers {
		if f.active {
			if e := t.effectOn(ctx, f.dataset, f.plan); !e.isEmpty() {
				effects[f] = &e
			}
		}
	}
	c.each(ctx, func(f *follower) bool { return effects[f] != nil }, func(f *follower) error {
		e := effects[f]
		if err := f.applyToKeys(ctx, e); err != nil {
			// One master of a Cluster may be down, and the keys of the others must not wait for it.
			c.warn(ctx, f, "some keys could not be refreshed, so the dataset is marked stale", err)
			e.stale, e.distrust = true, f.dataset.Bloom != nil
		}
		c.warn(ctx, f, "a change could not be followed to its keys, so the dataset is marked stale", e.err)
		return f.applyToAll(ctx, *e)
	})
	// The changes of a dataset that has just failed stay in the outbox, so its filter will
	// get their keys later.
	_, distrusted := c.list(func(f *follower) bool { return f.active && effects[f] != nil && effects[f].distrust })
	if err := c.feed.distrustFilter(ctx, distrusted); err != nil {
		return err
	}
	_, stamps := c.list(isActive)
	return c.feed.acknowledge(ctx, append(stamps, retiredStamp), changes)
}

// list returns the names and stamps of some datasets.
func (c *Consumer) list(chosen func(*follower) bool) (names, stamps []string) {
	for _, f := range c.followers {
		if chosen(f) {
			names, stamps = append(names, f.dataset.Name), append(stamps, f.stamp)
		}
	}
	return names, stamps
}

// each works on some datasets at the same time. One that fails is left out of
// the polls until the next claim, and its changes stay in the outbox.
func (c *Consumer) each(ctx context.Context, chosen func(*follower) bool, work func(*follower) error) {
	var running sync.WaitGroup
	for _, f := range c.followers {
		if chosen(f) {
			running.Go(func() {
				if err := work(f); err != nil {
					f.active = false
					c.warn(ctx, f, "the change feed stopped, and will go on from where it was", err)
				}
			})
		}
	}
	running.Wait()
}

// warn logs a dataset's error, if there is one and ctx has not ended.
func (c *Consumer) warn(ctx context.Context, f *follower, message string, err error) {
	if err != nil && ctx.Err() == nil {
		c.log.Warn(message, "dataset", f.dataset.Name, "error", err)
	}
}
