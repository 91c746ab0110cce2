package load

import (
	"context"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/guard"
)

// pieces is how many batches one is split into when it may hold a slow id.
const pieces = 8

// batchQueue holds the flights that wait for a batch of one class. Queues do not know
// of each other: the guard decides which goes first. Loader.mu guards its fields.
type batchQueue struct {
	class  guard.Class
	parent *query    // for a Nested queue, the query that waits for it
	apart  bool      // it holds ids that must not be mixed with others
	since  time.Time // for a piece, when the query that was split began

	list      []*flight // may also hold flights that have moved to another queue
	running   int       // batches
	gathering bool      // one of them may still take more flights
	crowded   bool      // the last batch had to wait for the guard
	dirty     bool      // it is in Loader.dirty
	pace      pace
	timer     *time.Timer
	timerAt   time.Time
}

// batch is the flights that one goroutine takes from a queue and works on together.
type batch struct {
	queue     *batchQueue
	gathering bool

	// For a batch that loads.
	place      *guard.Place // nil if it is offline
	token      string
	generation uint32
	outdated   bool      // the fleet has another definition, so its values are not stored
	leased     []*flight // those whose leases it has won
	leasedAt   time.Time
	renewedAt  time.Time
	queries    int
	refusal    error // the breaker's, when the batch was filled; it then runs no query
}

// queueFor returns the queue that suits a waiter. It needs l.mu.
func (l *Loader) queueFor(w *waiter) *batchQueue {
	if parent := w.call.parent; parent != nil && parent.loader == nil {
		// Each request has its own stand-in, but those for one query must share its place.
		if l.remoteQueues[parent.remoteKey] == nil {
			l.remoteQueues[parent.remoteKey] = &batchQueue{class: guard.Nested, parent: parent}
		}
		return l.remoteQueues[parent.remoteKey]
	} else if parent != nil && !parent.ended.Load() {
		q, _ := parent.nested.LoadOrStore(l, &batchQueue{class: guard.Nested, parent: parent})
		return q.(*batchQueue)
	}
	if l.history.isSlow(w.ID) {
		return l.classQueue(guard.Slow)
	}
	return l.classQueue(w.call.class)
}

// classQueue returns the queue of a class, which it makes on first use. It needs l.mu.
func (l *Loader) classQueue(class guard.Class) *batchQueue {
	if l.queues[class] == nil {
		l.queues[class] = &batchQueue{class: class, apart: class == guard.Slow}
	}
	return l.queues[class]
}

// addToQueue puts a flight at the end of a queue. It needs l.mu, and a call of startBatches afterwards.
func (l *Loader) addToQueue(f *flight, q *batchQueue) {
	if f.parked = nil; f.listed != q {
		f.listed, q.list = q, append(q.list, f)
		l.markDirty(q)
	}
}

// markDirty has the next startBatches look at a queue. It needs l.mu.
func (l *Loader) markDirty(q *batchQueue) {
	if !q.dirty {
		q.dirty, l.dirty = true, append(l.dirty, q)
	}
}

// startBatches starts a batch in each dirty queue where one is due. It needs l.mu.
func (l *Loader) startBatches() {
	for i, q := range l.dirty {
		if q.dirty, l.dirty[i] = false, nil; l.startBatch(q) {
			l.conn.Tasks.Go(func() { l.runBatches(q) })
		}
	}
	l.dirty = l.dirty[:0]
}

// startBatch reports whether a batch is due, and if so counts it as running. It needs l.mu.
func (l *Loader) startBatch(q *batchQueue) bool {
	oneAtATime := q.class == guard.Nested || l.isOffline()
	if len(q.list) == 0 || q.gathering || (oneAtATime && q.running > 0) {
		return false
	}
	if due := l.dueAt(q); time.Until(due) > 0 {
		l.startBatchAt(q, due)
		return false
	}
	if q.timer != nil {
		q.timer.Stop()
		q.timer = nil
	}
	q.running, q.gathering = q.running+1, true
	return true
}

// startBatchAt has startBatch look at a queue again, at the latest at the given time. It needs l.mu.
func (l *Loader) startBatchAt(q *batchQueue, due time.Time) {
	if q.timer != nil {
		if due.Before(q.timerAt) {
			q.timerAt = due
			q.timer.Reset(time.Until(due))
		}
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(time.Until(due), func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if q.timer == timer {
			q.timer = nil
			l.markDirty(q)
			l.startBatches()
		}
	})
	q.timer, q.timerAt = timer, due
}

// callsLoader reports whether a queue's batches call the loader.
func (l *Loader) callsLoader(q *batchQueue) bool { return l.CanLoad() && q != l.rechecks }

func (l *Loader) batchSize(q *batchQueue) int {
	switch {
	case !l.callsLoader(q):
		return cachekey.MaxBatch
	case q.class == guard.Slow:
		return 1
	}
	return l.history.batchSize()
}

// runBatches runs a batch that startBatch has counted, and any that are due when it ends.
func (l *Loader) runBatches(q *batchQueue) {
	ctx := l.conn.Tasks.Context()
	for due := true; due && ctx.Err() == nil; {
		b := &batch{queue: q, gathering: true}
		switch {
		case q == l.rechecks:
			l.recheck(b)
		case l.isOffline():
			l.loadOffline(ctx, b)
		case l.CanLoad():
			l.load(ctx, b)
		default:
			l.askRefreshers(ctx, b)
		}
		l.mu.Lock()
		q.running, q.gathering = q.running-1, q.gathering && !b.gathering
		q.pace.ended(len(q.list))
		due = l.startBatch(q)
		if q.parent != nil && q.running+len(q.list) == 0 && l.remoteQueues[q.parent.remoteKey] == q {
			delete(l.remoteQueues, q.parent.remoteKey)
		}
		l.mu.Unlock()
	}
}

// fillBatch moves flights from the front of the queue into the batch. It drops
// those that nobody waits for any more.
func (l *Loader) fillBatch(b *batch) []*flight {
	q, size, now := b.queue, l.batchSize(b.queue), time.Now()
	if b.refusal = l.breaker.Refusal(); b.refusal != nil {
		size = cachekey.MaxBatch // so that a long queue fails in few round trips
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	flights := make([]*flight, 0, min(size, len(q.list)))
	for len(q.list) > 0 && len(flights) < size {
		f := q.list[0]
		if q.list[0], q.list = nil, q.list[1:]; f.listed != q {
			continue
		}
		if len(f.waiters) == 0 {
			f.waiters, f.joined = f.joined, nil
		}
		f.waiters, f.joined, f.listed = l.dropAbandoned(append(f.waiters, f.joined...), now), nil, nil
		if len(f.waiters) == 0 {
			delete(l.flights, f.id)
		} else {
			flights, f.woken = append(flights, f), f.woken && q == l.rechecks
		}
	}
	q.pace.started, q.pace.size = now, len(flights)
	return flights
}

// stopGathering records that a batch takes no more flights, which lets the queue's next batch start.
func (l *Loader) stopGathering(b *batch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	b.gathering, b.queue.gathering, b.queue.crowded = false, false, b.place != nil && b.place.Waited()
	l.markDirty(b.queue)
	l.startBatches()
}

// split requeues flights in several pieces, each with a queue of its own, so that
// those without the slow id get through. The query began at began.
func (l *Loader) split(b *batch, flights []*flight, began time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !b.queue.since.IsZero() {
		began = b.queue.since
	}
	for piece := range slices.Chunk(flights, (len(flights)+pieces-1)/pieces) {
		q := &batchQueue{class: guard.Background, parent: b.queue.parent, apart: true, since: began}
		for _, f := range piece {
			if f.home != b.queue && f.home.class == guard.Nested && !f.home.parent.ended.Load() {
				l.addToQueue(f, f.home)
				continue
			}
			if f.home.class != guard.Background {
				q.class = guard.Bulk
			}
			f.home = q
			l.addToQueue(f, q)
		}
		if b.queue.class == guard.Nested {
			q.class = guard.Nested
		}
	}
	l.startBatches()
}

// AwaitBackground returns when no background batch is running or due, or ctx ends.
func (l *Loader) AwaitBackground(ctx context.Context) {
	for busy := true; busy; busy = busy && background.Sleep(ctx, time.Millisecond) {
		l.mu.Lock()
		q := l.classQueue(guard.Background)
		busy = q.running+len(q.list) > 0
		l.mu.Unlock()
	}
}

// isCrowded reports whether a queue's next batch will most likely have to wait for the guard.
func (l *Loader) isCrowded(q *batchQueue) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return q.crowded || q.running > l.guard.Width(l.dataset)
}

// setApart requeues a flight whose query was slow, to wait with the other slow ones.
func (l *Loader) setApart(f *flight) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f.home = l.classQueue(guard.Slow)
	l.requeue(f, f.home)
	l.startBatches()
}
