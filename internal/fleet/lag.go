package fleet

import (
	"cmp"
	"time"

	"github.com/everwarm/everwarm/pkg/envelope"
)

const (
	// MaxSilence is how long after the change feed's last report unmarked values still count as right.
	MaxSilence = 3 * time.Second
	// minLead is what asking for a reload and queueing it may take, however short MaxLag is.
	minLead = 50 * time.Millisecond
)

// Standing is what a read may do with an envelope, by its age and by what the change feed knows.
type Standing struct {
	State envelope.State
	Until envelope.Time // when time alone next changes any of this
	Due   bool          // a read must have the value loaded again

	// LagFrom is zero unless a commit has changed the value, which was then last known to be right at that time.
	LagFrom envelope.Time
	// DueAt is when a changed value becomes Due: as late as a load can still end within MaxLag.
	DueAt envelope.Time
	// Late says that a changed value lags by more than MaxLag, so a read waits briefly for its load.
	Late bool
	// Unfollowed says that a commit may have changed the value, since the change feed has fallen silent.
	Unfollowed bool
}

// Fresh reports whether nothing speaks against the value.
func (s Standing) Fresh() bool { return s.State.Fresh() && !s.Unfollowed }

// Judge is the one rule for how far a value may lag behind commits.
func (d *Dataset) Judge(h *envelope.Header, now envelope.Time) (s Standing) {
	g, shared := d.generation.Load(), d.State()
	s.State, s.Until = h.State(g.Generation, now)
	s.Due = s.State.NeedsLoad()
	maxLag := d.maxLag(shared)
	if maxLag == 0 || s.State.Dead() {
		return s
	}
	s.LagFrom, s.Unfollowed = g.lagFrom(h), d.unfollowed(shared, now)
	switch {
	case !s.State.Servable():
	case s.LagFrom != 0:
		lateAt := s.LagFrom.Add(maxLag)
		lead := max(maxLag/5, minLead) + h.Loaded.Sub(h.Begun)*3/2
		s.DueAt = min(lateAt.Add(-lead), h.RefreshAt())
		s.Due, s.Late = s.reached(s.DueAt, now) || !g.onlyChanged(h), s.reached(lateAt, now)
	case s.Unfollowed:
		s.Due = s.reached(h.Loaded.Add(maxLag), now) || s.Due
	}
	return s
}

// reached reports whether a time has come. If not, the standing lasts until then at most.
func (s *Standing) reached(t, now envelope.Time) bool {
	if now < t {
		s.Until = min(s.Until, t)
	}
	return now >= t
}

// lagFrom returns the time of the first mark that a commit has made of the value, by its key or with its dataset.
func (g *generation) lagFrom(h *envelope.Header) envelope.Time {
	first := h.LagFrom
	for _, c := range g.changes {
		if int32(c.generation-h.Generation) > 0 {
			rightAt := max(c.rightAt, h.Begun)
			first = min(cmp.Or(first, rightAt), rightAt)
		}
	}
	return first
}

// onlyChanged reports whether commits are known to have made every mark of the dataset since the value's load.
func (g *generation) onlyChanged(h *envelope.Header) bool {
	others := g.Current - h.Generation
	for _, c := range g.changes {
		if int32(c.generation-h.Generation) > 0 {
			others--
		}
	}
	return others == 0
}

// MaxLag returns the dataset's MaxLag, or zero if it is not watched.
func (d *Dataset) MaxLag() time.Duration { return d.maxLag(d.State()) }

// maxLag prefers what the refreshers say to this process's own definition. Where readers have
// gone on loading by themselves, what the last refresher said lapses with the values that it stored.
func (d *Dataset) maxLag(shared *State) time.Duration {
	own := d.role.Load()
	if own.definition != "" && len(shared.Refreshers) == 0 && shared.polledAt.Sub(shared.Followed) > max(shared.Retain, time.Hour) {
		return own.maxLag
	}
	return cmp.Or(shared.MaxLag, own.maxLag)
}

// Unfollowed reports whether the dataset is watched, and no change feed has reported on it for MaxSilence.
func (d *Dataset) Unfollowed() bool { return d.unfollowed(d.State(), d.member.conn.Clock.Now()) }

func (d *Dataset) unfollowed(shared *State, now envelope.Time) bool {
	return d.maxLag(shared) != 0 && now.Sub(shared.Followed).Abs() > MaxSilence
}
