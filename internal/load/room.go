package load

import (
	"context"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/memory"
)

const (
	// ownBytes is what a batch's values may take without room at the gate for loads. The guard bounds
	// the number of such batches, and small values then never wait behind large ones.
	ownBytes = 1 << 20
	// spareCopies is how many more times the one value is held that is being encoded or sealed.
	spareCopies = 2
)

// room is what one batch holds at the gate for loads.
type room struct {
	gate *memory.Gate

	mu   sync.Mutex
	held int
	left bool // The batch has ended. A loader that ignores its context may still be running.
}

type roomKey struct{}

// leaveRoom gives back the room of the batch whose loader has this context, if there is
// one. That loader is about to wait for a load, which may be waiting for the same room.
func leaveRoom(ctx context.Context) {
	if r, ok := ctx.Value(roomKey{}).(*room); ok {
		r.hold(0)
	}
}

// makeRoom waits until the process has room for the values that the flights are expected to have, and keeps
// their leases meanwhile. The context that it returns has an SQL loader keep to that room.
//
// A Nested batch does not wait, since a loader waits for it, and holds a place in the guard.
func (h *localLoad) makeRoom(ctx context.Context, flights []*flight.Flight) (_ context.Context, leave func()) {
	r, expected, each := &room{gate: h.gate}, h.history.Bytes(len(flights)), h.history.Bytes(1)
	ctx = context.WithValue(ctx, roomKey{}, r)
	limits := codec.BatchLimits{Full: expected*3/2 + ownBytes}
	if h.batch.Class == guard.Nested {
		return codec.WithBatchLimits(ctx, limits), r.leave
	}
	limits.Outsize = 2*each + 2*ownBytes
	limits.MakeRoom = func(ctx context.Context) error { return r.enter(ctx, expected+(1+spareCopies)*codec.MaxValue) }
	if expected > ownBytes {
		entered := make(chan struct{})
		go func() {
			defer close(entered)
			_ = r.enter(ctx, expected+spareCopies*each) // It fails only if the process is closing, which the query will find too.
		}()
		h.renewUntil(entered, flights)
	}
	return codec.WithBatchLimits(ctx, limits), r.leave
}

// renewUntil keeps the flights' leases until a wait ends.
func (h *localLoad) renewUntil(ended <-chan struct{}, flights []*flight.Flight) {
	for {
		select {
		case <-ended:
			return
		case <-time.After(fleet.Heartbeat):
			h.renew(flights)
		}
	}
}

// enter gives up what the batch holds before it waits for more, or two batches could wait for each other.
func (r *room) enter(ctx context.Context, bytes int) error {
	r.hold(0)
	if err := r.gate.Enter(ctx, bytes); err != nil {
		return err
	}
	r.hold(bytes)
	return nil
}

// hold gives back what the batch has held, and records what it has taken since.
func (r *room) hold(bytes int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.left {
		r.held, bytes = r.held+bytes, 0
	}
	if r.held > 0 {
		r.gate.Leave(r.held)
	}
	r.held = bytes
}

func (r *room) leave() {
	r.mu.Lock()
	r.left = true
	r.mu.Unlock()
	r.hold(0)
}
