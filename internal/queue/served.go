package queue

import (
	"slices"
	"sync"
	"sync/atomic"
)

// servedQueue is what a Server knows of one queue. It starts the queue's worker
// when there is work, and lets it go when there has been none for a while.
type servedQueue struct {
	name     string
	dataset  string
	priority Priority
	handler  Handler
	config   *workerConfig

	polling atomic.Bool // the watcher is waiting for Redis to answer about this queue

	mu       sync.Mutex
	existing []keyKind // the watched keys that existed when last seen
	answered bool      // the last poll succeeded
	worker   *worker   // nil while the queue is idle
	needed   bool      // there has been work since the last call of retire
}

// observe records which of the checked keys a poll found. If the poll failed,
// the others may exist too.
func (q *servedQueue) observe(checked, found []keyKind, failed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.answered = !failed
	if !failed {
		q.existing = slices.DeleteFunc(q.existing, func(kind keyKind) bool { return slices.Contains(checked, kind) })
	}
	for _, kind := range found {
		q.foundLocked(kind)
	}
}

// wake records that a job has become ready.
func (q *servedQueue) wake() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.foundLocked(pending)
}

func (q *servedQueue) foundLocked(kind keyKind) {
	if !slices.Contains(q.existing, kind) {
		q.existing = append(q.existing, kind)
	}
	q.needed = true
	if q.worker == nil {
		q.worker = startWorker(q)
	} else if kind == pending {
		q.worker.wake()
	}
}

// has reports whether a key existed when it was last seen.
func (q *servedQueue) has(kind keyKind) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Contains(q.existing, kind)
}

func (q *servedQueue) idle() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.answered && !slices.ContainsFunc(q.existing, func(kind keyKind) bool { return kind != completed })
}

// retire reports whether the worker must stop, because there has been no work
// since the last call. Later work starts a new one.
func (q *servedQueue) retire() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.needed || q.worker.heldIDs.Load() > 0 {
		q.needed = false
		return false
	}
	q.worker = nil
	return true
}
