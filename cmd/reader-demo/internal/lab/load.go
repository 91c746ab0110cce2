package lab

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	loadTick = 10 * time.Millisecond
	// patience is how long a visitor waits for a read.
	patience = 2 * time.Second
	// maxInFlight bounds a side's unanswered reads. Those beyond it fail.
	maxInFlight = 4000
)

// drive gives both sides the same reads at a steady rate, however slowly they
// answer, until stop is closed. It calls record for each, and waits for the last.
func (l *Lab) drive(ctx context.Context, stop <-chan struct{}, perSecond int, next func() read, record func(side int, took, age time.Duration, err error)) {
	var running sync.WaitGroup
	defer running.Wait()
	ticker := time.NewTicker(loadTick)
	defer ticker.Stop()
	for {
		select {
		case <-stop:
			return
		case <-ticker.C: // A busy machine drops ticks, and so gets less load.
		}
		for range perSecond / int(time.Second/loadTick) {
			for i, do := range next() {
				running.Go(func() {
					began := time.Now()
					age, err := l.sides[i].attempt(ctx, do)
					took := time.Since(began)
					l.sides[i].live.add(took, age, err)
					record(i, took, age, err)
				})
			}
		}
	}
}

func (s *side) attempt(ctx context.Context, do func(context.Context) (time.Duration, error)) (time.Duration, error) {
	defer s.inFlight.Add(-1)
	if s.inFlight.Add(1) > maxInFlight {
		return 0, errors.New("too many reads are waiting")
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return do(ctx)
}

// outcome is how a side fared under a crowd. Its usage includes the everyday traffic's.
type outcome struct {
	reads
	usage
}

// crowd adds reads to the everyday traffic for a while, and measures them.
func (l *Lab) crowd(ctx context.Context, length time.Duration, perSecond int, next func() read) (result pair[outcome], err error) {
	before, err := l.usage(ctx)
	if err != nil {
		return result, err
	}
	timed, cancel := context.WithTimeout(ctx, length)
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
