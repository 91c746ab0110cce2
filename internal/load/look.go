package load

import (
	"errors"
	"slices"
	"strings"

	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// sighting is what a look has found in Redis for one flight.
type sighting struct {
	*flight.Flight
	store.Lease
	acted bool // its inquiry had Act set
}

// look is the round trip with which a batch begins. It reads the generation, runs the step
// before, and then carries out the look, which acts on at most so many of the flights that act selects.
//
// The generation is read before the query, so a load that races with InvalidateAll or
// MarkStale carries the old one.
func (l *Loader) look(flights []*flight.Flight, look store.Look, act func(*flight.Flight) bool, most int, before *redisconn.Step) ([]sighting, fleet.Snapshot, error) {
	look.Generation, look.Inquiries = l.State.Generation().Current, make([]store.Inquiry, len(flights))
	var leased []string // at most
	for i, f := range flights {
		look.Inquiries[i] = store.Inquiry{ID: f.ID, Seen: f.Notes.Seen, Since: f.Waiters[0].Since, Act: most > 0 && act(f), Force: needsNewLoad(f)}
		if look.Inquiries[i].Act {
			most--
		}
		if look.Inquiries[i].Act && look.Token != "" {
			leased = append(leased, f.ID)
		}
		look.Values = look.Values || slices.ContainsFunc(f.Waiters, wantsValue)
	}
	// Without room it reads only headers, and settle then reads the values that are needed.
	gate, room := l.Conn.Memory.Replies, len(flights)*redisconn.MaxBytes/redisconn.MaxItems
	look.Values = look.Values && gate.TryEnter(room)
	if look.Values {
		defer gate.Leave(room)
	}
	// Close must not cut this short, or nobody would know which leases to give back.
	ctx, read, step := l.Conn.Tasks.CleanupContext(), l.State.ReadGeneration(), l.Entries.LookStep(look)

	// An id must join the index of keys after its lease is taken, and before its query. One
	// server keeps the steps in order, so there it needs no round trip of its own.
	var index string
	var indexing *redisconn.Step
	if known := l.State.State().Index; known != "" && !l.Conn.IsCluster() {
		index, indexing = known, l.Index.AddStep(leased)
	}
	if err := l.Entries.RunBeforeLoads(ctx, leased, read.Step, before, step, indexing); err != nil {
		return nil, fleet.Snapshot{}, err
	}
	snapshot, err := read.Result(ctx)
	if err != nil {
		return nil, snapshot, err
	}
	sightings := make([]sighting, len(flights))
	var unindexed []string
	for i, lease := range l.Entries.Leases(look, step) {
		if lease.Status == store.Refused && look.Generation != snapshot.Generation.Current {
			lease = store.Lease{Status: store.Changed, Now: lease.Now} // The failure may not count, so it looks again.
		}
		if lease.Status == store.Won && snapshot.Index != index && snapshot.Index != "" {
			unindexed = append(unindexed, flights[i].ID)
		}
		sightings[i] = sighting{flights[i], lease, look.Inquiries[i].Act}
	}
	return sightings, snapshot, l.Index.Add(ctx, unindexed)
}

func wantsValue(w *flight.Waiter) bool { return w.Value }

func unanswered(w *flight.Waiter) bool { return !w.Answered() }

// lookFailed fails the flights of a look that Redis has not carried out. An Unread request
// gets a plain read instead, since a Redis that refuses a script may well answer that.
func (l *Loader) lookFailed(b *flight.Batch, flights []*flight.Flight, err error) {
	l.misses.reset()
	var failed []*flight.Flight
	for _, f := range flights {
		for _, w := range f.Waiters {
			if w.Unread && !errors.Is(err, redisconn.ErrNoAnswer) {
				w.Answer(flight.Result{Status: flight.Skipped})
			}
		}
		if slices.ContainsFunc(f.Waiters, unanswered) {
			failed = append(failed, f)
		}
	}
	l.fail(l.Conn.Tasks.Context(), failed, err)
	b.Requeue(flights)
}

// settle answers the waiters whom Redis can answer already, and parks the flights whose leases
// another process holds, or that must wait for a budget. It returns those that still need a load, and
// whose leases are won or free, and those whose leases are won but not needed. The rest are requeued.
func (l *Loader) settle(b *flight.Batch, sightings []sighting, snapshot fleet.Snapshot) (needed []sighting, needless []*flight.Flight) {
	var held, rest []*flight.Flight
	place := func(s *sighting) {
		l.answer(s, snapshot)
		switch waiting := slices.ContainsFunc(s.Waiters, unanswered); {
		case waiting && (s.Status == store.Held || l.rebuildDelay(s, snapshot) > 0):
			held = append(held, s.Flight)
		case waiting && (s.Status == store.Won || s.Status == store.Free):
			s.Raw = strings.Clone(s.Raw[:min(len(s.Raw), envelope.HeaderSize)]) // A load needs only the old header.
			needed = append(needed, *s)
			return
		default:
			rest = append(rest, s.Flight)
		}
		if s.Status == store.Won {
			needless = append(needless, s.Flight)
		}
	}
	var large []sighting
	for i := range sightings {
		if s := &sightings[i]; l.needsWhole(s, snapshot.Generation) {
			large = append(large, *s)
		} else {
			place(s)
		}
	}
	l.readLarge(large, func(s *sighting) {
		place(s)
		b.Deliver(s.Flight)
	})
	l.park(b, held)
	b.Requeue(rest)
	return needed, needless
}

func (l *Loader) park(b *flight.Batch, flights []*flight.Flight) {
	if len(flights) > 0 {
		l.Topic.Subscribe()
		b.Park(flights)
	}
}

// needsWhole reports whether a waiter needs an envelope that was too large for the look.
func (l *Loader) needsWhole(s *sighting, g envelope.Generation) bool {
	if s.Whole {
		return false
	}
	h, missing := envelope.ParseHeader(s.Raw)
	return missing == nil && slices.ContainsFunc(s.Waiters, func(w *flight.Waiter) bool { return w.Value && !w.Unread && l.satisfies(&h, w, g, s.Now) })
}

// readLarge reads the sightings' envelopes, and lends each to use as it arrives. It keeps none, since a batch of them may be huge.
func (l *Loader) readLarge(large []sighting, use func(*sighting)) {
	reads := make([]store.Read, len(large))
	for i := range large {
		reads[i] = store.Read{ID: large[i].ID, Main: true}
	}
	l.Changer.GetEach(l.Conn.Tasks.Context(), reads, func(i int) {
		s := large[i]
		s.Err = reads[i].Err
		if store.LoadedAt(reads[i].Raw) == store.LoadedAt(s.Raw) {
			s.Raw, s.Whole = reads[i].Raw, true
		}
		reads[i].Raw = ""
		use(&s)
	})
}

// answer answers the waiters who need no load, or who must be told of a failure.
func (l *Loader) answer(s *sighting, snapshot fleet.Snapshot) {
	h, missing := envelope.ParseHeader(s.Raw)
	s.Notes.Seen = store.LoadedAt(s.Raw)
	l.Entries.Router.Hear(s.ID, h.Version)
	tooSoon := l.rebuildDelay(s, snapshot)
	if h.Loaded <= s.Now {
		tooSoon = max(tooSoon, h.Loaded.Add(l.Dataset.MinInterval).Sub(s.Now))
	}
	for _, w := range s.Waiters {
		satisfied := missing == nil && l.satisfies(&h, w, snapshot.Generation, s.Now)
		switch {
		case snapshot.Outdated && !w.Value:
			w.Answer(flight.Result{Err: ErrOutdated})
		case w.Unread && s.Raw != "" && s.Whole:
			l.misses.count(1, 0)
			w.Answer(flight.Result{Raw: s.Raw, Status: flight.Found})
		case w.Unread && (s.Raw != "" || s.Err != nil || s.Status == store.Changed):
			l.misses.reset() // Such keys cost a round trip more this way.
			w.Answer(flight.Result{Status: flight.Skipped})
		case s.Err != nil && (s.Status != store.Failed || w.Since != 0):
			w.Answer(flight.Result{Err: s.Err})
		case satisfied && (s.Whole || !w.Value):
			w.Answer(flight.Result{Raw: s.Raw, Status: flight.Stored})
		case tooSoon > 0 && w.Class() == guard.Background && w.After == 0 && !w.Force && snapshot.Generation.Includes(h.Generation):
			l.postpone(w.ID, tooSoon, w.Eager)
			w.Answer(flight.Result{Raw: s.Raw, Status: flight.Stored})
		case w.Since == 0:
			w.Since, w.Unread = s.Now, false
			if w.Value && w.After == 0 && !w.Latest {
				l.misses.count(0, 1)
			}
		}
	}
}

// satisfies reports whether the envelope with this header answers a waiter.
func (l *Loader) satisfies(h *envelope.Header, w *flight.Waiter, g envelope.Generation, now envelope.Time) bool {
	state, _ := h.State(g, now)
	switch {
	case !g.Includes(h.Generation):
		return false
	case w.Since != 0 && h.Begun >= w.Since && h.Begun <= now:
		// The load read its row during this call, so it is recent enough even if it has been marked since.
		return true
	case w.Force || h.Void || (w.Latest && !Unmarked(h, g)):
		return false
	case w.After != 0:
		return h.Begun > w.After && h.Begun <= now
	case w.Value:
		return state.Servable()
	}
	// While the change feed is silent, even a fresh value falls due.
	return !state.NeedsLoad() && (!l.State.Unfollowed() || !l.State.Judge(h, now).Due)
}

// Unmarked reports whether nothing has marked an envelope, by its key or with its dataset.
func Unmarked(h *envelope.Header, g envelope.Generation) bool {
	return !h.Marked && h.Generation == g.Current
}

// wake wakes the flights of announced ids. An envelope that an announcement carries may be
// older than the waiters' last look, so it answers only those since whom its load began.
func (l *Loader) wake(announcements []notify.Announcement) {
	for i := range announcements {
		a := &announcements[i]
		switch {
		case a.Kind == notify.Confirmed:
		case a.Kind == notify.Released && a.Raw != "":
			l.online.Wake(a.ID, func(w *flight.Waiter) {
				h, damaged := envelope.ParseHeader(a.Raw)
				if damaged == nil && w.Since != 0 && h.Begun >= w.Since && l.State.Generation().Includes(h.Generation) {
					w.Answer(flight.Result{Raw: strings.Clone(a.Raw), Status: flight.Stored}) // A cached value must not keep the whole message.
				}
			})
		default:
			l.online.Wake(a.ID, nil)
		}
	}
}
