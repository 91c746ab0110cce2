package main

import (
	"context"
	"fmt"
	"reflect"
	"sync/atomic"
	"time"
)

// readAll reads each id once, and compares every field.
func readAll[V any](t *trial, values shape[V], ids int, get getter[V]) {
	t.each(ids, func(ctx context.Context, id int64) {
		var value V
		if err := get(ctx, id, &value); err != nil || !reflect.DeepEqual(value, values.make(id)) {
			misread(id, err)
		}
	})
}

func randomReads[V any](values shape[V], ids int, get getter[V]) workload {
	return func(c *caller) func() {
		slot := new(struct {
			value V
			_     [128]byte // as in caller
		})
		return func() {
			id := c.pick(ids)
			if err := get(c.ctx, id, &slot.value); err != nil || !values.is(id, &slot.value) {
				misread(id, err)
			}
		}
	}
}

// warmReads is randomReads of a cache that has seen every id.
func warmReads[V any](t *trial, values shape[V], ids int, get getter[V]) workload {
	readAll(t, values, ids, get)
	return randomReads(values, ids, get)
}

// measureHits is measure for a full cache. It fails if over 1% of the values are loaded again.
func (t *trial) measureHits(callers int, loaded *atomic.Int64, load workload) cost {
	time.Sleep(50 * time.Millisecond) // sturdyc writes to Redis in the background
	before := loaded.Load()
	c := t.measure(callers, load)
	if again := loaded.Load() - before; again > before/100 {
		check(fmt.Errorf("%d reads that should have been hits were loads", again))
	}
	return c
}
