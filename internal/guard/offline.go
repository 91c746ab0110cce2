package guard

import (
	"context"
	"time"

	"github.com/everwarm/everwarm/internal/background"
)

// offlineGap is the least time between the starts of two queries that Redis has not admitted.
const offlineGap = 200 * time.Millisecond

// offlineLimit stands in for the fleet's limits while a process cannot reach Redis.
type offlineLimit struct {
	turn chan struct{}  // full while a batch runs
	next chan time.Time // holds when the next query may start
}

func newOfflineLimit() offlineLimit {
	l := offlineLimit{make(chan struct{}, 1), make(chan time.Time, 1)}
	l.next <- time.Time{}
	return l
}

// EnterOffline waits until no other offline batch of this process runs, in any
// dataset. A Nested batch runs in the turn of the loader that waits for it.
func (g *Guard) EnterOffline(ctx context.Context, class Class) (leave func(), err error) {
	if class == Nested {
		return func() {}, nil
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case g.offline.turn <- struct{}{}:
		return func() { <-g.offline.turn }, nil
	}
}

// AwaitOfflineRate waits until the process may start another offline query.
func (g *Guard) AwaitOfflineRate(ctx context.Context) error {
	next := <-g.offline.next
	background.Sleep(ctx, time.Until(next))
	g.offline.next <- time.Now().Add(offlineGap)
	return ctx.Err()
}
