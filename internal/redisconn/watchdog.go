package redisconn

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/background"
)

// The watchdog counts ticks, not time, so that a pause of this process is not blamed on Redis.
const (
	watchTick    = 50 * time.Millisecond
	lateTicks    = 2                                // later reads stop waiting for the batch
	timeoutTicks = int(CallTimeout / watchTick)     // the batch fails
	probeTicks   = timeoutTicks / 2                 // a probe finds out whether Redis is the cause
	retryTicks   = 5                                // between two probes of a batcher that is down
	idleTicks    = int(5 * time.Second / watchTick) // an unused batcher ends its goroutines
)

// watch is a batcher's watchdog. It runs while the batcher is in use or down.
func (b *Batcher) watch() {
	ticker := time.NewTicker(watchTick)
	defer ticker.Stop()
	for watched := true; watched; {
		select {
		case <-ticker.C:
			watched = b.tick()
		case <-b.conn.Tasks.Context().Done():
			b.mu.Lock()
			b.fail(background.ErrClosed)
			b.mu.Unlock()
			return
		}
	}
}

// tick reports whether the watchdog is still needed.
func (b *Batcher) tick() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, batch := range slices.Clone(b.inFlight) {
		switch batch.ticks++; {
		case batch.ticks == lateTicks:
			b.late++
		case batch.ticks > timeoutTicks && batch.alive:
			b.abandon(batch, ErrSlow)
		case batch.ticks > timeoutTicks:
			b.fail(Failed(context.DeadlineExceeded))
			return true
		case batch.ticks >= probeTicks && !batch.alive:
			b.lastKey = batch.keys[0]
			b.probe()
		}
	}
	b.startSender()

	b.idleTicks++
	if b.down != nil && b.idleTicks%retryTicks == 0 {
		b.probe()
	}
	if b.down == nil && b.idleTicks > idleTicks && b.idle == b.senders && len(b.wake) == 0 {
		for ; b.idle > 0; b.idle-- {
			b.wake <- false
		}
		b.senders, b.watched = 0, false
	}
	return b.watched
}

// abandon fails a batch that is in flight, and gives up on its sender. It needs b.mu.
func (b *Batcher) abandon(batch *readBatch, err error) {
	b.remove(batch)
	b.senders--
	batch.abandon()
	batch.err = err
	close(batch.done)
}

// fail takes the batcher down and fails all its reads. It needs b.mu.
func (b *Batcher) fail(err error) {
	for _, batch := range b.queue {
		batch.err = err
		close(batch.done)
	}
	for len(b.inFlight) > 0 {
		b.lastKey = b.inFlight[0].keys[0]
		b.abandon(b.inFlight[0], err)
	}
	b.queue, b.open, b.down = nil, 0, err
	if !errors.Is(err, background.ErrClosed) {
		b.conn.Log.Warn("Redis is not answering reads", "error", err)
		b.probe()
	}
}

// probe asks in the background whether Redis answers a small read. It needs b.mu.
func (b *Batcher) probe() {
	if b.probing {
		return
	}
	key := b.probeKey(b.lastKey)
	b.probing = b.conn.Tasks.Go(func() {
		err := Do(b.conn.Tasks.Context(), func(ctx context.Context) error {
			_, _, err := b.exchange(ctx, []string{key})
			return err
		})
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.probing = false; err != nil || errors.Is(b.down, background.ErrClosed) {
			return
		}
		for _, batch := range b.inFlight {
			batch.alive = batch.ticks >= probeTicks
		}
		if b.down != nil {
			b.down = nil
			b.conn.Log.Info("Redis is answering reads again")
		}
	})
}
