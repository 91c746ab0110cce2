package redisconn

import (
	"context"
	"errors"
	"runtime"
	"sync"

	"github.com/everwarm/everwarm/internal/background"
)

// A Merger lets concurrent callers share a write, as a Batcher does for reads:
// it sends together the items that came while the last call was in flight. It
// is safe for concurrent use.
type Merger[T, R any] struct {
	tasks *background.Group
	send  func(ctx context.Context, items []T) ([]R, error)

	mu      sync.Mutex
	queue   []*merged[T, R]
	sending bool
}

type merged[T, R any] struct {
	items   []T
	results []R
	err     error
	done    chan struct{}
}

// NewMerger returns a merger whose send gives one result for each item, or no results at all.
func NewMerger[T, R any](c *Conn, send func(context.Context, []T) ([]R, error)) *Merger[T, R] {
	return &Merger[T, R]{tasks: c.Tasks, send: send}
}

// Mergers has a Merger for each master, so that one that is down holds up no other.
type Mergers[T, R any] = PerMaster[*Merger[T, R]]

// NewMergers returns mergers that all call send.
func NewMergers[T, R any](c *Conn, send func(context.Context, []T) ([]R, error)) *Mergers[T, R] {
	return NewPerMaster(c, func() *Merger[T, R] { return NewMerger(c, send) })
}

// Do sends items and returns their results. Once they are queued, they are sent even
// if ctx ends. A call with many items is sent by itself, so that it holds up no
// others.
func (m *Merger[T, R]) Do(ctx context.Context, items ...T) ([]R, error) {
	if len(items) >= MaxItems/4 || ctx.Err() != nil {
		return m.send(ctx, items)
	}
	m.mu.Lock()
	if !m.sending {
		m.sending = m.tasks.Go(m.sendAll)
		if !m.sending {
			m.mu.Unlock()
			return nil, background.ErrClosed
		}
	}
	if n := len(m.queue); n == 0 || len(m.queue[n-1].items)+len(items) > MaxItems {
		m.queue = append(m.queue, &merged[T, R]{done: make(chan struct{})})
	}
	batch := m.queue[len(m.queue)-1]
	first := len(batch.items)
	batch.items = append(batch.items, items...)
	m.mu.Unlock()

	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-batch.done:
	}
	if batch.results == nil {
		return nil, batch.err
	}
	return batch.results[first : first+len(items) : first+len(items)], batch.err
}

func (m *Merger[T, R]) sendAll() {
	for {
		m.mu.Lock()
		if len(m.queue) == 0 {
			m.queue, m.sending = nil, false
			m.mu.Unlock()
			return
		}
		batch := m.queue[0]
		m.queue = m.queue[1:]
		m.mu.Unlock()

		batch.results, batch.err = m.send(m.tasks.Context(), batch.items)
		if batch.err != nil && m.tasks.Context().Err() != nil {
			batch.err = background.ErrClosed
		}
		if errors.Is(batch.err, ErrNoAnswer) {
			m.failQueued(batch.err)
		}
		close(batch.done)
		runtime.Gosched() // the callers that were answered may have more to send
	}
}

// failQueued keeps callers from waiting for a frozen server once for each batch before theirs.
func (m *Merger[T, R]) failQueued(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, batch := range m.queue {
		batch.err = err
		close(batch.done)
	}
	m.queue = nil
}
