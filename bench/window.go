package main

import (
	"sync"
	"time"
)

// A window is the part of a run that counts. The run does not pause before it, since a
// pause would let a cache catch up.
type window struct{ from, to time.Time }

func (w window) holds(at time.Time) bool { return !at.Before(w.from) && at.Before(w.to) }

func (w window) seconds() float64 { return w.to.Sub(w.from).Seconds() }

// steadyRate runs work, which must last until its window ends. It returns how much a total grew in each second of that window.
func (t *trial) steadyRate(total func() float64, work func(window)) (perSecond float64) {
	// The warm-up lets a TTL cache's values expire several times, and uses up any allowance for bursts.
	const warmUp, shortest = 5 * time.Second, 6 * time.Second
	t.timed(func() {
		from := time.Now().Add(warmUp)
		w := window{from, from.Add(max(t.Duration, shortest))}
		var working sync.WaitGroup
		working.Go(func() { work(w) })
		time.Sleep(time.Until(w.from))
		before, start := total(), time.Now()
		time.Sleep(time.Until(w.to))
		grown := total() - before
		perSecond = grown / time.Since(start).Seconds()
		working.Wait()
	})
	return perSecond
}
