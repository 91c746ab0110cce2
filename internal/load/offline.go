package load

import (
	"context"

	"github.com/everwarm/everwarm/internal/queue"
)

// AwaitOffline is Await for when Redis has failed. It loads with no lease, stores
// nothing, and keeps to the guard's limit for a process that is on its own.
func (l *Loader) AwaitOffline(ctx context.Context, requests []Request) []Result {
	return l.offline.Await(ctx, queue.Urgent, requests)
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
	flights, now := l.take(b), l.conn.Clock.Now()
	b.generation = l.state.Generation().Current
	for _, f := range flights {
		f.look.at = now
	}
	l.queryAndPublish(ctx, b, flights)
}
