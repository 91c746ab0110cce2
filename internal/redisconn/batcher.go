package redisconn

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/everwarm/everwarm/internal/background"
)

const (
	// maxSenders is the most batches in flight. Only a full one is sent beside another that is on time.
	maxSenders = 4
	minBatch   = 16
	// MaxReadBatch is the usual limit on the keys in a batch.
	MaxReadBatch = 128
)

// ErrSlow means that a batch took too long although Redis is answering others,
// as when its values are very large.
var ErrSlow = fmt.Errorf("%w: the reply took over %v", ErrRedis, CallTimeout)

// Refusals is the error of a batch that Redis answered but for some keys, by index.
type Refusals map[int]error

func (Refusals) Error() string { return "Redis refused some keys" }

// A Batcher turns concurrent reads into batches, with no timer: it sends what
// queued while the last batch was in flight. A read never joins a batch that
// was sent before it began.
//
// After a failure the batcher is down. It then fails reads at once, until a
// probe gets through. It is safe for concurrent use.
type Batcher struct {
	conn     *Conn
	maxKeys  int
	send     func(ctx context.Context, keys []string) ([]string, error)
	probeKey func(key string) string
	wake     chan bool // tells an idle sender to go on, or to end

	mu       sync.Mutex
	queue    []*readBatch
	inFlight []*readBatch
	senders  int
	idle     int // senders that wait on wake
	late     int // batches in flight that others no longer wait for
	open     int // keys that are queued or in flight
	peak     int // the recent maximum of open
	lastSize int

	// These belong to the watchdog.
	watched   bool
	idleTicks int
	down      error
	lastKey   string // a key of the batch that failed or is late
	probing   bool
}

type readBatch struct {
	keys    []string
	replies []string
	refused Refusals
	err     error
	done    chan struct{}

	abandon context.CancelFunc // stops the client from retrying it
	ticks   int                // how long it has been in flight
	alive   bool               // a probe has overtaken it
}

// Ticket is a read's place in a batch.
type Ticket struct {
	Batcher *Batcher // nil if the read has failed already
	batch   *readBatch
	index   int
	err     error
}

// NewBatcher returns a batcher that reads up to maxKeys keys at a time with
// send. probeKey turns a key into one on the same server whose reply is small.
func (c *Conn) NewBatcher(maxKeys int, send func(context.Context, []string) ([]string, error), probeKey func(string) string) *Batcher {
	return &Batcher{conn: c, maxKeys: maxKeys, send: send, probeKey: probeKey, wake: make(chan bool, maxSenders)}
}

// Add queues a read. If more is true, the caller must call Flush when it has added all.
func (b *Batcher) Add(key string, more bool) Ticket {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.watched && b.down == nil {
		if b.watched = b.conn.Tasks.Go(b.watch); !b.watched {
			b.down = background.ErrClosed
		}
	}
	if b.down != nil {
		return Ticket{err: b.down}
	}
	limit := b.maxKeys
	if !more {
		limit = b.fullAt()
	}
	if n := len(b.queue); n == 0 || len(b.queue[n-1].keys) >= limit {
		b.queue = append(b.queue, &readBatch{keys: make([]string, 0, b.lastSize), done: make(chan struct{})})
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
	return Ticket{Batcher: b, batch: batch, index: len(batch.keys) - 1}
}

// Err returns why the batcher is down, or nil.
func (b *Batcher) Err() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.down
}

// Flush sends what has been added.
func (b *Batcher) Flush() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.startSender()
}

// Wait returns the read's reply.
func (t Ticket) Wait(ctx context.Context) (string, error) {
	if t.err != nil {
		return "", t.err
	}
	if cancelled := ctx.Done(); cancelled == nil {
		<-t.batch.done
	} else {
		select {
		case <-t.batch.done:
		case <-cancelled:
			return "", ctx.Err()
		}
	}
	if t.batch.err != nil {
		return "", t.batch.err
	}
	return t.batch.replies[t.index], t.batch.refused[t.index]
}

// fullAt returns the size of a full batch: half of the callers, so that Redis
// answers one half while the other decodes.
func (b *Batcher) fullAt() int { return min(max((b.peak+1)/2, minBatch), b.maxKeys) }

// startSender puts one more sender to work, if there is enough for it to do. It needs b.mu.
func (b *Batcher) startSender() {
	busy := b.senders - b.idle
	if len(b.queue) == 0 || busy == maxSenders || (busy > b.late && len(b.queue[0].keys) < b.fullAt()) {
		return
	}
	if b.idle > 0 {
		b.idle--
		b.wake <- true
	} else {
		b.senders++
		go b.runSender()
	}
}

// runSender sends batches until it is told to end, or its batch has been
// abandoned. Close does not wait for it, because the client may ignore contexts.
func (b *Batcher) runSender() {
	ctx, abandon := context.WithCancel(context.Background())
	defer abandon()
	for {
		b.mu.Lock()
		if len(b.queue) == 1 && len(b.queue[0].keys) < min(b.fullAt(), b.peak/2) {
			// Callers that have just been answered are about to come back.
			b.mu.Unlock()
			runtime.Gosched()
			b.mu.Lock()
		}
		if len(b.queue) == 0 {
			b.idle++
			b.mu.Unlock()
			select {
			case goOn := <-b.wake:
				if goOn {
					continue
				}
			case <-b.conn.Tasks.Context().Done():
			}
			return
		}
		batch := b.queue[0]
		b.queue = slices.Delete(b.queue, 0, 1)
		b.inFlight, b.lastSize, b.idleTicks, batch.abandon = append(b.inFlight, batch), len(batch.keys), 0, abandon
		b.startSender()
		b.mu.Unlock()

		replies, refused, err := b.exchange(ctx, batch.keys)
		if !b.finish(batch, replies, refused, err) {
			return
		}
	}
}

// exchange sends a batch, and sets refusals apart from a failure of the whole.
func (b *Batcher) exchange(ctx context.Context, keys []string) ([]string, Refusals, error) {
	replies, err := b.send(ctx, keys)
	if refused, ok := errors.AsType[Refusals](err); ok {
		return replies, refused, nil
	}
	return replies, nil, err
}

// finish answers a batch's reads, and reports whether its sender goes on.
func (b *Batcher) finish(batch *readBatch, replies []string, refused Refusals, err error) bool {
	b.mu.Lock()
	switch {
	case !slices.Contains(b.inFlight, batch):
		b.mu.Unlock()
		return false
	case err != nil:
		b.fail(Failed(err))
		b.mu.Unlock()
		return false
	}
	b.remove(batch)
	b.peak = b.peak * 63 / 64
	b.mu.Unlock()
	batch.replies, batch.refused = replies, refused
	close(batch.done)
	return true
}

// remove takes a batch out of those in flight. It needs b.mu.
func (b *Batcher) remove(batch *readBatch) {
	b.inFlight = slices.DeleteFunc(b.inFlight, func(other *readBatch) bool { return other == batch })
	b.open -= len(batch.keys)
	if batch.ticks >= lateTicks {
		b.late--
	}
}
