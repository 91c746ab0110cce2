package background

import (
	"context"
	"sync/atomic"
	"time"
)

// deadlineSlack is how much later than its deadline a shared context may end.
const deadlineSlack = 10 * time.Millisecond

// Deadlines lets calls whose deadlines are close together share one timer. Its
// zero value is ready, and it is safe for concurrent use.
type Deadlines struct {
	last atomic.Pointer[sharedDeadline]
}

type sharedDeadline struct {
	ctx  context.Context
	at   time.Time
	stop context.CancelFunc // never called, since others may still wait; the timer frees the context
}

// Context returns a context that ends with parent, or just after the deadline.
// Every call must give the same parent.
func (d *Deadlines) Context(parent context.Context, deadline time.Time) context.Context {
	shared := d.last.Load()
	if shared == nil || shared.at.Before(deadline) || shared.at.Sub(deadline) > deadlineSlack {
		shared = &sharedDeadline{at: deadline.Add(deadlineSlack)}
		shared.ctx, shared.stop = context.WithDeadline(parent, shared.at)
		d.last.Store(shared)
	}
	return shared.ctx
}
