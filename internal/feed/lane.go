package feed

import (
	"context"
	"slices"
	"sync"
	"time"
)

// catalogPeriod is the least time between two looks at the catalog that no reader has asked for.
const catalogPeriod = 175 * time.Millisecond

// lane is some datasets that read the outbox from the same position.
type lane struct {
	stints   []*stint
	at       position
	caughtUp bool      // the last page was not full
	polled   time.Time // when the last poll began

	checked     time.Time     // when the last poll that looked at the catalog began
	catalogCost time.Duration // how long that took
}

// round is what one poll has for a follower. A follower that is in no lane gets one without a page.
type round struct {
	owner        string
	began, ended time.Time
	checked      time.Time         // the catalog was last found unchanged after this time
	answer       Answer            // nil unless readers asked for this poll
	report       bool              // it is time to report progress
	filters      map[string]string // by stamp, if the claims were renewed

	stints     []*stint // those for which the page was read
	changes    []change
	complete   bool             // no commit before began is still unread
	unreadable map[*stint]error // those whose changes had to be read without their values
	reversed   *sync.Map        // the reverse queries since the poll, which datasets often share
}

func (l *lane) isBehind() bool { return len(l.stints) > 0 && !l.caughtUp }

// poll reads the next page, and fills in a round with it. It looks at the catalog if that is due or a reader
// has asked, and ends the stint of each dataset whose plan may no longer fit. That look comes
// after the page, so whatever DDL had changed by the time of the page is noticed with it.
func (l *lane) poll(ctx context.Context, f *Feed, limit int, r round) (*round, error) {
	// A catalog with thousands of partitions is looked at less often.
	check := r.answer != nil || time.Since(l.checked) > min(max(catalogPeriod, 20*l.catalogCost), claimPeriod)
	var plans []*plan
	var exact []string
	for _, s := range l.stints {
		if check {
			plans = append(plans, s.plan)
		}
		if !s.skipping.Load() {
			exact = append(exact, s.dataset.Name)
		}
	}
	sent := time.Now()
	read, err := f.read(ctx, l.at, limit, exact, plans)
	if isUnreadable(err) {
		exact, r.unreadable = l.findUnreadable(ctx, f, limit, exact)
		read, err = f.read(ctx, l.at, limit, exact, plans)
	}
	if err != nil {
		return nil, err
	}
	if check {
		l.checked = r.began
	}
	if check && len(read.changes) == 0 {
		l.catalogCost = time.Since(sent)
	}
	anotherServer := read.horizon < l.at.from
	for _, s := range l.stints {
		if anotherServer || s.claim.missesChanges(read.page) || check && read.catalog.stamp(s.plan) != s.catalogStamp {
			s.over.Store(true)
		}
	}
	l.at, l.caughtUp, l.polled = l.at.after(read.page), !read.full, r.began
	r.stints, r.changes, r.complete = slices.Clone(l.stints), read.changes, !read.full
	r.ended, r.checked, r.reversed = time.Now(), l.checked, new(sync.Map)
	return &r, nil
}

// findUnreadable reads the next page for one dataset at a time, and sorts them by whether that works.
func (l *lane) findUnreadable(ctx context.Context, f *Feed, limit int, exact []string) (readable []string, unreadable map[*stint]error) {
	unreadable = map[*stint]error{}
	for _, s := range l.stints {
		name := s.dataset.Name
		if !slices.Contains(exact, name) {
			continue
		}
		if _, err := f.read(ctx, l.at, limit, []string{name}, nil); isUnreadable(err) {
			unreadable[s] = err
		} else {
			readable = append(readable, name)
		}
	}
	return readable, unreadable
}
