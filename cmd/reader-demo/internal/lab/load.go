package lab

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/background"
)

const (
	ticksPerSecond = 100
	// readTimeout is how long a visitor waits for a read.
	readTimeout = 2 * time.Second
	// maxInFlight bounds the unanswered reads of one load. Past it, neither side is given more.
	maxInFlight = 400
	// crowdTime is how long a scenario's load lasts. It is longer than the champions' TTL.
	crowdTime = 4 * time.Second
)

// generateLoad gives both sides the same reads at a steady rate until stop is closed,
// and waits for the last. It records them for the charts, and in own unless that is nil.
func (l *Lab) generateLoad(ctx context.Context, stop <-chan struct{}, perSecond int, next func() read, own *pair[readRecorder]) {
	var running sync.WaitGroup
	defer running.Wait()
	var inFlight atomic.Int32
	ticker := time.NewTicker(time.Second / ticksPerSecond)
	defer ticker.Stop()
	for ticks := 0; ; ticks++ {
		select {
		case <-stop:
			return
		case <-ticker.C: // A busy machine drops ticks, and so gets less load.
		}
		due := perSecond*(ticks+1)/ticksPerSecond - perSecond*ticks/ticksPerSecond
		for ; due > 0 && inFlight.Load() < maxInFlight; due-- {
			for side, do := range next() {
				inFlight.Add(1)
				running.Go(func() {
					defer inFlight.Add(-1)
					began := time.Now()
					ctx, cancel := context.WithTimeout(ctx, readTimeout)
					defer cancel()
					result := do(ctx)
					latency := time.Since(began)
					l.sinceSample[side].record(result, latency)
					if own != nil {
						own[side].record(result, latency)
					}
				})
			}
		}
	}
}

// runCrowd adds reads to the everyday traffic for crowdTime, and sums up those reads alone.
func (l *Lab) runCrowd(ctx context.Context, perSecond int, next func() read) (pair[readStats], error) {
	timed, cancel := context.WithTimeout(ctx, crowdTime)
	defer cancel()
	var recorders pair[readRecorder]
	l.generateLoad(ctx, timed.Done(), perSecond, next, &recorders)
	return pair[readStats]{recorders[everwarm].reset(), recorders[cacheAside].reset()}, ctx.Err()
}

// every calls step once a period until ctx ends, and logs its failures.
func (l *Lab) every(ctx context.Context, period time.Duration, step func(context.Context) error) {
	background.Repeat(ctx, period, func() {
		if err := step(ctx); err != nil && ctx.Err() == nil {
			l.Log.Warn("the demo's background work failed", "error", err)
		}
	})
}
