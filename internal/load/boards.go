package load

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// buildHere is the step of a process that has a ranking's loader. A board is built in Redis,
// so an outdated process cannot keep one to itself, and asks a refresher instead.
func (l *Loader) buildHere(b *flight.Batch) {
	if l.Outdated() {
		l.askRefresher(b)
	} else {
		l.loadHere(b)
	}
}

// isRationed reports whether a flight's load comes out of a ranking's budget for rebuilds. It does if
// the board can still be served, and nobody has ordered the load with a refresh or a schedule.
func (l *Loader) isRationed(s *sighting, g envelope.Generation) bool {
	h, missing := envelope.ParseHeader(s.Raw)
	if l.Dataset.Boards == nil || missing != nil || h.Absent {
		return false
	}
	state, _ := h.State(g, s.Now)
	return state.Servable() && !slices.ContainsFunc(s.Waiters, isOrder)
}

func isOrder(w *flight.Waiter) bool {
	return !w.IsRead() && (w.Force || w.After != 0 || w.Class() != guard.Background)
}

// rebuildDelay returns how long a flight must wait for its ranking's budget.
func (l *Loader) rebuildDelay(s *sighting, snapshot fleet.Snapshot) time.Duration {
	if snapshot.RebuildsFrom <= s.Now || !l.isRationed(s, snapshot.Generation) {
		return 0
	}
	return snapshot.RebuildsFrom.Sub(s.Now)
}

// build is queryLeased for boards. If they are rationed, it charges the budget for the time of their query. So that boards
// are fresh soon after an outage, it charges for no stall of Redis, and nothing if Postgres was down or the build was lost.
//
// It defers the boards that Redis has lost meanwhile, as often as a flight may lose its lease.
func (h *localLoad) build(ctx context.Context, won []sighting, refusal error) outcome {
	ctx, queryTime := board.TimeQueries(ctx)
	o := h.queryLeased(ctx, won, refusal)
	rationed := slices.ContainsFunc(won, func(s sighting) bool { return h.isRationed(&s, h.snapshot.Generation) })
	if err := errors.Join(o.errs...); rationed && !guard.SourceDown(err) && !errors.Is(err, board.ErrLost) {
		h.Reporter.Warn(ctx, "could not record the time of a rebuild", h.State.SpendOnRebuild(ctx, queryTime()))
	}
	for i, f := range o.failed {
		if errors.Is(o.errs[i], board.ErrLost) && f.Notes.LostLeases+1 < maxLostLeases {
			f.Notes.LostLeases++
			o.errs[i] = codec.ErrBatchFull
		}
	}
	return o
}
