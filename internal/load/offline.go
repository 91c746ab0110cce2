package load

import (
	"errors"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// loadOffline is the step of a process for which Redis has failed. It takes no lease, stores
// nothing, and keeps to the guard's limit for a process that is on its own. Redis may hold
// older values of its ids, so they are invalidated when Redis is back.
func (l *Loader) loadOffline(b *flight.Batch) {
	if b.Glance {
		b.Requeue(b.Take(cachekey.MaxBatch)) // There is nothing to look at.
		return
	}
	ctx := l.conn.Tasks.Context()
	leave, err := l.guard.EnterOffline(ctx, b.Class)
	if err != nil {
		return
	}
	defer leave()
	size, refusal := l.nextQuery()
	flights, generation, begun, began := b.Take(size), l.state.Generation().Current, l.conn.Clock.Now(), time.Now()
	if len(flights) == 0 {
		return
	}
	ctx, endSpan := l.traceLoad(ctx, len(flights), nil)
	defer endSpan()
	b.Load(flights)
	payloads, failed, err := l.query(ctx, b, refusal, func() {})
	if errors.Is(err, errSplit) {
		b.Split()
		return
	}
	defer b.Requeue(flights)
	if err == nil {
		err = l.changer.InvalidateLater(flight.IDs(flights), begun)
	}
	if err != nil {
		l.fail(ctx, flights, err)
		return
	}
	for i, f := range flights {
		raw, err := "", failed[f.ID]
		if err == nil {
			raw, err = l.sealPayload(l.newHeader(generation, begun, time.Since(began)), payloads[f.ID])
		}
		if err != nil {
			l.fail(ctx, flights[i:i+1], err)
			continue
		}
		l.reporter.Count(dataset.KeyLoaded, 1)
		answerAll(f, flight.Result{Raw: raw})
	}
}
