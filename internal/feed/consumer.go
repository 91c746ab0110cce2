package feed

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/pkg/dataset"
)

const (
	defaultPageSize = 2000
	// The pause between two polls is short for a second after a change.
	busyPause, idlePause = 5 * time.Millisecond, 50 * time.Millisecond
	// catalogPeriod is the least time between two looks at the catalog.
	catalogPeriod = 200 * time.Millisecond
	// claimPeriod is how often the claims are renewed, and readers are told that the feed is caught up.
	claimPeriod = time.Second
	// maxDelay is how long a backlog may last before readers are told not to rely on the filter.
	maxDelay = 150 * time.Millisecond
	// While a dataset's triggers cannot be relied on, they are checked again each
	// verifyPeriod, and the dataset is marked stale each blindPeriod.
	verifyPeriod, blindPeriod = 2 * time.Second, 10 * time.Second
	// rescanPeriod is how often the whole outbox is read, for rows that two consumers acknowledged at once.
	rescanPeriod = 5 * time.Minute
	pollTimeout  = time.Minute
)

// Cache is the cache of one dataset. A method that returns nil has done its work for the whole fleet.
type Cache interface {
	// Refresh reloads those of the ids that are cached, and adds all of them to the Bloom filter.
	Refresh(ctx context.Context, ids []string) error
	AddToFilter(ctx context.Context, ids []string) error
	MarkStale(ctx context.Context) error
	InvalidateAll(ctx context.Context) error
	// Report tells readers how far they can rely on the feed.
	Report(ctx context.Context, progress Progress) error
}

// Progress is how far the feed has got with a dataset.
type Progress struct {
	// Filter names the Bloom filter that the feed keeps whole. A filter counts
	// if its scan began after this name was reported. Empty means that none does.
	Filter string
	// CaughtUp is a time before which every commit has been applied, or zero if that is not known.
	CaughtUp time.Time
	// Behind says that commits are waiting, so the filter may lack their keys for now.
	Behind bool
}

// Consumer applies the outbox to the caches of some datasets, with one poll for
// them all. It deletes a change only after it is applied, so a change can be
// applied twice and is never lost. Two consumers of a dataset only repeat work.
type Consumer struct {
	feed      *Feed
	log       *slog.Logger
	followers []*follower
	pageSize  int

	at                         position
	verified, claimed, vouched time.Time     // when each of these was last begun
	catalogCost                time.Duration // how long the last look at the catalog took
	caughtUp                   time.Time     // when the last poll that found no backlog began
}

// follower is a consumer's state for one dataset.
type follower struct {
	dataset *dataset.Dataset
	cache   Cache
	ousted  atomic.Bool // another deployment holds the dataset

	plan         *plan  // nil while the triggers cannot be relied on
	catalogStamp string // under which plan was verified
	stamp        string // catalogStamp, for this dataset and owner
	active       bool   // it is claimed and repaired, and its changes are being applied
	progress     Progress

	verified, markedBlind, warned time.Time
}

// NewConsumer returns a consumer of no datasets.
func NewConsumer(f *Feed, log *slog.Logger) *Consumer {
	return &Consumer{feed: f, log: log, pageSize: defaultPageSize}
}

// Add makes the consumer follow a dataset. It must be called before Run.
func (c *Consumer) Add(d *dataset.Dataset, cache Cache) {
	c.followers = append(c.followers, &follower{dataset: d, cache: cache})
}

// Ousted reports whether another deployment held a dataset at the last claim. It may be called during Run.
func (c *Consumer) Ousted(name string) bool {
	return slices.ContainsFunc(c.followers, func(f *follower) bool { return f.dataset.Name == name && f.ousted.Load() })
}

// Run applies changes until Postgres fails or ctx ends, and may then be called
// again. The owner names the fleet, which is all who share one cache.
func (c *Consumer) Run(ctx context.Context, owner string) error {
	c.at, c.verified, c.claimed, c.caughtUp = position{}, time.Time{}, time.Time{}, time.Now()
	for _, f := range c.followers {
		f.progress = Progress{}
	}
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
	began := time.Now()
	// A catalog with thousands of partitions is looked at less often.
	if time.Since(c.verified) > min(max(catalogPeriod, 20*c.catalogCost), claimPeriod) || time.Since(c.claimed) > claimPeriod {
		if err := c.verify(ctx, owner); err != nil {
			return page{}, err
		}
	}
	if time.Since(c.claimed) > claimPeriod {
		if err := c.claim(ctx, owner); err != nil {
			return page{}, err
		}
	}
	read, err := c.drain(ctx)
	if err != nil {
		return page{}, err
	}
	if !read.full {
		c.caughtUp = began
	}
	c.report(ctx, read.full)
	return read, nil
}

// verify notices what the triggers cannot see, and gives each dataset that it touches a new stamp.
func (c *Consumer) verify(ctx context.Context, owner string) error {
	var plans []*plan
	for _, f := range c.followers {
		if f.plan != nil {
			plans = append(plans, f.plan)
		}
	}
	c.verified = time.Now()
	now, err := c.feed.readCatalog(ctx, plans...)
	if err != nil {
		return err
	}
	c.catalogCost = time.Since(c.verified)
	for _, f := range c.followers {
		if f.plan != nil && now.stamp(f.plan) != f.catalogStamp || f.plan == nil && time.Since(f.verified) > verifyPeriod {
			f.active, f.verified, c.claimed = false, time.Now(), time.Time{}
			if f.plan, f.catalogStamp, err = c.feed.verify(ctx, f.dataset); err != nil {
				f.plan = nil
				c.warn(ctx, f, "the change feed cannot see every change, so the dataset is marked stale until it can", err)
			}
		}
		f.stamp = digest(f.catalogStamp, f.dataset.Name, owner)
	}
	c.each(ctx, func(f *follower) bool { return f.plan == nil && time.Since(f.markedBlind) > blindPeriod }, func(f *follower) error {
		f.progress.Filter = ""
		err := errors.Join(f.cache.Report(ctx, f.progress), f.cache.MarkStale(ctx))
		if err == nil {
			f.markedBlind = time.Now()
		}
		return err
	})
	return nil
}

// claim renews the claims, repairs the caches after any gap, and lets the datasets that failed try again.
func (c *Consumer) claim(ctx context.Context, owner string) error {
	c.claimed = time.Now()
	verified := func(f *follower) bool { return f.plan != nil }
	names, stamps := c.list(verified)
	if len(names) == 0 {
		return nil
	}
	claims, err := c.feed.claim(ctx, owner, names, stamps)
	if err != nil {
		return err
	}
	needsRepair := func(f *follower) bool { return claims[f.dataset.Name].repair != noRepair }
	if slices.ContainsFunc(c.followers, func(f *follower) bool {
		_, held := claims[f.dataset.Name]
		return held && (!f.active || needsRepair(f))
	}) {
		c.at = position{} // It has passed over that dataset's rows.
	}
	c.each(ctx, verified, func(f *follower) error {
		claim, held := claims[f.dataset.Name]
		if f.ousted.Store(!held); !held {
			return ErrClaimed
		}
		f.active, f.markedBlind = true, time.Time{}
		if f.dataset.Bloom == nil || f.plan.filterProblem(f.dataset) != "" {
			claim.filter = ""
		}
		if f.progress.Filter != claim.filter {
			f.progress.Filter = claim.filter
			if err := f.cache.Report(ctx, f.progress); err != nil {
				return err
			}
		}
		switch claim.repair {
		case repairInvalidate:
			return f.cache.InvalidateAll(ctx)
		case repairStale:
			return f.cache.MarkStale(ctx)
		}
		return nil
	})
	_, stamps = c.list(func(f *follower) bool { return f.active && needsRepair(f) })
	return c.feed.repaired(ctx, stamps)
}

// drain applies one page of the outbox.
func (c *Consumer) drain(ctx context.Context) (page, error) {
	names, _ := c.list(isActive)
	if len(names) == 0 {
		return page{}, nil
	}
	if time.Since(c.at.since) > rescanPeriod {
		c.at = position{since: time.Now()}
	}
	read, err := c.feed.read(ctx, names, c.at, c.pageSize)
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

func (c *Consumer) apply(ctx context.Context, changes []change) error {
	effects, t := map[*follower]effect{}, tracer{c.feed, map[string][][]string{}}
	for _, f := range c.followers {
		if f.active {
			effects[f] = t.effectOn(ctx, f.dataset, f.plan, changes)
		}
	}
	var mu sync.Mutex
	var distrusted []string
	c.each(ctx, isActive, func(f *follower) error {
		e := effects[f]
		c.warn(ctx, f, "a change could not be followed to its keys, so the dataset is marked stale", e.trouble)
		if err := f.applyIDs(ctx, e); err != nil {
			// One master of a Cluster may be down, and the keys of the others must not wait for it.
			c.warn(ctx, f, "some keys could not be refreshed, so the dataset is marked stale", err)
			e.stale, e.distrust = true, f.dataset.Bloom != nil
		}
		if e.distrust {
			mu.Lock()
			distrusted = append(distrusted, f.stamp)
			mu.Unlock()
		}
		return f.applyToAll(ctx, e)
	})
	if err := c.feed.distrustFilter(ctx, distrusted); err != nil {
		return err
	}
	_, stamps := c.list(isActive)
	return c.feed.acknowledge(ctx, stamps, changes)
}

func (f *follower) applyIDs(ctx context.Context, e effect) (err error) {
	if len(e.exists) > 0 {
		err = f.cache.AddToFilter(ctx, slices.Collect(maps.Keys(e.exists)))
	}
	if len(e.refresh) > 0 {
		err = errors.Join(err, f.cache.Refresh(ctx, slices.Collect(maps.Keys(e.refresh))))
	}
	return err
}

func (f *follower) applyToAll(ctx context.Context, e effect) error {
	if e.distrust && f.progress.Filter != "" {
		f.progress.Filter = ""
		if err := f.cache.Report(ctx, f.progress); err != nil {
			return err
		}
	}
	switch {
	case e.invalidate:
		return f.cache.InvalidateAll(ctx)
	case e.stale:
		return f.cache.MarkStale(ctx)
	}
	return nil
}

// report tells readers that the feed is caught up, now and then, or at once that a backlog has begun or ended.
func (c *Consumer) report(ctx context.Context, backlog bool) {
	behind, due := backlog && time.Since(c.caughtUp) > maxDelay, !backlog && c.vouched.Before(c.claimed)
	if backlog && !behind {
		return
	}
	if due {
		c.vouched = time.Now()
	}
	c.each(ctx, func(f *follower) bool { return f.active && (due || f.progress.Behind != behind) }, func(f *follower) error {
		if f.progress.Behind = behind; !backlog {
			f.progress.CaughtUp = c.verified // The catalog is looked at less often than the outbox.
		}
		return f.cache.Report(ctx, f.progress)
	})
}

func isActive(f *follower) bool { return f.active }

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

// warn logs a dataset's error, unless it has logged one lately.
func (c *Consumer) warn(ctx context.Context, f *follower, message string, err error) {
	if err != nil && ctx.Err() == nil && time.Since(f.warned) > blindPeriod {
		f.warned = time.Now()
		c.log.Warn(message, "dataset", f.dataset.Name, "error", err)
	}
}
