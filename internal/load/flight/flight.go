// Package flight decides when each id is loaded, and with which others. It does no I/O.
//
// A flight is one process's work on one id, shared by all callers who wait for that id.
// This file has every state of a flight, and every move between them:
//
//	state    what is happening                        moves to
//	queued   it waits in a queue for a batch          looking, by Take
//	                                                  another queue, by a more urgent caller
//	looking  its batch asks Redis for its envelope    loading, by Load
//	         and its lease                            parked, by Park
//	                                                  queued, by Requeue
//	loading  its batch holds the lease and queries    storing, by Store
//	                                                  queued, by Requeue or Split
//	storing  its readers have a value that its        queued, by Requeue
//	         batch has yet to store in Redis
//	parked   another process is loading it            queued, by Wake, by its poll,
//	                                                  or by a more urgent caller
//
// A flight begins as queued, when its first caller joins. It ends when it would be queued
// or taken, and nobody waits for it any more. So a load that succeeds ends by Requeue too.
//
// A Step makes the moves that have names. It works on one Batch, and does the I/O. It gives
// waiters their answers with Waiter.Answer, and the flight's next move delivers those.
//
// Queues and batches are in queue.go, callers in call.go, and the query in query.go. Every
// unlock of the scheduler starts the batches that have come due.
package flight

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/pkg/envelope"
)

type state uint8

const (
	queued state = iota
	looking
	loading
	storing
	parked
)

// purpose is what a queued flight waits for. Redis may hold the answer to a first read or a
// recheck, so their batches only glance: they never wait for a place in the guard.
type purpose uint8

const (
	toLoad    purpose = iota // a place in the guard, in the queue of its class
	toRead                   // the first look at its key, which its caller has left Unread; small calls recheck here too
	toRecheck                // a look at what some other batch or process has made of its key
)

// PollPeriod is how long a flight stays parked without being woken. An announcement
// can be lost, and the process that holds a lease can die.
const PollPeriod = 250 * time.Millisecond

// Flight is the work on one id. Scheduler.mu guards it. While it is looking, loading or
// storing, its batch may also read Waiters and change Notes without that lock.
type Flight struct {
	ID string
	// Waiters are those that were there when a batch took the flight. The batch answers
	// no others, or a read could get a value from before it began:
	//
	//  1. A batch stores a value.
	//  2. Invalidate removes it, and returns.
	//  3. A read misses, joins the flight, and gets the value of step 1.
	Waiters []*Waiter
	Notes   Notes

	state  state
	joined []*Waiter // those that came later, and wait for the next batch
	woken  bool      // its id has been announced since it was taken, so it must not park
	// offer is that of a Wake that came while it was looking. It is made if the flight would park.
	offer func(*Waiter)

	// routeOf sets these whenever it is queued.
	class guard.Class // that of its most urgent waiter
	plain bool        // it is urgent, and need not be kept apart from other ids

	queue  *queue        // where it waits, while it is queued
	poll   *time.Timer   // what ends its wait, while it is parked
	stored chan struct{} // closed when it moves on, while it is storing

	split *split // set if a batch that held it was split
	limit int    // then the most flights that its next batch may hold
}

// Notes is what one batch leaves for the flight's next.
type Notes struct {
	Seen       envelope.Time // as in Request, for the envelope that was last found
	LostLeases int
	Requested  bool // a refresher has been asked for the id
	Jobs       int  // how many jobs have been queued for it
	NextJob    time.Time
}

// join adds a waiter to its id's flight, which it begins if there is none. It needs s.mu.
func (s *Scheduler) join(w *Waiter) {
	f := s.flights[w.ID]
	if f == nil {
		f = &Flight{ID: w.ID, Notes: Notes{Seen: w.Seen}, joined: []*Waiter{w}}
		s.flights[w.ID] = f
		if w.Unread {
			s.enqueue(f, toRead, nil)
		} else {
			s.enqueue(f, toLoad, nil)
		}
		return
	}
	if w.Unread && (f.state != queued || f.queue.purpose != toRead) {
		// Redis may hold a value that the read can have at once, so it goes there by itself.
		s.deliver(w, Result{Status: Skipped})
		return
	}
	if len(f.joined) == cap(f.joined) { // Callers who have left must not pile up behind a slow id.
		f.joined = s.dropAbandoned(f.joined, time.Now())
		f.joined = slices.Grow(f.joined, len(f.joined))
	}
	f.joined = append(f.joined, w)
	// A loader's own read always moves the flight, which may be waiting behind that very loader.
	overtakes := w.call.Class < f.class || w.call.Class == guard.Nested
	if overtakes && (f.state == parked || (f.state == queued && f.queue.purpose == toLoad)) {
		s.enqueue(f, toLoad, nil)
	}
}

// enqueue makes a flight queued, or ends it if nobody waits for it. It goes to the back,
// unless it returns to the queue from which a batch has just taken it. It needs s.mu.
func (s *Scheduler) enqueue(f *Flight, purpose purpose, takenFrom *queue) {
	if !s.stillWanted(f) {
		return
	}
	r := s.routeOf(f)
	if purpose == toRecheck && f.plain {
		purpose = toRead // There are few of these, so they need no round trip of their own.
	}
	if purpose != toLoad {
		r = route{class: guard.Urgent, purpose: purpose}
	}
	q := s.queueAt(r)
	if q == takenFrom {
		q.front = append(q.front, f)
	} else if q != f.queue {
		q.back = append(q.back, f)
	}
	f.state, f.queue, f.poll = queued, q, nil
}

// stillWanted drops the waiters whose callers have left, and ends the flight if that was all. It needs s.mu.
func (s *Scheduler) stillWanted(f *Flight) bool {
	now := time.Now()
	f.Waiters, f.joined = s.dropAbandoned(f.Waiters, now), s.dropAbandoned(f.joined, now)
	if len(f.Waiters) == 0 { // Those who have joined since start afresh.
		f.Notes, f.split, f.limit = Notes{Seen: f.Notes.Seen}, nil, 0
	}
	if len(f.Waiters)+len(f.joined) == 0 {
		f.queue, f.poll = nil, nil
		delete(s.flights, f.ID)
		return false
	}
	return true
}

// Take moves up to n flights from the batch's queue to looking. It takes a slow id alone, and
// no more of a split than fit one piece. A step calls it once.
func (b *Batch) Take(n int) []*Flight {
	b.lock()
	defer b.unlock()
	if b.Class == guard.Slow {
		n = 1
	}
	var taken []*Flight
	for len(taken) < n {
		f := b.queue.peek()
		if f == nil || (len(taken) > 0 && !b.Glance && f.limit != taken[0].limit) {
			break
		}
		b.queue.pop()
		if !b.scheduler.stillWanted(f) {
			continue
		}
		if f.limit > 0 && !b.Glance {
			n = min(n, f.limit)
		}
		f.state, f.queue, f.woken, f.offer = looking, nil, false, nil
		f.Waiters, f.joined = append(f.Waiters, f.joined...), nil
		taken = append(taken, f)
	}
	b.looking, b.drained = len(taken), b.queue.peek() == nil
	return taken
}

// Load moves flights whose leases the batch has won from looking to loading.
func (b *Batch) Load(flights []*Flight) {
	b.lock()
	defer b.unlock()
	for _, f := range flights {
		b.leave(f, looking)
		f.state = loading
		for _, w := range f.Waiters {
			w.begun = true // It no longer lapses.
		}
	}
	b.loading, b.gathering = flights, b.drained // See Batch.unlock.
}

// Store moves flights from loading to storing, which answers their readers early. The
// process must not read those ids until they have moved on; see Scheduler.Storing.
func (b *Batch) Store(flights []*Flight) {
	b.lock()
	defer b.unlock()
	b.gathering, b.storing = false, len(flights)
	stored := make(chan struct{})
	for _, f := range flights {
		b.scheduler.storing.Add(1)
		b.leave(f, loading)
		f.state, f.stored = storing, stored
	}
}

// Deliver gives the answered waiters of a looking flight their answers now, and not at its next move.
func (b *Batch) Deliver(f *Flight) {
	b.lock()
	defer b.unlock()
	b.scheduler.deliverAnswers(f, b)
}

// Park moves flights from looking to parked, to wait for another process.
func (b *Batch) Park(flights []*Flight) {
	if len(flights) == 0 {
		return
	}
	b.lock()
	defer b.unlock()
	s := b.scheduler
	var poll *time.Timer
	poll = time.AfterFunc(PollPeriod, func() {
		s.mu.Lock()
		defer s.unlock()
		for _, f := range flights {
			if f.poll == poll {
				s.enqueue(f, toRecheck, nil)
			}
		}
	})
	for _, f := range flights {
		f.makeOffer(f.offer)
		b.leave(f, looking)
		f.state, f.poll = parked, poll
		if f.woken {
			s.enqueue(f, toRecheck, nil)
		} else if slices.ContainsFunc(f.joined, func(w *Waiter) bool { return w.call.Class < f.class }) {
			s.enqueue(f, toLoad, nil)
		}
	}
}

// Requeue takes flights out of their batch. One whose waiters have all been answered ends,
// unless others have joined it. Those first get a recheck of what the batch has left in Redis.
func (b *Batch) Requeue(flights []*Flight) {
	if len(flights) == 0 {
		return
	}
	b.lock()
	defer b.unlock()
	for _, f := range flights {
		b.leave(f, looking, loading, storing)
		if len(f.Waiters) == 0 {
			b.scheduler.enqueue(f, toRecheck, nil)
		} else {
			b.scheduler.enqueue(f, toLoad, b.queue)
		}
	}
}

// Split moves the loading flights back to queued, to be taken in smaller batches. So the
// one that made their query fail or hang ends up alone.
func (b *Batch) Split() {
	b.lock()
	defer b.unlock()
	flights, origin := slices.Clone(b.loading), b.queue.split
	if origin == nil {
		origin = &split{began: time.Now()}
	}
	rand.Shuffle(len(flights), func(i, j int) { flights[i], flights[j] = flights[j], flights[i] }) // Bad ids may be neighbours.
	for _, f := range flights {
		b.leave(f, loading)
		f.split, f.limit = origin, (len(flights)+pieces-1)/pieces
		b.scheduler.enqueue(f, toLoad, b.queue)
	}
}

// Wake tells an id's flight that the id has been announced. Unless the flight has its own load, offer may
// answer the waiters that a batch has taken, and a batch looks at Redis again for the rest. offer may be nil.
func (s *Scheduler) Wake(id string, offer func(*Waiter)) {
	s.mu.Lock()
	defer s.unlock()
	f := s.flights[id]
	if f == nil {
		return
	}
	f.woken = true
	if f.state == looking && offer != nil {
		f.offer = offer // Redis may have no room for what is offered, so a second look would not find it.
	}
	if f.state == parked || f.state == queued {
		f.makeOffer(offer)
		s.deliverAnswers(f, nil)
	}
	if f.state == parked {
		s.enqueue(f, toRecheck, nil)
	}
}

func (f *Flight) makeOffer(offer func(*Waiter)) {
	for _, w := range f.Waiters {
		if offer != nil && !w.Answered() {
			offer(w)
		}
	}
}

// leave takes a flight out of its state, which must be one of from, and delivers the
// answers that the batch has given its waiters. It needs s.mu.
func (b *Batch) leave(f *Flight, from ...state) {
	if !slices.Contains(from, f.state) {
		panic(fmt.Sprintf("flight: a step has moved a flight that is in state %d", f.state))
	}
	switch f.state {
	case looking:
		b.looking--
	case loading:
		b.gathering = false
	case storing:
		b.scheduler.storing.Add(-1)
		b.storing--
		if b.storing == 0 {
			close(f.stored)
		}
	}
	b.scheduler.deliverAnswers(f, b)
}
