package queue

import (
	"sync"
	"sync/atomic"
)

// servedQueue is what a Server knows of one queue. It starts the queue's worker
// when there is work, and lets it go when there has been none for a while.
type servedQueue struct {
	server   *Server
	name     string
	keys     []string // those that exist only while the queue holds a job
	dataset  string
	priority Priority
	handler  Handler

	polling atomic.Bool // a poll is waiting for Redis to answer about this queue
	empty   atomic.Bool // the last poll succeeded and found no job, and none has been announced since

	mu     sync.Mutex
	worker *worker // nil while the queue is idle
	needed bool    // there has been work since the last call of retire
}

// wake records that the queue holds a job, and has a worker look at it.
func (q *servedQueue) wake() {
	q.empty.Store(false)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.needed = true
	if q.worker == nil {
		q.worker = &worker{queue: q, wakes: make(chan struct{}, 1)}
		q.server.tasks.Go(q.worker.run)
	}
	q.worker.wake()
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
