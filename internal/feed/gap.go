package feed

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// verifyPeriod is how often triggers that cannot be relied on are checked again.
const verifyPeriod = 2 * time.Second

// join begins a stint. It verifies the dataset's plan, claims its changes, and repairs
// the cache after any gap, which is a change that the triggers could not see.
func (f *follower) join(ctx context.Context, owner string) error {
	feed, gates := f.consumer.feed, f.consumer.gates
	var p *plan
	var seen catalog
	err := gates.slow.do(ctx, func() (err error) {
		p, seen, err = feed.verifyOrRestore(ctx, f.dataset, owner)
		return err
	})
	if isDown(err) {
		return err // Postgres has given no verdict, and a mark would only make reads wait for it.
	} else if err != nil {
		return f.losePlan(ctx, err)
	}
	s := newStint(f, p, seen, owner)
	err = gates.quick.do(ctx, func() (err error) {
		s.claim, err = feed.claim(ctx, owner, f.dataset.Name, s.stamp)
		return err
	})
	f.claimedElsewhere.Store(errors.Is(err, ErrClaimed))
	if err != nil {
		return err
	}
	// The filter is replaced before the cache is repaired, because a
	// read that the repair sends to the filter must not find the old one.
	if err := f.progress.start(ctx, Progress{Filter: s.usable(s.claim.filter), Behind: f.dataset.Bloom != nil}); err != nil {
		return err
	}
	if err := f.repair(ctx, s); err != nil {
		return err
	}
	f.planLost, f.last, s.began = false, s, time.Now()
	f.stint.Store(s)
	f.consumer.pollSoon()
	return nil
}

// isDown reports whether an error says nothing about the database, as a lock or a missing right would.
func isDown(err error) bool {
	const connection, login, resources, shutdown = "08", "28", "53", "57P"
	state := pgsql.SQLState(err)
	if state == "" {
		return errors.Is(err, dataset.ErrUnavailable) || errors.Is(err, context.Canceled)
	}
	return slices.ContainsFunc([]string{connection, login, resources, shutdown}, func(class string) bool { return strings.HasPrefix(state, class) })
}

// repair does what a claim calls for, and records that it is done.
func (f *follower) repair(ctx context.Context, s *stint) (err error) {
	switch s.claim.repair {
	case noRepair:
		return nil
	case repairStale:
		err = f.markAll(ctx, cause{reason: gapBetween(f.last, s)}, f.followed)
	case repairInvalidate:
		err = f.invalidateAll(ctx)
	}
	if err != nil {
		return err
	}
	c := f.consumer
	return c.gates.slow.do(ctx, func() error {
		if err := c.feed.adoptRestored(ctx, c.pageSize); err != nil {
			return err
		}
		return c.feed.repaired(ctx, s.stamp, s.claim)
	})
}

// gapBetween says what came between two stints. A crash leaves the stamp as it was, and loses the claim.
func gapBetween(last, next *stint) report.Reason {
	switch {
	case last == nil:
	case last.claim.dropped != next.claim.dropped:
		return report.Backlog
	case last.serverStart != next.serverStart || last.stamp == next.stamp:
		return report.Failover
	}
	return report.DDL
}

// losePlan marks the dataset once, when its triggers can no longer be relied
// on. Readers then notice by themselves that the feed does not follow it.
func (f *follower) losePlan(ctx context.Context, why error) error {
	f.retryAt = time.Now().Add(verifyPeriod)
	f.warn(ctx, "the change feed cannot see every change, so the dataset is served as stale until it can", why)
	if err := f.progress.start(ctx, Progress{Trouble: oneLine(why.Error())}); err != nil || f.planLost {
		return err
	}
	err := f.markAll(ctx, cause{reason: report.DDL}, f.followed)
	f.planLost = err == nil
	return err
}
