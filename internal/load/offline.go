package load

import (
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// loadOffline is the step of a process for which Redis has failed. It takes no lease, stores
// nothing, and keeps to the guard's limit for a process that is on its own. Redis may hold
// older values of its ids, so they are invalidated when Redis is back.
func (l *Loader) loadOffline(b *flight.Batch) {
	if b.Glance {
		b.Requeue(b.Take(cachekey.MaxBatch)) // There is nothing to look at.
		return
	}
	ctx := l.Conn.Tasks.Context()
	leave, err := l.Guard.EnterOffline(ctx, b.Class)
	if err != nil {
		return
	}
	defer leave()
	size, refusal := l.nextQuery()
	flights, generation, begun, began := b.Take(size), l.State.Generation().Current, l.Conn.Clock.Now(), time.Now()
	if len(flights) == 0 {
		return
	}
	ctx, endSpan := l.traceLoad(codec.WithGeneration(ctx, generation), len(flights), nil)
	defer endSpan()
	o := l.query(ctx, b, flights, refusal, func() {}, func(int) (envelope.Header, error) { return l.newHeader(generation, begun, time.Since(began)), nil })
	if o.split {
		b.Split()
		return
	}
	defer b.Requeue(flights)
	l.failEach(ctx, o.failed, o.errs)
	if err := l.Changer.InvalidateLater(flight.IDs(o.loaded), begun); err != nil {
		l.fail(ctx, o.loaded, err)
		return
	}
	l.Reporter.Count(dataset.KeyLoaded, len(o.loaded))
	for i, f := range o.loaded {
		answerAll(f, flight.Result{Raw: o.sealed[i], Status: flight.Stored})
	}
}
