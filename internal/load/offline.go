package load

import (
	"context"
	"time"
)

// AwaitOffline is like AwaitUntil, for when Redis has failed. It loads with no lease,
// stores nothing, and keeps to the guard's limit for a process that is on its own.
func (l *Loader) AwaitOffline(ctx context.Context, deadline time.Time, requests []Request) []Result {
	return l.offline.AwaitUntil(ctx, deadline, requests)
}

func (l *Loader) loadOffline(ctx context.Context, b *batch) {
	leave, err := l.guard.EnterOffline(ctx, b.queue.class)
	if err != nil {
		return
	}
	defer leave()
	if l.guard.AwaitOfflineRate(ctx) != nil {
		return
	}
	flights, now := l.fillBatch(b), l.conn.Clock.Now()
	b.generation, b.leasedAt = l.state.Generation().Current, time.Now()
	for _, f := range flights {
		f.observed.at = now
	}
	ctx, endSpan := l.startSpan(ctx, flights)
	defer endSpan()
	l.queryAndPublish(ctx, b, flights)
}
