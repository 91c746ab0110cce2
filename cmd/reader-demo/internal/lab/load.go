package lab

import (
	"context"
	"sync"
	"time"
)

const (
	ticksPerSecond = 100
	// patience is how long a visitor waits for a read.
	patience = 2 * time.Second
	// maxInFlight bounds the unanswered reads. Past it, neither side is given more.
	maxInFlight = 400
)

// drive gives both sides the same reads at a steady rate until stop is closed.
// It calls record for each, and waits for the last.
func (l *Lab) drive(ctx context.Context, stop <-chan struct{}, perSecond int, next func() read, record func(side int, took, age time.Duration, err error)) {
	var running sync.WaitGroup
	defer running.Wait()
	ticker := time.NewTicker(time.Second / ticksPerSecond)
	defer ticker.Stop()
	for owed := 0; ; {
		select {
		case <-stop:
			return
		case <-ticker.C: // A busy machine drops ticks, and so gets less load.
		}
		for owed += perSecond; owed >= ticksPerSecond; owed -= ticksPerSecond {
			if l.inFlight.Load() >= maxInFlight {
				continue
			}
			for i, do := range next() {
				l.inFlight.Add(1)
				running.Go(func() {
					began := time.Now()
					age, err := l.attempt(ctx, do)
					took := time.Since(began)
					l.sides[i].live.add(took, age, err)
					record(i, took, age, err)
				})
			}
		}
	}
}

func (l *Lab) attempt(ctx context.Context, do func(context.Context) (time.Duration, error)) (time.Duration, error) {
	defer l.inFlight.Add(-1)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return do(ctx)
}

// outcome is how a side fared under a crowd. Its usage includes the everyday traffic's.
type outcome struct {
	reads
	usage
}

// crowd adds reads to the everyday traffic for crowdTime, and measures them.
func (l *Lab) crowd(ctx context.Context, perSecond int, next func() read) (result pair[outcome], err error) {
	before, err := l.usage(ctx)
	if err != nil {
		return result, err
	}
	timed, cancel := context.WithTimeout(ctx, crowdTime)
	defer cancel()
	var tallies pair[tally]
	l.drive(ctx, timed.Done(), perSecond, next, func(side int, took, age time.Duration, err error) { tallies[side].add(took, age, err) })
	after, err := l.usage(ctx)
	for i := range result {
		result[i] = outcome{tallies[i].take(), after[i].since(before[i])}
	}
	return result, err
}

// every calls step once a period until ctx ends, and logs its failures.
func (l *Lab) every(ctx context.Context, period time.Duration, step func(context.Context) error) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if err := step(ctx); err != nil && ctx.Err() == nil {
			l.Log.Warn("the demo's background work failed", "error", err)
		}
	}
}
