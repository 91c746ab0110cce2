package envelope

import "time"

// Time is a moment on Redis's clock, in microseconds since 1970.
type Time int64

// Add returns t + d.
func (t Time) Add(d time.Duration) Time { return t + Time(d.Microseconds()) }

// Sub returns t - u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t-u) * time.Microsecond }

// Flags say what kind of envelope this is.
type Flags uint8

const (
	// Absent marks an id that has no row. The payload is nil, or the empty
	// list in a dataset of lists.
	Absent Flags = 1 << iota
	// Compressed marks a payload stored as a bin that holds one Snappy block.
	Compressed
	// Marked makes a value stale whatever its age, because a refresh was asked for.
	Marked
	// Void marks a load that was invalidated while it ran. It answers only the
	// calls that began before it did.
	Void
	// Pinned marks a key whose copies come from its dataset's settings, not from its traffic.
	Pinned

	allFlags = Absent | Compressed | Marked | Void | Pinned
)

// Header is everything in an envelope but the value.
type Header struct {
	Version Time // grows with every change to the key, marks included
	Begun   Time // when the load took its lease
	Loaded  Time // when the load was stored; TTL counts from here
	Used    Time // when a read last extended the key's retention

	TTL      time.Duration // jitter included
	MaxStale time.Duration // counted from the end of TTL
	Retain   time.Duration // counted from the end of TTL

	Generation uint32 // the dataset's generation when the load began
	Checksum   uint32 // CRC-32 of the stored payload
	Flags      Flags
	Copies     uint8
}

// Phase is a stage in a value's life. Later stages compare greater.
type Phase uint8

const (
	// Fresh values are served.
	Fresh Phase = iota
	// Due values are still fresh, in the last tenth of their TTL, and are refreshed early.
	Due
	// Stale values are served while they are refreshed.
	Stale
	// Retained values are served only if a rebuild fails.
	Retained
	// Dead values are never served.
	Dead
)

// clockSlack is how far in the future a load may seem to lie before its age
// counts as unknown, as after a failover to a server with a slower clock.
const clockSlack = time.Minute

// Phase returns the stage that the value is in at now, and when that stage ends.
func (h *Header) Phase(now Time) (Phase, Time) {
	expires := h.Loaded.Add(h.TTL)
	due := expires.Add(-h.TTL / 10)
	trusted := h.Flags&Marked == 0 && now > h.Loaded.Add(-clockSlack)
	switch {
	case h.Flags&Void != 0:
		return Dead, now
	case trusted && now < due:
		return Fresh, due
	case trusted && now < expires:
		return Due, expires
	case now < expires.Add(h.MaxStale):
		return Stale, expires.Add(h.MaxStale)
	case now < expires.Add(h.Retain):
		return Retained, expires.Add(h.Retain)
	}
	return Dead, now
}

// ExtendAt returns the time from which a read extends the key's retention.
func (h *Header) ExtendAt() Time { return h.Used.Add(h.Retain / 2) }

// SweepAt returns the time by which, unless it is extended, the key has gone
// unread for a whole Retain.
func (h *Header) SweepAt() Time { return h.ExtendAt().Add(h.Retain) }
