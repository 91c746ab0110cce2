// Package guard protects the database: it admits queries within the fleet's
// limits, and stops sending them while the database is in trouble.
package guard

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/breaker"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// ErrBusy means that a query was not admitted in time.
var ErrBusy = errors.New("the guard's limits left no room for the query in time")

// AloneGap is the least time between the starts of two queries that Redis has not admitted.
const AloneGap = 200 * time.Millisecond

// Guard is one process's side of the limits.
type Guard struct {
	store  *store.Store
	limits dataset.Guard
	alone  chan time.Time // holds when the next lone query may start, while none runs
}

// New returns a guard with checked limits.
func New(s *store.Store, limits dataset.Guard) *Guard {
	g := &Guard{store: s, limits: limits, alone: make(chan time.Time, 1)}
	g.alone <- time.Time{}
	return g
}

// Gate admits one dataset's queries. It is safe for concurrent use.
type Gate struct {
	breaker.Breaker
	// Width is the dataset's most queries at once.
	Width int

	guard   *Guard
	dataset string
}

// Gate returns a dataset's gate.
func (g *Guard) Gate(ds *dataset.Dataset) *Gate {
	fleet := g.limits.MaxConcurrent
	return &Gate{guard: g, dataset: ds.Name, Width: min(cmp.Or(ds.MaxConcurrent, max(1, fleet/2)), fleet)}
}

// Enter waits for a place within the fleet's limits, and holds it until leave
// is called. It asks urgent at each try, since a reader may begin to wait.
func (g *Gate) Enter(ctx context.Context, urgent func() bool) (leave func(), err error) {
	if err := g.Allow(); err != nil {
		return nil, err
	}
	s := g.guard.store
	place := store.Place{Token: store.NewToken(), Dataset: g.dataset, Fleet: g.guard.limits, MaxOwn: g.Width}
	for began := time.Now(); ; {
		place.Urgent = urgent()
		admitted, err := s.Admit(s.Context(), place)
		if err != nil {
			return nil, err
		}
		if admitted {
			break
		}
		pause := min(time.Millisecond+time.Since(began)/4, 50*time.Millisecond)
		if !background.Sleep(ctx, pause+rand.N(pause)) {
			return nil, ErrBusy
		}
	}
	stop := background.KeepAlive(s.Context(), store.Heartbeat, func() { _, _ = s.Admit(s.Context(), place) })
	return func() {
		stop()
		_ = s.Vacate(context.WithoutCancel(ctx), place) // or it expires
	}, nil
}

// EnterAlone is Enter for a process that cannot reach Redis. It admits one
// query at a time for all datasets together, AloneGap apart.
func (g *Gate) EnterAlone(ctx context.Context) (leave func(), err error) {
	if err := g.Allow(); err != nil {
		return nil, err
	}
	select {
	case <-ctx.Done():
		return nil, ErrBusy
	case next := <-g.guard.alone:
		if !background.Sleep(ctx, time.Until(next)) {
			g.guard.alone <- next
			return nil, ErrBusy
		}
		next = time.Now().Add(AloneGap)
		return func() { g.guard.alone <- next }, nil
	}
}
