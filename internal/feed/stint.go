package feed

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/report"
)

// stint is a time during which a dataset is followed under one plan and one claim.
type stint struct {
	*follower
	plan         *plan
	catalogStamp string // the stamp under which plan was verified
	stamp        string // catalogStamp, for this dataset and owner
	serverStart  string
	claim        claim

	// The consumer's loop uses these too.
	over     atomic.Bool
	skipping atomic.Bool               // it is in trouble, and has no use for the values of its changes
	applied  atomic.Pointer[time.Time] // the start of the last poll whose page has been applied

	trouble    trouble
	reverser   reverser
	ledger     ledger
	began      time.Time // when the follower had joined
	waiting    time.Time // since when a backlog has been known; zero without one
	filterSeen time.Time // what a poll before this says of the filter is out of date
}

func newStint(f *follower, p *plan, seen catalog, owner string) *stint {
	s := &stint{follower: f, plan: p, catalogStamp: seen.stamp(p), serverStart: seen.serverStart(), reverser: newReverser(f), filterSeen: time.Now()}
	s.stamp = digest(s.catalogStamp, f.dataset.Name, owner)
	return s
}

func (s *stint) isOver() bool { return s.over.Load() || !s.cache.Serving() }

func (s *stint) hasApplied(polled time.Time) bool {
	applied := s.applied.Load()
	return applied != nil && !applied.Before(polled)
}

// usable returns the name of a filter, or "" if the dataset may not use one.
func (s *stint) usable(filter string) string {
	if !s.plan.keepsFilter(s.dataset) {
		return ""
	}
	return filter
}

// batch is what some rounds have for one stint.
type batch struct {
	changes    []*change
	last       *round    // the last round
	paged      *round    // the last one that had a page for the stint, if any
	complete   *round    // the last such one that left no backlog, if any
	deadline   time.Time // when following the changes to their keys has taken too long
	unreadable error
	report     bool
}

// gather merges rounds, and enters their requests in the ledger.
func (s *stint) gather(rounds []*round) batch {
	b := batch{last: rounds[len(rounds)-1], deadline: s.waitingSince(rounds[0]).Add(s.patience)}
	for _, r := range rounds {
		s.ledger.expect(r.answer)
		s.waiting, b.report = s.waitingSince(r), b.report || r.report
		if !slices.Contains(r.stints, s) {
			continue
		}
		b.paged, b.unreadable = r, cmp.Or(b.unreadable, r.unreadable[s])
		for i, c := range r.changes {
			if slices.Contains(c.datasets, s.dataset.Name) {
				b.changes = append(b.changes, &r.changes[i])
			}
		}
		if r.complete {
			b.complete, s.waiting = r, time.Time{}
			s.ledger.open(r.began, r.checked)
		}
	}
	return b
}

// waitingSince returns since when a round's changes may have been waiting. The time that the follower took to join is no backlog.
func (s *stint) waitingSince(r *round) time.Time {
	if r.ended.Before(s.began) {
		return s.began
	}
	return cmp.Or(s.waiting, r.ended)
}

// follow applies some rounds, answers the requests that it can, and reports how far it has got.
func (s *stint) follow(ctx context.Context, rounds []*round) error {
	b := s.gather(rounds)
	if err := s.adoptFilter(ctx, rounds); err != nil {
		return err
	}
	e, err := s.apply(ctx, b)
	if err != nil {
		return err
	}
	trouble := s.trouble.line()
	// The dataset's changes may be anywhere in a backlog, so once that is too old it has to assume some.
	if !s.waiting.IsZero() && time.Since(s.waiting) > s.patience {
		trouble = cmp.Or(trouble, "backlog: the outbox has more rows than can be read within half of max_lag")
		e.widen(cause{reason: report.Backlog})
		if err := s.progress.pauseFilter(ctx); err != nil {
			return err
		}
		// The mark covers the unread rows, and the catalog as well.
		s.ledger.open(b.last.began, b.last.began)
	}
	if e.invalidate {
		err = s.invalidateAll(ctx)
	} else if e.whole != nil {
		err = s.markAll(ctx, *e.whole, s.rightAt)
	}
	if err != nil {
		return err
	}
	if b.paged != nil {
		s.applied.Store(&b.paged.began)
	}
	s.settle(b, e)
	return s.progress.advance(ctx, b, s.followed, trouble)
}

// adoptFilter reports the filter that a renewal of the claim has named.
func (s *stint) adoptFilter(ctx context.Context, rounds []*round) error {
	for _, r := range slices.Backward(rounds) {
		if name, renewed := r.filters[s.stamp]; renewed && r.began.After(s.filterSeen) {
			return s.progress.setFilter(ctx, s.usable(name))
		}
	}
	return nil
}

// settle moves the dataset's times on, and answers requests, as far as all commits are known to be marked.
func (s *stint) settle(b batch, e effect) {
	s.ledger.traced(e.hops)
	if e.whole != nil || e.invalidate {
		s.ledger.markedAll()
	} else if b.complete != nil {
		s.ledger.applied(b.complete.began)
	}
	seesAll := len(s.dataset.Unwatched) == 0 && len(s.plan.Unseen) == 0
	for _, r := range s.ledger.takeSettled() {
		s.rightAt, s.followed = r.began, r.checked
		for _, answer := range r.answers {
			s.answer(answer, seesAll)
		}
	}
	if s.waiting.IsZero() && len(s.ledger.unanswered()) > 0 {
		s.consumer.pollSoon()
	}
}
