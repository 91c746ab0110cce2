package reader

import (
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/pkg/envelope"
)

const (
	// beingRead is how long after a read its key is expected to be read again.
	beingRead = 10 * time.Second
	// A read earns its key a credit, up to maxCredit, unless one has done so within creditPeriod.
	creditPeriod = 250 * time.Millisecond
	maxCredit    = 3
	// overlap is the longest that an old value is still served after its successor was announced.
	overlap = 50 * time.Millisecond
)

// interest is what this process's reads of a key have shown. Each load of the key costs a credit, and
// a read that gets its value from one earns none. So what is done ahead of reads never exceeds the reads.
type interest struct {
	readAt atomic.Int64
	credit atomic.Int32
}

// noteRead seldom writes, since many cores may be reading the key.
func (i *interest) noteRead(now int64) {
	last := i.readAt.Load()
	if now-last > creditPeriod.Microseconds() && i.readAt.CompareAndSwap(last, now) {
		i.credit.Store(min(i.credit.Load()+1, maxCredit))
	}
}

func (i *interest) expectsRead(now envelope.Time) bool {
	return i.credit.Load() > 0 && now.Sub(envelope.Time(i.readAt.Load())) < beingRead
}

// inherit takes over the interest in the entry that this one replaces.
func (e *entry[V]) inherit(old *entry[V]) {
	credit := old.credit.Load()
	if e.header.Loaded != old.header.Loaded {
		credit = max(credit-1, 0)
	}
	e.readAt.Store(old.readAt.Load())
	e.credit.Store(credit)
}

// hear acts on announcements, and keeps the keys that are being read ahead of their next reads:
//
//  1. A commit marks such a key, and it is reloaded just before it would be late. Keys that
//     fall due together share a query, which costs far less than a wait for each.
//  2. The new value is announced, and is fetched while the old one is still served. Otherwise
//     all reads of a busy key would stop for a round trip.
func (r *Reader[K, V]) hear(announcements []notify.Announcement) {
	now := r.clock.Now()
	var reloaded []string
	r.local.hear(announcements, func(e *entry[V], a *notify.Announcement) *entry[V] {
		next := r.local.afterAnnouncement(e, a)
		if next == nil || next == e || e.supersededBy != 0 || !e.expectsRead(now) {
			return next
		}
		switch s := r.data.State.Judge(&next.header, now); {
		case s.LagFrom == 0:
		case next.supersededBy == 0 && a.IsMark():
			r.revalidator.reminders.set(a.ID, next.header.Version, s.DueAt)
		case a.Kind == notify.Superseded:
			reloaded = append(reloaded, a.ID)
			next.checkAt.Store(min(e.checkAt.Load(), int64(now.Add(overlap))))
		}
		return next
	})
	if tasks := r.client.process.Conn.Tasks; len(reloaded) > 0 {
		tasks.Go(func() { r.fetch(tasks.Context(), reloaded) })
	}
}
