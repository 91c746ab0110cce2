package load

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// MaxWaiting is the most ids that wait for one dataset's loads in a process. Background work may take half.
const MaxWaiting = 200_000

var errOverloaded = errors.New("too many ids are waiting for a load")

// Request is what a caller needs of one id. With only ID set, it asks that Redis hold a fresh value.
type Request struct {
	ID    string
	Seen  store.Stamp   // of the envelope that the caller found; AnyStamp takes the lease whatever is there
	After envelope.Time // if set, only a load that began later will do
	Force bool          // only a load that begins during the call will do
	Value bool          // return the envelope; unless After is set, any that may be served will do
}

// Result answers a Request.
type Result struct {
	Raw string // the envelope, or only its header if no value was asked for
	Err error
	// FailedAt is when Err came about, which may be long before the call's other requests were answered.
	FailedAt envelope.Time
	// Unstored says that an outdated process has loaded the value for itself.
	Unstored bool
}

// call is one caller's requests. Once it is submitted, Loader.mu guards its fields.
type call struct {
	class   guard.Class
	parent  *query    // the query whose loader makes the call, if any
	expires time.Time // only for a call from another process, which repeats it while it waits

	results []Result
	left    int
	done    chan struct{}
	gone    bool // the caller has stopped waiting
}

func (c *call) abandoned(now time.Time) bool {
	return c.gone || (!c.expires.IsZero() && now.After(c.expires))
}

// waiter is one request of a call.
type waiter struct {
	Request
	call  *call
	index int
	since envelope.Time // when a batch first looked at the id for this waiter
}

// satisfiedBy reports whether the envelope with this header answers the waiter.
func (w *waiter) satisfiedBy(h *envelope.Header, g envelope.Generation, now envelope.Time) bool {
	state, _ := h.State(g, now)
	switch {
	case !g.Includes(h.Generation):
		return false
	case w.since != 0 && h.Begun >= w.since && h.Begun <= now:
		// The load read its row during this call, so it is recent enough even if it has been marked since.
		return true
	case w.Force || h.Void:
		return false
	case w.After != 0:
		return h.Begun > w.After && h.Begun <= now
	case w.Value:
		return state.Servable()
	case !w.call.expires.IsZero():
		// A reader in another process accepts a stale value, but not a marked one: it marks a
		// value that does not fit its type in order to have it reloaded.
		return state.Servable() && !h.Marked
	}
	return !state.NeedsLoad()
}

// Await returns when every request is answered or ctx ends. Leaving early
// disturbs no other caller. A load that has begun goes on, and one that has not
// is dropped unless somebody else waits for it.
func (l *Loader) Await(ctx context.Context, priority queue.Priority, requests []Request) []Result {
	return l.await(ctx, l.conn.Tasks.Context(), priority, requests)
}

// AwaitUntil is like Await, for a read. It has urgent priority, and stops waiting at a deadline.
func (l *Loader) AwaitUntil(ctx context.Context, deadline time.Time, requests []Request) []Result {
	limit := l.deadlines.Context(l.conn.Tasks.Context(), deadline)
	if l.reporter.Tracer == nil {
		return l.await(ctx, limit, queue.Urgent, requests)
	}
	span := l.reporter.Tracer.StartWait(ctx, l.dataset.Name, len(requests))
	results := l.await(ctx, limit, queue.Urgent, requests)
	l.endWait(span, results)
	return results
}

// await submits the requests, and waits for their results until ctx or limit ends.
// limit must end on Close.
func (l *Loader) await(ctx, limit context.Context, priority queue.Priority, requests []Request) []Result {
	if len(requests) == 0 {
		return nil
	}
	c := &call{class: l.classOf(priority, len(requests)), parent: runningQuery(ctx)}
	l.submit(c, requests)
	err := l.breakCycle(c.parent, requests)
	if err == nil {
		select {
		case <-c.done:
			return c.results
		case <-ctx.Done():
			err = ctx.Err()
		case <-limit.Done():
			if err = limit.Err(); errors.Is(err, context.Canceled) {
				err = background.ErrClosed
			}
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	c.gone = true
	for i, r := range c.results {
		if r.Raw == "" && r.Err == nil {
			c.results[i].Err = err
		}
	}
	return c.results
}

// LoadInBackground has this process load the ids that are not fresh. It does not wait.
func (l *Loader) LoadInBackground(ids []string) {
	requests := make([]Request, len(ids))
	for i, id := range ids {
		requests[i].ID = id
	}
	if len(requests) > 0 {
		l.submit(&call{class: guard.Background}, requests)
	}
}

// classOf returns a call's priority in the guard. A call that fills a batch gets a
// lower one, so that it does not delay small calls.
func (l *Loader) classOf(priority queue.Priority, ids int) guard.Class {
	many := firstBatchSize // a refresher's batch size is not known here
	if l.CanLoad() {
		many = max(l.history.batchSize(), 2)
	}
	switch {
	case priority == queue.Background:
		return guard.Background
	case ids >= many && !l.isOffline():
		return guard.Bulk
	}
	return guard.Urgent
}

func (l *Loader) submit(c *call, requests []Request) {
	c.results, c.left, c.done = make([]Result, len(requests)), len(requests), make(chan struct{})
	waiters, limit, outdated := make([]waiter, len(requests)), MaxWaiting, l.Outdated()
	if c.class == guard.Background {
		limit /= 2
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, request := range requests {
		w := &waiters[i]
		*w = waiter{Request: request, call: c, index: i}
		if l.waiters++; l.waiters > limit {
			l.answer(w, Result{Err: errOverloaded})
		} else if outdated && !request.Value {
			l.answer(w, Result{Err: ErrOutdated})
		} else {
			l.join(w)
		}
	}
	l.startBatches()
}

// answer gives a waiter its result, and wakes its caller after the call's last one. It needs l.mu.
func (l *Loader) answer(w *waiter, r Result) {
	if l.waiters--; r.Err != nil {
		r.FailedAt = l.conn.Clock.Now()
	}
	if c := w.call; !c.gone {
		c.results[w.index] = r
		if c.left--; c.left == 0 {
			close(c.done)
		}
	}
}

// dropAbandoned returns the waiters whose callers are still there. It needs l.mu.
func (l *Loader) dropAbandoned(waiters []*waiter, now time.Time) []*waiter {
	return slices.DeleteFunc(waiters, func(w *waiter) bool {
		abandoned := w.call.abandoned(now)
		if abandoned {
			l.answer(w, Result{})
		}
		return abandoned
	})
}

// postpone loads an id in the background after a wait. Further calls for the id during
// that wait do nothing. It needs l.mu.
func (l *Loader) postpone(id string, wait time.Duration) {
	if l.postponed[id] || len(l.postponed) >= MaxWaiting {
		return
	}
	l.postponed[id] = true
	time.AfterFunc(wait, func() {
		l.mu.Lock()
		delete(l.postponed, id)
		l.mu.Unlock()
		l.LoadInBackground([]string{id})
	})
}
