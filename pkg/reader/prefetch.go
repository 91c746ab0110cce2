package reader

import (
	"time"

	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// beingRead is how long after a read its key is expected to be read again.
const beingRead = 10 * time.Second

// noteRead writes at most once a second, since many cores may be reading the entry.
func (e *entry[V]) noteRead(now int64) {
	if now-e.readAt.Load() > time.Second.Microseconds() {
		e.readAt.Store(now)
	}
}

// hear acts on announcements, and keeps the keys that are being read ahead of their next reads:
//
//  1. A commit marks such a key, and it is reloaded just before it would be late. Keys that
//     fall due together share a query, which costs far less than a wait for each.
//  2. The new value is announced, and is fetched while the old one is still served. Otherwise
//     all reads of a busy key would stop for a round trip.
//
// The new value has had no read, so one read causes at most one reload.
func (r *Reader[K, V]) hear(announcements []notify.Announcement) {
	now := r.clock.Now()
	var reloaded []string
	r.local.hear(announcements, func(e *entry[V], a *notify.Announcement) *entry[V] {
		next, readAt := r.local.afterAnnouncement(e, a), e.readAt.Load()
		if next == nil || next == e || e.supersededBy != 0 || now.Sub(envelope.Time(readAt)) > beingRead {
			return next
		}
		switch s := r.data.State.Judge(&next.header, now); {
		case s.LagFrom == 0:
		case next.supersededBy == 0 && next.header.Loaded == e.header.Loaded:
			next.readAt.Store(readAt)
			r.revalidator.reloadAt(a.ID, next.header.Version, s.DueAt)
		case a.Kind == notify.Superseded && !s.Late:
			reloaded = append(reloaded, a.ID)
			return e
		}
		return next
	})
	if tasks := r.client.process.Conn.Tasks; len(reloaded) > 0 {
		tasks.Go(func() { r.fetch(tasks.Context(), reloaded) })
	}
}
