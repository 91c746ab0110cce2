package rebuild

import (
	"context"
	"errors"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	jobqueue "github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

var (
	// ErrNoRefresher means that nobody can load the dataset.
	ErrNoRefresher = errors.New("no refresher that serves this dataset is alive")
	// errOverloaded means that too many ids already wait for a load in this process.
	errOverloaded = errors.New("too many ids are waiting for a load")
)

// maxWaiters bounds each dataset's wants. Background work may take half.
const maxWaiters = 200_000

// Want is what a caller needs of one id. With only ID set, it is a fresh value in Redis.
type Want struct {
	ID    string
	Seen  string        // the envelope or header that the caller found, if any; it saves a round trip
	After envelope.Time // if set, only a load that began later will do
	Force bool          // only a load that begins during the call will do
	// Eager says that the id most likely needs a load, so its lease is taken at the first look.
	Eager bool
	Value bool // return the envelope; unless After is set, any that may be served will do
}

// Result answers a Want.
type Result struct {
	Raw string // the envelope, or only its header if no value was wanted
	Err error
}

// call is one caller's wants. Its fields belong to Loader.mu.
type call struct {
	class   class
	results []Result
	left    int
	done    chan struct{}
	gone    bool // the caller has stopped waiting
}

type waiter struct {
	Want
	call  *call
	index int
	since envelope.Time // when a round first looked at the id for this waiter
}

// satisfiedBy reports whether the envelope with this header answers the waiter.
func (w *waiter) satisfiedBy(h *envelope.Header, generation uint32, now envelope.Time) bool {
	phase, _ := h.Phase(now)
	switch {
	case h.Generation != generation:
		return false
	case w.since != 0 && h.Begun >= w.since && h.Begun <= now:
		// The load read its row during this call, so it will do however it has been marked.
		return true
	case w.Force || h.Flags&envelope.Void != 0:
		return false
	case w.After != 0:
		return h.Begun > w.After && h.Begun <= now
	case w.Value:
		return phase <= envelope.Stale
	}
	return phase == envelope.Fresh
}

// Await returns when every want is answered or ctx ends. Leaving early
// disturbs no other caller, and a load that has begun goes on.
func (l *Loader) Await(ctx context.Context, priority jobqueue.Priority, wants []Want) []Result {
	if priority == jobqueue.Urgent {
		return l.await(ctx, urgent, wants)
	}
	return l.await(ctx, backgroundClass, wants)
}

// AwaitAlone is Await for when Redis has failed: it loads with no lease, stores
// nothing, and passes the guard's limit for a lone process.
func (l *Loader) AwaitAlone(ctx context.Context, wants []Want) []Result {
	return l.await(ctx, alone, wants)
}

func (l *Loader) await(ctx context.Context, class class, wants []Want) []Result {
	if len(wants) == 0 {
		return nil
	}
	c := l.submit(class, wants)
	var err error
	select {
	case <-c.done:
		return c.results
	case <-ctx.Done():
		err = ctx.Err()
	case <-l.Store.Context().Done():
		err = store.ErrClosed
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	c.gone = true
	for i, r := range c.results {
		if r == (Result{}) {
			c.results[i].Err = err
		}
	}
	return c.results
}

// Rebuild makes ids fresh in the background, and waits for nothing.
func (l *Loader) Rebuild(ids []string) {
	wants := make([]Want, len(ids))
	for i, id := range ids {
		wants[i].ID = id
	}
	if len(wants) > 0 {
		l.submit(backgroundClass, wants)
	}
}

// AwaitBackground returns when no background round is running or due, or ctx ends.
func (l *Loader) AwaitBackground(ctx context.Context) {
	busy := func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.queues[backgroundClass].running+len(l.queues[backgroundClass].ready) > 0
	}
	for busy() {
		if !background.Sleep(ctx, time.Millisecond) {
			return
		}
	}
}

// postpone rebuilds an id after a wait, however often it is asked to meanwhile.
// It needs l.mu.
func (l *Loader) postpone(id string, wait time.Duration) {
	if l.postponed[id] || len(l.postponed) >= maxWaiters {
		return
	}
	l.postponed[id] = true
	time.AfterFunc(wait, func() {
		l.mu.Lock()
		delete(l.postponed, id)
		l.mu.Unlock()
		l.Rebuild([]string{id})
	})
}

// answer needs l.mu.
func (l *Loader) answer(w *waiter, r Result) {
	l.waiters--
	if c := w.call; !c.gone {
		c.results[w.index] = r
		if c.left--; c.left == 0 {
			close(c.done)
		}
	}
}
