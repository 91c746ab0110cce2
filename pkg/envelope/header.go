package envelope

import "time"

// Time is a moment on Redis's clock, in microseconds since 1970.
type Time int64

// Add returns t + d.
func (t Time) Add(d time.Duration) Time { return t + Time(d.Microseconds()) }

// Sub returns t - u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t-u) * time.Microsecond }

// Header is everything in an envelope but the value.
type Header struct {
	Version Time // grows with every change to the envelope but that of Used
	Begun   Time // when the load took its lease
	Loaded  Time // when the load was stored; TTL counts from here
	Used    Time // when a read last extended the key's retention
	// LagFrom is zero unless a watched commit has marked the value. It is then the last time
	// at which the value is known to have been right, which is either Version or Begun.
	LagFrom Time

	TTL      time.Duration // jitter included
	MaxStale time.Duration // counted from the end of TTL
	Retain   time.Duration // counted from the end of TTL

	Generation uint32 // the dataset's generation when the load began
	Checksum   uint32 // CRC-32 of the stored payload
	Copies     uint8  // how many copies a hot key has

	// Absent says that the id has no row. The payload is nil, or the empty
	// list in a dataset of lists.
	Absent bool
	// Marked makes the value stale whatever its age, because of a commit or a refresh.
	Marked bool
	// Void says that the id was invalidated while the load ran. The value
	// answers only the calls that began before the load did.
	Void bool
	// Pinned says that the copies come from the dataset's settings, not from traffic.
	Pinned bool
}

// RefreshAt returns the time from which a read has the value loaded again for its age: the last tenth of its TTL.
func (h *Header) RefreshAt() Time { return h.Loaded.Add(h.TTL - h.TTL/10) }

// ExtendAt returns the time from which a read extends the key's retention.
func (h *Header) ExtendAt() Time { return h.Used.Add(h.Retain / 2) }

// SweepAt returns the time from which the sweeper may remove the key. Unless a read
// extends its retention first, the key has by then been unread for a whole Retain.
func (h *Header) SweepAt() Time { return h.ExtendAt().Add(h.Retain) }
