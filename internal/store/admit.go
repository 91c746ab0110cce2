package store

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/room"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// indexOverhead is what a member of the index of keys takes beside its text.
const indexOverhead = 100

// ErrNoRoom means that something was not written, because Redis is nearly full.
var ErrNoRoom = fmt.Errorf("%w to make room for a new key; it is near maxmemory", redisconn.ErrRedis)

// RunBeforeLoads runs the steps that take the leases of ids. The same round trip finds out how much room there is for their loads.
func (e *Entries) RunBeforeLoads(ctx context.Context, ids []string, steps ...*redisconn.Step) error {
	if len(ids) == 0 {
		return e.conn.Run(ctx, steps...)
	}
	return e.runWith(ctx, e.survey(ids), steps...)
}

// survey covers the masters of ids, and the fleet's markers.
func (e *Entries) survey(ids []string) *room.Survey {
	if !e.conn.IsCluster() {
		ids = ids[:min(len(ids), 1)]
	}
	return e.store.room.Survey(e.keys(ids)).WithMarkers()
}

// runWith runs steps and a survey in one round trip.
func (e *Entries) runWith(ctx context.Context, survey *room.Survey, steps ...*redisconn.Step) error {
	defer survey.Record()
	return e.conn.Run(ctx, slices.Concat(steps, survey.Steps)...)
}

// admit decides whether the envelope of a load's id with this index may be stored.
func (e *Entries) admit(l *Loaded, i int) room.Verdict {
	id, space := l.IDs[i], e.store.room
	h, _ := envelope.ParseHeader(l.Sealed[i])
	var replaced envelope.Time
	if l.Replaced != nil {
		replaced = l.Replaced[i]
	}
	mustStay := replaced != 0 || h.Pinned
	switch {
	case !h.Absent && (mustStay || l.Ranking): // A board is in Redis already.
		return room.Admitted
	case !h.Absent:
		return space.AdmitValue(e.Key(id), len(e.keyPrefix)+len(id)+len(l.Sealed[i])+room.KeyOverhead)
	case mustStay:
		// What it replaces is nearly always a marker, which would otherwise be counted once for each reload.
		if replaced > 0 {
			space.Refund(e.marker(id, replaced, l.NullTTL, l.Ranking))
		}
		space.Charge(e.marker(id, h.Loaded, l.NullTTL, l.Ranking))
		return room.Admitted
	case space.AdmitMarker(e.marker(id, h.Loaded, l.NullTTL, l.Ranking)):
		return room.Admitted
	}
	return room.NoRoom
}

// marker describes an absent id's envelope, with what the index of keys and an empty board may hold beside it.
func (e *Entries) marker(id string, loaded envelope.Time, nullTTL time.Duration, ranking bool) room.Marker {
	key := e.Key(id)
	bytes := len(key) + envelope.HeaderSize + room.KeyOverhead
	if ranking {
		bytes *= 2
	}
	if parts := strings.Count(id, "/") + 1; parts > 1 || ranking {
		bytes += parts * (len(id) + indexOverhead)
	}
	return room.Marker{Key: key, Bytes: bytes, From: loaded, Life: max(nullTTL, minAbsentLife)}
}

// RefundMarkers gives the budget for markers back what the absent ids with these headers took, once they have been evicted.
func (e *Entries) RefundMarkers(ctx context.Context, headers map[string]envelope.Header, ranking bool) error {
	for id, h := range headers {
		e.store.room.Refund(e.marker(id, h.Loaded, h.TTL, ranking))
	}
	return e.runWith(ctx, e.survey(nil))
}

// AdmitNote reports whether a key that the cache can do without may be stored, with a value of this size and
// for so long. If so, it counts against the budget for markers.
func (e *Entries) AdmitNote(key string, size int, life time.Duration) bool {
	return e.store.room.AdmitMarker(room.Marker{Key: key, Bytes: len(key) + size + room.KeyOverhead, From: e.conn.Clock.Now(), Life: life})
}
