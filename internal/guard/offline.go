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

// EnterOffline waits until no other offline query of this process runs, in any dataset, and
// until the rate allows another. A Nested query runs in the turn of the loader that waits for it.
func (g *Guard) EnterOffline(ctx context.Context, class Class) (leave func(), err error) {
	leave = func() {}
	if class != Nested {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case g.offline.turn <- struct{}{}:
			leave = func() { <-g.offline.turn }
		}
	}
	next := <-g.offline.next
	background.Sleep(ctx, time.Until(next))
	g.offline.next <- time.Now().Add(offlineGap)
	return leave, nil
}
