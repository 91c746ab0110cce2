package flight

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// MaxWaiting is the most ids that wait for one dataset's loads in a process. Background work may take half.
const MaxWaiting = 200_000

// waiterBytes is what a waiter and its flight take beside the id.
const waiterBytes = 512

var errOverloaded = fmt.Errorf("%w: too many ids are waiting for a load", memory.ErrFull)

// Request is what a caller needs of one id. With only ID set, it asks that Redis hold a fresh value.
type Request struct {
	ID    string
	Seen  envelope.Time // the Loaded time of the envelope that the caller wants replaced; zero if it found none
	After envelope.Time // if set, only a load that began later will do
	Force bool          // only a load that begins during the call will do
	Value bool          // return the envelope; unless After is set, any that may be served will do
	// Latest says that the caller must see every commit before its call: no marked value from before then will do.
	Latest bool
	Eager  bool // no read needs the load yet
	// Unread says that the caller has not read the key, and leaves that to the round trip that takes the lease.
	// It is only for a call of one id, by no loader: if the key is there but of no use, a second call must load it.
	Unread bool
}

// Status says where a Result's envelope is.
type Status uint8

// The statuses.
const (
	failed      Status = iota // nowhere, and Err says why
	Stored                    // in Redis, and it meets the request
	Provisional               // on its way to Redis, which may yet refuse it
	Unstored                  // nowhere, since an outdated process has loaded it for itself
	Found                     // in Redis, where an Unread request found it; it may be of any age
	Skipped                   // unknown: the caller of an Unread request must read the key after all
)

// Result answers a Request.
type Result struct {
	Raw    string // the envelope, or only its header if no value was asked for
	Status Status
	Err    error
	// FailedAt is when Err came about, which may be long before the call's other requests were answered.
	FailedAt time.Time
}

func (r *Result) isSet() bool { return r.Status != failed || r.Err != nil }

// Caller says who makes some requests.
type Caller struct {
	Class  guard.Class
	Parent string // for the Nested class, the token of the batch whose loader waits
	// Deadline, if set, is when the caller stops waiting.
	Deadline time.Time
}

// call is one caller's requests. Scheduler.mu guards what changes.
type call struct {
	Caller
	query *query // the one that Parent names, if it runs in this process
	// backlog is charged for its waiters, which may outlast the caller, and account for its values.
	// Both are nil for a caller whose memory is its own affair.
	backlog, account *memory.Account

	results []Result
	left    int
	done    chan struct{}
	wokenBy *Batch // set before done is closed, if a batch did that
	gone    bool   // the caller has stopped waiting
}

// Waiter is one request of a call.
type Waiter struct {
	Request
	// Since is when a batch first looked at the id for this waiter, on Redis's clock. The step sets it.
	Since envelope.Time

	call    *call
	index   int
	result  Result
	begun   bool // a query has run for it
	charged bool // it has room in its call's backlog
}

// abandoned reports whether the caller has left. Another process repeats its request only while nobody
// holds the lease, so a deadline no longer counts once a query has run. A split would else be forgotten.
func (w *Waiter) abandoned(now time.Time) bool {
	return w.call.gone || (!w.begun && !w.call.Deadline.IsZero() && now.After(w.call.Deadline))
}

// Class returns the class of the waiter's caller.
func (w *Waiter) Class() guard.Class { return w.call.Class }

// IsRead reports whether a read waits, here or in another process. Only those have a deadline.
func (w *Waiter) IsRead() bool { return !w.call.Deadline.IsZero() }

// Answer gives the waiter its result. The caller gets it at the flight's next move.
func (w *Waiter) Answer(r Result) {
	if !w.Value && len(r.Raw) > envelope.HeaderSize {
		r.Raw = strings.Clone(r.Raw[:envelope.HeaderSize]) // A job of many batches must not keep all their values.
	}
	w.result = r
}

// Answered reports whether Answer has been called.
func (w *Waiter) Answered() bool { return w.result.isSet() }

// Submit has the requests worked on until the caller's deadline. It does not wait.
func (s *Scheduler) Submit(caller Caller, requests []Request) {
	s.submit(&call{Caller: caller, backlog: &s.backlog[caller.Class]}, requests)
}

// Await returns when every request is answered, ctx ends or the caller's deadline passes.
// Leaving early disturbs no other caller. A load that has begun goes on, and one that has
// not is dropped unless somebody else waits for it.
//
// If ctx comes from a loader's query, the caller is Nested in that.
func (s *Scheduler) Await(ctx context.Context, caller Caller, requests []Request) []Result {
	if len(requests) == 0 {
		return nil
	}
	c := &call{Caller: caller, query: runningQuery(ctx), results: make([]Result, len(requests)), left: len(requests), done: make(chan struct{})}
	if c.query != nil {
		c.Class, c.Parent = guard.Nested, c.query.batch.Token
	}
	if account := memory.AccountOf(ctx); account != nil {
		c.backlog, c.account = &s.backlog[c.Class], account
	}
	s.submit(c, requests)
	err := s.breakCycle(c.query, requests)
	if err == nil {
		err = s.wait(ctx, c)
	}
	s.mu.Lock()
	c.gone = true
	if b := c.wokenBy; b != nil {
		b.waking--
		defer b.unlock()
	} else {
		defer s.unlock()
	}
	for i, r := range c.results {
		if !r.isSet() {
			c.results[i].Err = err
		}
	}
	return c.results
}

func (s *Scheduler) wait(ctx context.Context, c *call) error {
	var late <-chan time.Time
	if !c.Deadline.IsZero() {
		timer := time.NewTimer(time.Until(c.Deadline))
		defer timer.Stop()
		late = timer.C
	}
	select {
	case <-c.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-late:
		return context.DeadlineExceeded
	case <-s.cfg.Life.Done():
		return background.ErrClosed
	}
}

func (s *Scheduler) submit(c *call, requests []Request) {
	waiters, limit := make([]Waiter, len(requests)), MaxWaiting
	if c.Class == guard.Background {
		limit /= 2
	}
	s.mu.Lock()
	defer s.unlock()
	for i, request := range requests {
		w := &waiters[i]
		w.Request, w.call, w.index = request, c, i
		s.waiters++
		w.charged = s.waiters <= limit && c.backlog.Take(waiterBytes+len(w.ID)) == nil
		switch {
		case w.charged:
			s.join(w)
		case w.Unread:
			s.deliver(w, Result{Status: Skipped})
		default:
			s.deliver(w, Result{Err: errOverloaded})
		}
	}
}

// deliverAnswers takes the waiters that have an answer out of a flight. from is the batch
// that gave the answers, or nil. It needs s.mu.
func (s *Scheduler) deliverAnswers(f *Flight, from *Batch) {
	f.Waiters = slices.DeleteFunc(f.Waiters, func(w *Waiter) bool {
		if !w.Answered() {
			return false
		}
		c := w.call
		if c.left == 1 && !c.gone && from != nil {
			c.wokenBy = from
			from.waking++
		}
		s.deliver(w, w.result)
		return true
	})
}

// deliver gives a caller one result, and wakes it after the last. It needs s.mu.
func (s *Scheduler) deliver(w *Waiter, r Result) {
	s.remove(w)
	c := w.call
	if c.gone || c.done == nil {
		return
	}
	if err := c.account.Take(envelope.OpenSize(r.Raw)); err != nil {
		r = Result{Err: err}
	}
	if r.Err != nil {
		r.FailedAt = time.Now()
	}
	c.results[w.index] = r
	c.left--
	if c.left == 0 {
		close(c.done)
	}
}

// dropAbandoned returns the waiters whose callers are still there. It needs s.mu.
func (s *Scheduler) dropAbandoned(waiters []*Waiter, now time.Time) []*Waiter {
	return slices.DeleteFunc(waiters, func(w *Waiter) bool {
		abandoned := w.abandoned(now)
		if abandoned {
			s.remove(w)
		}
		return abandoned
	})
}

// remove gives back a waiter's room. It needs s.mu.
func (s *Scheduler) remove(w *Waiter) {
	s.waiters--
	w.result = Result{} // It shares an allocation with its call's other waiters.
	if w.charged {
		w.call.backlog.Give(waiterBytes + len(w.ID))
	}
}
