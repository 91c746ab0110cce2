package envelope

import "time"

// Generation lets one small write change every envelope of a dataset. Each
// envelope records the generation under which it was loaded.
//
// Marking the dataset stale adds the same step to both fields. Invalidating it
// moves Current far ahead, and sets Stale to zero.
type Generation struct {
	Current uint32 // envelopes of this generation may be fresh
	Stale   uint32 // envelopes of this many generations before it are stale; all others are invalid
}

// Includes reports whether an envelope of that generation has not been invalidated.
func (g Generation) Includes(generation uint32) bool { return g.Current-generation <= g.Stale }

// State says what a read may do with an envelope.
type State uint8

// The states, in the order of a value's life.
const (
	fresh State = iota
	due         // still fresh, but in the last tenth of its TTL
	stale
	retained
	expired
	invalidated
)

// clockSlack is how far in the future a load may seem to lie before its age
// counts as unknown, as after a failover to a server with a slower clock.
const clockSlack = time.Minute

// State is the one rule for whether an envelope may be served. It also returns
// the time at which age alone ends that state.
func (h *Header) State(g Generation, now Time) (State, Time) {
	expires, refreshAt := h.Loaded.Add(h.TTL), h.RefreshAt()
	current := h.Generation == g.Current
	trusted := current && !h.Marked && now > h.Loaded.Add(-clockSlack)
	switch {
	case h.Void, !g.Includes(h.Generation), h.Absent && !current:
		// An absent marker of an earlier generation is never served, because it could hide a new row.
		return invalidated, now
	case trusted && now < refreshAt:
		return fresh, refreshAt
	case trusted && now < expires:
		return due, expires
	case now < expires.Add(h.MaxStale):
		return stale, expires.Add(h.MaxStale)
	case now < expires.Add(h.Retain):
		return retained, expires.Add(h.Retain)
	}
	return expired, now
}

// Fresh reports whether the value is within its TTL and nothing has marked it.
func (s State) Fresh() bool { return s <= due }

// NeedsLoad reports whether a read should have the value loaded again. That
// starts in the last tenth of its TTL, so that a busy key never goes stale.
func (s State) NeedsLoad() bool { return s >= due }

// Servable reports whether a read returns the value without waiting for a load.
func (s State) Servable() bool { return s <= stale }

// Dead reports whether the value must not be served, even if no load can be had.
func (s State) Dead() bool { return s >= expired }

// Invalidated reports whether the value is dead for a reason other than its age.
func (s State) Invalidated() bool { return s == invalidated }

// String returns fresh, stale, retained, expired or invalidated.
func (s State) String() string {
	return [...]string{"fresh", "fresh", "stale", "retained", "expired", "invalidated"}[s]
}
