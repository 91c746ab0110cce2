package rebuild

import (
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/store"
)

type class uint8

const (
	urgent class = iota
	backgroundClass
	alone
	classes
)

const (
	// linger is how long ids gather behind a running round before another starts beside it.
	linger = 10 * time.Millisecond
	// maxPause is the longest wait between two looks at somebody else's load.
	maxPause = 50 * time.Millisecond
)

type flightKey struct {
	id    string
	alone bool
}

// A flight is this process's work on one id. It is ready in a queue, or in a
// round, or paused between two rounds.
//
// A round answers only the waiters that were there when it began. Otherwise:
//
//  1. A round publishes a value.
//  2. Invalidate removes it, and returns.
//  3. A read misses, joins the flight, and gets the value of step 1.
type flight struct {
	flightKey
	created time.Time

	// Under Loader.mu.
	joined []*waiter // since the last round began
	ready  bool
	class  class
	round  *round

	// These belong to the round.
	waiters    []*waiter
	seen       string
	asks       int
	nextAsk    time.Time
	lostLeases int
}

type queue struct {
	ready     []*flight // may also hold flights that have moved to the urgent queue
	running   int
	gathering int // running rounds that have not yet begun their query
	lastStart time.Time
	armed     bool
}

func (l *Loader) submit(class class, wants []Want) *call {
	c := &call{class: class, results: make([]Result, len(wants)), left: len(wants), done: make(chan struct{})}
	waiters, limit, now := make([]waiter, len(wants)), maxWaiters, time.Now()
	if class == backgroundClass {
		limit /= 2
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, want := range wants {
		w := &waiters[i]
		*w = waiter{Want: want, call: c, index: i}
		if l.waiters++; l.waiters > limit {
			l.answer(w, Result{Err: errOverloaded})
			continue
		}
		key := flightKey{want.ID, class == alone}
		f, ok := l.flights[key]
		if !ok {
			f = &flight{flightKey: key, created: now, seen: store.Stamp(want.Seen), class: class}
			l.flights[key] = f
			if want.Eager {
				f.seen = store.Unseen
			}
		}
		f.joined = append(f.joined, w)
		hurry := class < f.class
		f.class = min(f.class, class)
		if !ok || (hurry && f.ready) {
			l.makeReady(f)
		} else if hurry && f.round != nil {
			f.round.urgent.Store(true)
		}
	}
	l.dispatch()
	return c
}

// makeReady needs l.mu.
func (l *Loader) makeReady(f *flight) {
	f.ready = true
	l.queues[f.class].ready = append(l.queues[f.class].ready, f)
}

// dispatch starts the rounds that are due. A first round starts at once.
// Another starts beside it when it has a full batch, or when the first has
// spent linger on its query, so that one slow key holds up no others. It needs l.mu.
func (l *Loader) dispatch() {
	for class := range classes {
		q, width := &l.queues[class], l.Gate.Width
		if class == alone {
			width = 1
		}
		for len(q.ready) > 0 && q.running < width {
			if q.running > 0 && len(q.ready) < l.batchSize {
				if q.gathering > 0 {
					break
				}
				if wait := linger - time.Since(q.lastStart); wait > 0 {
					l.dispatchAfter(q, wait)
					break
				}
			}
			l.startRound(class, q)
		}
	}
}

func (l *Loader) dispatchAfter(q *queue, wait time.Duration) {
	if !q.armed {
		q.armed = true
		time.AfterFunc(wait, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			q.armed = false
			l.dispatch()
		})
	}
}

func (l *Loader) startRound(class class, q *queue) {
	r := &round{Loader: l, class: class, queue: q, gathering: true}
	r.urgent.Store(class == urgent)
	var flights []*flight
	for len(q.ready) > 0 && len(flights) < l.batchSize {
		f := q.ready[0]
		q.ready[0], q.ready = nil, q.ready[1:]
		if !f.ready || f.class != class {
			continue
		}
		f.waiters = slices.DeleteFunc(append(f.waiters, f.joined...), func(w *waiter) bool {
			if w.call.gone {
				l.answer(w, Result{})
			}
			return w.call.gone
		})
		f.ready, f.joined, f.round = false, nil, r
		if len(f.waiters) == 0 {
			delete(l.flights, f.flightKey)
		} else {
			flights = append(flights, f)
		}
	}
	if len(flights) == 0 {
		return
	}
	q.running, q.gathering, q.lastStart = q.running+1, q.gathering+1, time.Now()
	l.Store.Go(func() {
		r.run(l.Store.Context(), flights)
		l.mu.Lock()
		defer l.mu.Unlock()
		q.running--
		r.stopGathering()
	})
}

// stopGathering needs l.mu.
func (r *round) stopGathering() {
	if r.gathering {
		r.gathering = false
		r.queue.gathering--
	}
	r.dispatch()
}

// finish answers all of each flight's waiters, and lets it go.
func (r *round) finish(flights []*flight, result func(i int) Result) {
	r.mu.Lock()
	for i, f := range flights {
		res := result(i)
		for _, w := range f.waiters {
			r.answer(w, res)
		}
		f.waiters = nil
	}
	r.mu.Unlock()
	r.again(flights)
}

func (r *round) fail(flights []*flight, err error) {
	r.finish(flights, func(int) Result { return Result{Err: err} })
}

// again takes flights out of the round, and queues those that still have waiters.
func (r *round) again(flights []*flight) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range flights {
		f.round = nil
		if len(f.waiters)+len(f.joined) == 0 {
			delete(r.flights, f.flightKey)
			continue
		}
		if len(f.waiters) == 0 {
			f.created, f.asks, f.nextAsk, f.lostLeases = time.Now(), 0, time.Time{}, 0
			if !f.alone && !slices.ContainsFunc(f.joined, func(w *waiter) bool { return w.call.class == urgent }) {
				f.class = backgroundClass
			}
		}
		r.makeReady(f)
	}
	r.dispatch()
}

// later is again, after a pause that grows with the wait so far and with the cost of looking.
func (r *round) later(flights []*flight) {
	if len(flights) == 0 {
		return
	}
	youngest := slices.MaxFunc(flights, func(a, b *flight) int { return a.created.Compare(b.created) })
	perID := 20 * time.Microsecond
	if r.class == backgroundClass {
		perID *= 5
	}
	pause := max(time.Since(youngest.created)/4, time.Millisecond+time.Duration(len(flights))*perID)
	time.AfterFunc(min(pause, maxPause), func() { r.again(flights) })
}

// resize fits the batch size to how long n ids took, so that no query times
// out merely because it was batched.
func (l *Loader) resize(n int, took time.Duration, timedOut bool) {
	const leap = 32
	// A loader whose time is not in proportion to its ids gains little from smaller batches.
	target := l.Dataset.Timeout * 3 / 4
	if l.Dataset.Linear {
		target = l.Dataset.Timeout / 8
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	// The database may have a shorter timeout than ours.
	if time.Since(l.timedOutAt) < time.Minute {
		target = min(target, l.timedOutAfter/2)
	}
	fits := int(min(float64(n)*float64(target)/float64(max(took, 1)), cachekey.MaxBatch))
	switch {
	case timedOut:
		l.batchSize, l.timedOutAt, l.timedOutAfter = max(1, n/leap), time.Now(), took
	case took > target:
		l.batchSize = max(1, fits)
	default:
		l.batchSize = max(l.batchSize, min(fits, n*leap, l.Dataset.Batch))
	}
}
