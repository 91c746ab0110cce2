package load

import (
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// A flight is this process's work on one id. At any time it waits in a queue, is in a
// batch, or is parked until another process's load ends. Loader.mu guards its fields,
// but the batch that has it may use waiters and the fields after it without the lock.
//
// A batch answers only the waiters that were there when it began. Otherwise:
//
//  1. A batch publishes a value.
//  2. Invalidate removes it, and returns.
//  3. A read misses, joins the flight, and gets the value of step 1.
type flight struct {
	id     string
	joined []*waiter   // those that came after its last batch began
	home   *batchQueue // the queue in which it waits for a load
	listed *batchQueue // the queue that holds it now; nil if it is in a batch or parked
	parked *time.Timer // its next poll; nil unless it is parked
	woken  bool        // the id has been announced since its last batch began

	waiters    []*waiter
	seen       store.Stamp
	observed   observation
	lostLeases int
	jobs       jobHistory
}

// observation is what a flight's last batch found in Redis for its id.
type observation struct {
	generation envelope.Generation
	at         envelope.Time // on the id's own master
	sent       time.Time
	used       envelope.Time // as in the envelope's header; zero if there is none
}

// now returns the latest that the time on the id's master can be.
func (o *observation) now() envelope.Time { return o.at.Add(time.Since(o.sent)) }

func ids(flights []*flight) []string {
	all := make([]string, len(flights))
	for i, f := range flights {
		all[i] = f.id
	}
	return all
}

// join adds a waiter to its id's flight, and moves that ahead if the waiter is
// more urgent than the others. It needs l.mu.
func (l *Loader) join(w *waiter) {
	f, wanted := l.flights[w.ID], l.queueFor(w)
	if f == nil {
		f = &flight{id: w.ID, joined: []*waiter{w}, home: wanted, seen: w.Seen}
		l.flights[w.ID] = f
		l.addToQueue(f, wanted)
		return
	}
	// Callers who have left must not pile up behind a slow id, nor must another process's repeats.
	if len(f.joined) == cap(f.joined) || !w.call.expires.IsZero() {
		f.joined = l.dropAbandoned(f.joined, time.Now())
		f.joined = slices.Grow(f.joined, len(f.joined))
	}
	f.joined = append(f.joined, w)
	// A slow id, or a piece of a split batch, stays in its own queue. It moves only for a
	// loader's nested read, which must not wait for the guard.
	staysApart := f.home.apart && f.home.class != guard.Background
	if wanted.class == guard.Nested || (wanted.class < f.home.class && !staysApart) {
		inBatch := f.listed == nil && f.parked == nil
		if f.home = wanted; !inBatch {
			l.addToQueue(f, wanted)
		}
	}
}

// answerAll calls result for each waiter of the flight's batch, and answers those for
// which it returns an envelope or an error. It needs l.mu.
func (l *Loader) answerAll(f *flight, result func(*waiter) Result) {
	f.waiters = slices.DeleteFunc(f.waiters, func(w *waiter) bool {
		r := result(w)
		answered := r.Raw != "" || r.Err != nil
		if answered {
			l.answer(w, r)
		}
		return answered
	})
}

// finish answers the waiters of each flight, and requeues it if others have joined since.
func (l *Loader) finish(flights []*flight, result func(i int) Result) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, f := range flights {
		r := result(i)
		if r.Err != nil {
			// Another process repeats its request while it waits. Those repeats must not start another load.
			for _, w := range f.joined {
				if !w.call.expires.IsZero() {
					f.waiters = append(f.waiters, w)
				}
			}
			f.joined = slices.DeleteFunc(f.joined, func(w *waiter) bool { return !w.call.expires.IsZero() })
		}
		l.answerAll(f, func(*waiter) Result { return r })
		l.requeue(f, f.home)
	}
	l.startBatches()
}

// retry puts flights back at the front of their queues.
func (l *Loader) retry(flights []*flight) {
	if len(flights) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	byQueue := map[*batchQueue][]*flight{}
	for _, f := range flights {
		if l.stillWanted(f) {
			f.listed, byQueue[f.home] = f.home, append(byQueue[f.home], f)
		}
	}
	for q, first := range byQueue {
		q.list = append(first, q.list...)
		l.markDirty(q)
	}
	l.startBatches()
}

// requeue takes a flight out of its batch, and lists it in q if anybody still
// waits for it. It needs l.mu.
func (l *Loader) requeue(f *flight, q *batchQueue) {
	if toHome := q == f.home; l.stillWanted(f) {
		if toHome {
			q = f.home
		}
		l.addToQueue(f, q)
	}
}

// stillWanted reports whether a flight has waiters, and deletes it if not. A flight
// that has only new waiters starts afresh, in the queue of the most urgent of them. It
// needs l.mu.
func (l *Loader) stillWanted(f *flight) bool {
	switch {
	case len(f.waiters) > 0:
	case len(f.joined) == 0:
		delete(l.flights, f.id)
		return false
	default:
		f.home, f.lostLeases, f.jobs = l.queueFor(f.joined[0]), 0, jobHistory{}
		for _, w := range f.joined[1:] {
			if q := l.queueFor(w); q.class < f.home.class {
				f.home = q
			}
		}
	}
	return true
}
