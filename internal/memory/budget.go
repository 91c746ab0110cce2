// Package memory bounds the bytes that a process's work in flight takes. It does no I/O.
//
// Whatever grows with traffic or with the size of values takes room before it is allocated.
// Work that can wait does so at a Gate. Work that can be refused has an Account in a Pool.
package memory

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// Budget is the room that all datasets of a reader client or a worker share. Its parts are
// separate because a load may wait for a reply, and an id in the backlog for both.
type Budget struct {
	// Replies is for values on their way from Redis.
	Replies *Gate
	// Loads is for values between their query and their store.
	Loads *Gate
	// Backlog is for the work that no caller waits for.
	Backlog *Pool
}

// NewBudget returns a budget with nothing taken.
func NewBudget() Budget {
	return Budget{Replies: NewGate(48 << 20), Loads: NewGate(96 << 20), Backlog: NewPool(48 << 20)}
}

// A Gate lets work pass while there is room for it, in the order of its coming. Work that holds
// room must not wait for more. It is safe for concurrent use.
type Gate struct {
	size int
	room *semaphore.Weighted
	next *Gate // nil unless this one is a share of it
}

// NewGate returns a gate with room for so many bytes. Work that is larger passes alone.
func NewGate(size int) *Gate { return &Gate{size: size, room: semaphore.NewWeighted(int64(size))} }

// Half returns a gate through which work can take no more than half of this one's room, or its own size if that is more.
func (g *Gate) Half() *Gate {
	half := NewGate(g.size / 2)
	half.next = g
	return half
}

// Enter waits for room, and fails only if ctx ends.
func (g *Gate) Enter(ctx context.Context, bytes int) error {
	err := g.room.Acquire(ctx, g.weight(bytes))
	if err == nil && g.next != nil {
		if err = g.next.Enter(ctx, bytes); err != nil {
			g.room.Release(g.weight(bytes))
		}
	}
	return err
}

// TryEnter takes room if that needs no wait.
func (g *Gate) TryEnter(bytes int) bool {
	entered := g.room.TryAcquire(g.weight(bytes))
	if entered && g.next != nil && !g.next.TryEnter(bytes) {
		g.room.Release(g.weight(bytes))
		return false
	}
	return entered
}

// Leave gives back what Enter or TryEnter took.
func (g *Gate) Leave(bytes int) {
	if g.next != nil {
		g.next.Leave(bytes)
	}
	g.room.Release(g.weight(bytes))
}

func (g *Gate) weight(bytes int) int64 { return int64(min(bytes, g.size)) }
