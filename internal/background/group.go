// Package background runs a process's background goroutines, and ends them together.
package background

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ErrClosed means that the group has been closed.
var ErrClosed = errors.New("the client is closed")

// cleanupTime is how long tasks may go on after Close, to give back what they hold.
const cleanupTime = time.Second

// Group owns the goroutines of one reader client, worker or command. It is
// safe for concurrent use.
type Group struct {
	ctx, cleanup      context.Context
	stop, stopCleanup context.CancelFunc

	mu    sync.Mutex
	tasks sync.WaitGroup
}

// NewGroup returns a group with no tasks.
func NewGroup() *Group {
	g := new(Group)
	g.ctx, g.stop = context.WithCancel(context.Background())
	g.cleanup, g.stopCleanup = context.WithCancel(context.Background())
	return g
}

// Context returns a context that ends on Close.
func (g *Group) Context() context.Context { return g.ctx }

// CleanupContext returns a context that ends a second after Close. It is for
// calls that must not be cut short, such as those that take and release leases.
func (g *Group) CleanupContext() context.Context { return g.cleanup }

// Go runs a task in the background. It reports false, and does nothing, if the group is closed.
func (g *Group) Go(task func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.tasks.Go(task)
	return true
}

// Every runs a task in the background, now and once each period, until Close.
func (g *Group) Every(period time.Duration, task func()) {
	g.Go(func() {
		task()
		Repeat(g.ctx, period, task)
	})
}

// Close ends the group's context, and waits for its tasks.
func (g *Group) Close() {
	g.mu.Lock()
	g.stop()
	g.mu.Unlock()
	defer time.AfterFunc(cleanupTime, g.stopCleanup).Stop()
	defer g.stopCleanup()
	g.tasks.Wait()
}
