package redisconn

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/background"
)

const (
	// MaxReadBatch is the usual limit on the keys in a batch.
	MaxReadBatch = 128
	// maxSenders is the most batches in flight that are not late.
	maxSenders = 4
	// lateAfter is when other reads stop waiting for a batch, and a probe finds out whether Redis is the cause.
	lateAfter = 100 * time.Millisecond
	// probePause is the time between two probes of a batcher that is down.
	probePause = 250 * time.Millisecond
)

// ErrSlow means that a batch took too long although Redis is answering others,
// as when its values are very large.
var ErrSlow = fmt.Errorf("%w: the reply took over %v", ErrRedis, CallTimeout)

// Refusals is the error of a batch that Redis answered but for some keys, by index.
type Refusals map[int]error

func (Refusals) Error() string { return "Redis refused some keys" }

// A Batcher turns concurrent reads into batches: it sends what queued while the last
// batch was in flight. A read never joins a batch that was sent before it began.
//
// After a failure the batcher is down. It then fails reads at once, until a
// probe gets through. It is safe for concurrent use.
type Batcher[K comparable, R any] struct {
	conn     *Conn
	maxKeys  int
	send     func(ctx context.Context, keys []K) ([]R, error)
	probeKey func(key K) K
	wake     chan struct{} // on which idle senders wait

	mu         sync.Mutex
	queue      []*readBatch[K, R]
	senders    int
	open, peak int // the keys that are queued or in flight, and their recent maximum
	lastSize   int
	down       error
}

type readBatch[K comparable, R any] struct {
	keys    []K
	replies []R
	refused Refusals
	err     error
	done    chan struct{}
	end     sync.Once
}

// finish answers the batch's reads, unless that has been done.
func (batch *readBatch[K, R]) finish(replies []R, refused Refusals, err error) {
	batch.end.Do(func() {
		batch.replies, batch.refused, batch.err = replies, refused, err
		close(batch.done)
	})
}

// Ticket is a read's place in a batch.
type Ticket[K comparable, R any] struct {
	Batcher *Batcher[K, R] // nil if the read has failed already
	batch   *readBatch[K, R]
	index   int
	err     error
}

// NewBatcher returns a batcher that reads up to maxKeys keys at a time with
// send. probeKey turns a key into one on the same server whose reply is small.
func NewBatcher[K comparable, R any](c *Conn, maxKeys int, send func(context.Context, []K) ([]R, error), probeKey func(K) K) *Batcher[K, R] {
	return &Batcher[K, R]{conn: c, maxKeys: maxKeys, send: send, probeKey: probeKey, wake: make(chan struct{})}
}

// Add queues a read. If more is true, the caller must call Flush when it has added all.
func (b *Batcher[K, R]) Add(key K, more bool) Ticket[K, R] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.down != nil {
		return Ticket[K, R]{err: b.down}
	}
	if n := len(b.queue); n == 0 || len(b.queue[n-1].keys) >= b.maxKeys || (!more && len(b.queue[n-1].keys) >= b.fullAt()) {
		b.queue = append(b.queue, &readBatch[K, R]{keys: make([]K, 0, b.lastSize), done: make(chan struct{})})
	}
	batch := b.queue[len(b.queue)-1]
	if n := len(batch.keys); n == 0 || batch.keys[n-1] != key {
		batch.keys = append(batch.keys, key)
		b.open++
		b.peak = max(b.peak, b.open)
	}
	if !more {
		b.startSender()
	}
	return Ticket[K, R]{Batcher: b, batch: batch, index: len(batch.keys) - 1}
}

// Err returns why the batcher is down, or nil.
func (b *Batcher[K, R]) Err() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.down
}

// Flush sends what has been added.
func (b *Batcher[K, R]) Flush() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.startSender()
}

// Wait returns the read's reply.
func (t Ticket[K, R]) Wait(ctx context.Context) (none R, err error) {
	if t.err != nil {
		return none, t.err
	}
	select {
	case <-t.batch.done:
	case <-ctx.Done():
		return none, ctx.Err()
	}
	if t.batch.err != nil {
		return none, t.batch.err
	}
	return t.batch.replies[t.index], t.batch.refused[t.index]
}

// fullAt returns the size of a full batch: half of the callers, so that Redis answers one half while the other decodes.
func (b *Batcher[K, R]) fullAt() int { return min(max((b.peak+1)/2, 16), b.maxKeys) }

// startSender puts a sender to work if none is, or if enough reads wait for another. It needs b.mu.
func (b *Batcher[K, R]) startSender() {
	if len(b.queue) == 0 || b.senders == maxSenders || (b.senders > 0 && len(b.queue[0].keys) < b.fullAt()) {
		return
	}
	b.senders++
	select {
	case b.wake <- struct{}{}:
	default:
		go b.runSender()
	}
}

// runSender sends batches until Close, or until one of them is late.
// Close does not wait for it, because the client may ignore contexts.
func (b *Batcher[K, R]) runSender() {
	ctx, abandon := context.WithCancel(b.conn.Tasks.Context())
	defer abandon()
	for batch := b.next(ctx); batch != nil; batch = b.next(ctx) {
		late := time.AfterFunc(lateAfter, func() {
			defer abandon() // which stops the client from trying again
			b.watch(batch)
		})
		replies, refused, err := b.exchange(ctx, batch.keys)
		onTime := late.Stop()
		b.mu.Lock()
		b.open, b.peak = max(b.open-len(batch.keys), 0), b.peak*63/64
		b.mu.Unlock()
		if err != nil && (onTime || ctx.Err() == nil) {
			err = b.fail(batch, Failed(err))
		}
		batch.finish(replies, refused, err)
		if !onTime {
			return
		}
	}
}

// next takes a batch from the queue, and waits for one if need be. It returns nil on Close.
func (b *Batcher[K, R]) next(ctx context.Context) *readBatch[K, R] {
	b.mu.Lock()
	if len(b.queue) == 1 && len(b.queue[0].keys) < min(b.fullAt(), b.peak/2) {
		b.mu.Unlock()
		runtime.Gosched() // The callers that have just been answered are about to come back.
		b.mu.Lock()
	}
	for len(b.queue) == 0 {
		b.senders--
		b.mu.Unlock()
		select {
		case <-b.wake:
		case <-ctx.Done():
			return nil
		}
		b.mu.Lock()
	}
	defer b.mu.Unlock()
	batch := b.queue[0]
	b.queue, b.lastSize = slices.Delete(b.queue, 0, 1), len(batch.keys)
	b.startSender()
	return batch
}

// exchange sends a batch, and sets refusals apart from a failure of the whole.
func (b *Batcher[K, R]) exchange(ctx context.Context, keys []K) ([]R, Refusals, error) {
	replies, err := b.send(ctx, keys)
	if refused, ok := errors.AsType[Refusals](err); ok {
		return replies, refused, nil
	}
	return replies, nil, err
}

// watch lets other batches pass one that is late, and fails that if no reply comes in time.
func (b *Batcher[K, R]) watch(batch *readBatch[K, R]) {
	b.mu.Lock()
	b.senders--
	b.startSender()
	b.mu.Unlock()

	timeout := time.After(CallTimeout)
	if err := b.probe(batch.keys[0]); err != nil {
		batch.finish(nil, nil, b.fail(batch, err))
	}
	select {
	case <-batch.done:
	case <-b.conn.Tasks.Context().Done():
		batch.finish(nil, nil, background.ErrClosed)
	case <-timeout:
		batch.finish(nil, nil, ErrSlow)
	}
}

// probe asks whether the server of a key answers a small read.
func (b *Batcher[K, R]) probe(key K) error {
	return Do(b.conn.Tasks.Context(), func(ctx context.Context) error {
		_, _, err := b.exchange(ctx, []K{b.probeKey(key)})
		return err
	})
}

// fail takes the batcher down until a probe gets through, and returns the error of the batch that failed.
func (b *Batcher[K, R]) fail(batch *readBatch[K, R], err error) error {
	ctx := b.conn.Tasks.Context()
	if ctx.Err() != nil {
		return background.ErrClosed
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, queued := range b.queue {
		queued.finish(nil, nil, err)
	}
	if b.down == nil {
		b.conn.Log.Warn("Redis is not answering reads", "error", err)
		b.conn.Tasks.Go(func() {
			for b.probe(batch.keys[0]) != nil {
				if !background.Sleep(ctx, probePause) {
					return
				}
			}
			b.mu.Lock()
			defer b.mu.Unlock()
			b.down = nil
			b.conn.Log.Info("Redis is answering reads again")
		})
	}
	b.queue, b.open, b.down = nil, 0, err
	return err
}
