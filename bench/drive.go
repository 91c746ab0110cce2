package main

import (
	"context"
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// The figures that rate reports.
const (
	opsPerSecond = "ops/s"
	nsPerOp      = "ns/op"
	allocsPerOp  = "allocs/op"
)

// A caller is one goroutine of the load.
type caller struct {
	ctx   context.Context // can be cancelled, as a request's can
	state uint64
	_     [128]byte // keeps callers off each other's cache lines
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
	for range callers {
		wg.Go(func() {
			ctx, cancel := context.WithCancel(t.ctx)
			defer cancel()
			work(&caller{ctx: ctx, state: rand.Uint64()})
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

// rate warms a workload up and measures it. Its time per operation is the
// clock's, over all callers, and its allocations are the whole process's.
func (t *trial) rate(callers int, load workload) {
	t.drive(callers, t.Duration/5, load)
	var ops float64
	var before, after runtime.MemStats
	elapsed := t.timed(func() {
		runtime.ReadMemStats(&before)
		ops = t.drive(callers, t.Duration, load)
		runtime.ReadMemStats(&after)
	})
	t.report(opsPerSecond, ops/elapsed.Seconds())
	t.report(nsPerOp, float64(elapsed)/ops)
	t.report(allocsPerOp, math.Round(float64(after.Mallocs-before.Mallocs)/ops*10)/10)
}
