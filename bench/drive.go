package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// The figures that reportCost and latency report.
const (
	opsPerSecond = "ops/s"
	nsPerOp      = "ns/op"
	allocsPerOp  = "allocs/op"
	p50          = "p50 ms"
	p99          = "p99 ms"
)

// A caller is one goroutine of the load.
type caller struct {
	ctx    context.Context // can be cancelled, as a request's can
	number int             // from 0, among the callers that run together
	state  uint64
	_      [128]byte // keeps callers off each other's cache lines
}

// pick returns a random number below n, in about a nanosecond.
func (c *caller) pick(n int) int64 {
	c.state = c.state*6364136223846793005 + 1442695040888963407
	return int64(c.state >> 32 * uint64(n) >> 32)
}

// A workload returns one caller's operation, which ends the process if it reads a wrong value.
type workload func(c *caller) func()

// together runs work in several callers at once, and waits for them.
func (t *trial) together(callers int, work func(c *caller)) {
	var wg sync.WaitGroup
	for number := range callers {
		wg.Go(func() {
			ctx, cancel := context.WithCancel(t.ctx)
			defer cancel()
			work(&caller{ctx: ctx, number: number, state: rand.Uint64()})
		})
	}
	wg.Wait()
}

// each visits the ids below n once, from 64 callers.
func (t *trial) each(n int, visit func(ctx context.Context, id int64)) {
	var next atomic.Int64
	t.together(64, func(c *caller) {
		for id := next.Add(1) - 1; id < int64(n); id = next.Add(1) - 1 {
			visit(c.ctx, id)
		}
	})
}

// drive repeats a workload for a while, and returns how many operations it did.
func (t *trial) drive(callers int, d time.Duration, load workload) float64 {
	var over atomic.Bool
	var total atomic.Int64
	time.AfterFunc(d, func() { over.Store(true) })
	t.together(callers, func(c *caller) {
		op, n := load(c), int64(0)
		for ; n == 0 || !over.Load(); n++ {
			op()
		}
		total.Add(n)
	})
	return float64(total.Load())
}

// pace repeats a workload for a while, at no more than a given rate over all callers.
func (t *trial) pace(callers int, perSecond float64, d time.Duration, load workload) {
	start := time.Now()
	t.together(callers, func(c *caller) {
		op := load(c)
		for done := float64(c.number) / float64(callers); time.Since(start) < d; time.Sleep(2 * time.Millisecond) {
			for ; done < time.Since(start).Seconds()*perSecond/float64(callers) && time.Since(start) < d; done++ {
				op()
			}
		}
	})
}

// A cost is what one operation takes: the clock's time over all callers, and the whole process's allocations.
type cost struct{ ns, allocs float64 }

// measure warms a workload up, and runs it for -duration.
func (t *trial) measure(callers int, load workload) cost {
	t.drive(callers, t.Duration/5, load)
	var ops float64
	var before, after runtime.MemStats
	elapsed := t.timed(func() {
		runtime.ReadMemStats(&before)
		ops = t.drive(callers, t.Duration, load)
		runtime.ReadMemStats(&after)
	})
	return cost{float64(elapsed) / ops, math.Round(float64(after.Mallocs-before.Mallocs)/ops*10) / 10}
}

func (t *trial) reportCost(c cost) {
	t.report(opsPerSecond, 1e9/c.ns)
	t.report(nsPerOp, c.ns)
	t.report(allocsPerOp, c.allocs)
}

// latency starts an event for each id below n, at a steady rate however long
// they take. It reports the delays that they return.
func (t *trial) latency(n int, gap time.Duration, event func(id int64) time.Duration) {
	delays := make([]time.Duration, n)
	t.timed(func() {
		var wg sync.WaitGroup
		start := time.Now()
		for id := range delays {
			time.Sleep(time.Until(start.Add(time.Duration(id) * gap)))
			wg.Go(func() { delays[id] = event(int64(id)) })
		}
		wg.Wait()
	})
	t.reportDelays(delays)
}

func (t *trial) reportDelays(delays []time.Duration) {
	n := len(delays)
	slices.Sort(delays)
	t.report(p50, milliseconds(delays[(n-1)/2]))
	t.report(p99, milliseconds(delays[(n-1)*99/100]))
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// await returns how long something took to become true, at most 2% or a millisecond too high.
func await(what string, limit time.Duration, done func() bool) time.Duration {
	start := time.Now()
	for !done() {
		if time.Since(start) > limit {
			check(fmt.Errorf("waited over %v for %s", limit, what))
		}
		time.Sleep(max(time.Since(start)/50, time.Millisecond))
	}
	return time.Since(start)
}
