package store

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/redisconn"
)

const (
	watchTick = 250 * time.Millisecond
	// maxSenders is the most batches that a lane has in flight. Only a full one is sent beside another.
	maxSenders = 4
	minBatch   = 16
	maxBatch   = 128
)

// A lane turns concurrent reads into batches, with no timer: it sends what
// queued while the last batch was in flight. A read never joins a batch that
// was sent before it began.
//
// After a failure or a stall the lane is down. It then fails reads at once,
// until a probe gets through.
type lane struct {
	s    *Store
	send func(ctx context.Context, keys []string) ([]string, error)
	wake chan struct{}

	mu       sync.Mutex
	queue    []*batch
	flying   []*batch
	senders  int
	open     int // keys that are queued or in flight
	crowd    int // the most that were lately
	idle     int
	lastSize int
	down     error
	probe    string // a key of the batch that failed
	probing  bool
}

type batch struct {
	keys    []string
	replies []string
	refused refusals
	err     error
	done    chan struct{}
	ticks   int // how long it has been in flight
}

// refusals is the error of a batch that Redis answered but for some keys, by index.
type refusals map[int]error

func (refusals) Error() string { return "Redis refused some keys" }

// exchange sends a batch, and sets the refusals apart from a failure of the whole.
func (l *lane) exchange(ctx context.Context, keys []string) ([]string, refusals, error) {
	replies, err := l.send(ctx, keys)
	if refused, ok := errors.AsType[refusals](err); ok {
		return replies, refused, nil
	}
	return replies, nil, err
}

// ticket is a place in a batch.
type ticket struct {
	lane  *lane
	batch *batch
	index int
	err   error
}

func (s *Store) newLane(send func(context.Context, []string) ([]string, error)) *lane {
	l := &lane{s: s, send: send, wake: make(chan struct{}, maxSenders)}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lanes = append(s.lanes, l)
	return l
}

// add queues a read. If more is true, the caller must call flush when it has added all.
func (l *lane) add(key string, more bool) ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down != nil {
		return ticket{err: l.down}
	}
	limit := maxBatch
	if !more {
		limit = l.fullAt()
	}
	if n := len(l.queue); n == 0 || len(l.queue[n-1].keys) >= limit {
		l.queue = append(l.queue, &batch{keys: make([]string, 0, l.lastSize), done: make(chan struct{})})
	}
	b := l.queue[len(l.queue)-1]
	if n := len(b.keys); n == 0 || b.keys[n-1] != key {
		b.keys = append(b.keys, key)
		l.open++
		l.crowd = max(l.crowd, l.open)
	}
	if !more {
		l.rouse()
	}
	return ticket{lane: l, batch: b, index: len(b.keys) - 1}
}

// fullAt returns the size of a full batch: half of the callers, so that Redis
// answers one half while the other decodes.
func (l *lane) fullAt() int { return min(max((l.crowd+1)/2, minBatch), maxBatch) }

func (l *lane) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rouse()
}

// rouse puts one more sender to work, if there is enough for it to do.
func (l *lane) rouse() {
	busy := l.senders - l.idle
	if len(l.queue) == 0 || busy == maxSenders || (busy > 0 && len(l.queue[0].keys) < l.fullAt()) {
		return
	}
	if l.idle > 0 {
		l.idle--
		l.wake <- struct{}{}
	} else {
		l.senders++
		go l.run()
	}
}

func (t ticket) wait(ctx context.Context) (string, error) {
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

// run is a sender. It ends on Close, or when the lane has given up on its batch.
func (l *lane) run() {
	for {
		l.mu.Lock()
		if len(l.queue) == 1 && len(l.queue[0].keys) < min(l.fullAt(), l.crowd/2) {
			// Callers that have just been answered are about to come back.
			l.mu.Unlock()
			runtime.Gosched()
			l.mu.Lock()
		}
		if len(l.queue) == 0 {
			l.idle++
			l.mu.Unlock()
			select {
			case <-l.wake:
				continue
			case <-l.s.ctx.Done():
				return
			}
		}
		b := l.queue[0]
		l.queue = slices.Delete(l.queue, 0, 1)
		l.flying, l.lastSize = append(l.flying, b), len(b.keys)
		l.rouse()
		l.mu.Unlock()

		replies, refused, err := l.exchange(context.Background(), b.keys)

		l.mu.Lock()
		i := slices.Index(l.flying, b)
		if i >= 0 && err == nil {
			l.flying = slices.Delete(l.flying, i, i+1)
			l.open, l.crowd = l.open-len(b.keys), l.crowd*63/64
		}
		l.mu.Unlock()
		if i < 0 {
			return
		}
		if err != nil {
			l.fail(redisconn.Failed(err))
			return
		}
		b.replies, b.refused = replies, refused
		close(b.done)
	}
}

// fail takes the lane down, fails all its reads and gives up on their senders.
func (l *lane) fail(err error) {
	l.mu.Lock()
	if !errors.Is(l.down, ErrClosed) {
		l.down = err
	}
	for _, b := range slices.Concat(l.queue, l.flying) {
		l.probe, b.err = b.keys[0], err
		close(b.done)
	}
	l.senders -= len(l.flying)
	l.queue, l.flying, l.open = nil, nil, 0
	l.mu.Unlock()
	if !errors.Is(err, ErrClosed) {
		l.s.log.Warn("Redis is not answering reads", "error", err)
		l.watch()
	}
}

// watch fails a lane that has stalled, and probes one that is down. It counts
// ticks, not time, so that a pause of this process is not blamed on Redis.
func (l *lane) watch() {
	l.mu.Lock()
	stalled := false
	for _, b := range l.flying {
		b.ticks++
		stalled = stalled || b.ticks > int(callTimeout/watchTick)
	}
	probe, key := l.down != nil && !l.probing, l.probe
	l.probing = l.probing || probe
	l.mu.Unlock()

	if stalled {
		l.fail(redisconn.Failed(context.DeadlineExceeded))
	}
	if probe {
		l.s.Go(func() {
			err := redisconn.Do(l.s.ctx, func(ctx context.Context) error {
				_, _, err := l.exchange(ctx, []string{key})
				return err
			})
			l.mu.Lock()
			defer l.mu.Unlock()
			l.probing = false
			if err == nil && !errors.Is(l.down, ErrClosed) {
				l.down = nil
				l.s.log.Info("Redis is answering reads again")
			}
		})
	}
}

func (s *Store) watchLanes() {
	s.mu.Lock()
	all := s.lanes
	s.mu.Unlock()
	for _, l := range all {
		l.watch()
	}
}
