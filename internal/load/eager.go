package load

import (
	"context"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// eagerQueue holds the ids that wait for an eager reload. One goroutine runs while it has any.
type eagerQueue struct {
	mu      sync.Mutex
	ids     []string
	queued  *memory.IDMap[struct{}]
	running bool
}

// LoadEagerly has this process load the ids that are not fresh, in their order and one batch at
// a time, until the dataset's budget is spent. The rest stay as they are. It does not wait.
func (l *Loader) LoadEagerly(ids []string) {
	q := &l.eager
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.running {
		q.running = l.Conn.Tasks.Go(l.drainEager)
	}
	for _, id := range ids {
		_, known := q.queued.Get(id)
		if !known && q.queued.Put(id, struct{}{}) {
			q.ids = append(q.ids, id)
		}
	}
}

func (l *Loader) drainEager() {
	ctx, name := l.Conn.Tasks.Context(), l.Dataset.Name
	room, err := l.Guard.EagerRoom(ctx, name)
	for {
		size := 0
		if room > 0 {
			size = l.history.Fitting(room)
		}
		requests := l.eager.take(size)
		if len(requests) == 0 {
			l.Reporter.Warn(ctx, "could not reload changed keys; they stay marked until they are read", err)
			return
		}
		took, failed := l.timeLoads(ctx, requests)
		if !failed {
			l.demand.reloaded(len(requests), took)
		}
		room, err = l.Guard.SpendEager(ctx, name, took)
	}
}

// take returns requests for the first n ids. If that gives none, it drops the rest, and the goroutine must end.
func (q *eagerQueue) take(n int) []flight.Request {
	q.mu.Lock()
	defer q.mu.Unlock()
	requests := make([]flight.Request, min(n, len(q.ids)))
	for i := range requests {
		requests[i] = flight.Request{ID: q.ids[i], Seen: store.AnyLoad, Eager: true}
		q.queued.Delete(q.ids[i])
	}
	q.ids = q.ids[len(requests):]
	if len(requests) == 0 {
		q.ids, q.running = nil, false
		q.queued.Drain()
	}
	return requests
}

// timeLoads carries out requests, and returns how long their queries took. Each envelope
// says that of its own. If a query has failed, the whole wait counts.
func (l *Loader) timeLoads(ctx context.Context, requests []flight.Request) (took time.Duration, failed bool) {
	began, asked := time.Now(), l.Conn.Clock.Now()
	var longest time.Duration
	for _, result := range l.online.Await(ctx, flight.Caller{Class: guard.Background}, requests) {
		h, err := envelope.ParseHeader(result.Raw)
		if err != nil {
			return time.Since(began), true
		}
		if h.Loaded >= asked || l.Conn.IsCluster() { // Each master has its own clock.
			longest = max(longest, h.Loaded.Sub(h.Begun))
		}
	}
	return min(longest, time.Since(began)), false
}
