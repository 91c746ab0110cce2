package feed

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/report"
)

// clearPeriod is the least time between the starts of two passes.
const clearPeriod = 250 * time.Millisecond

// clearer takes the rows that a lane's datasets have applied out of the outbox. It
// works in passes, each up to where the lane was at its start, and one page at a time.
type clearer struct {
	at      position // the rows before it are cleared
	unclean bool     // there may be rows to clear after the end of the last pass
	started time.Time

	// These describe the current pass. Between passes, stints is empty.
	stints []*stint
	end    position
	polled time.Time // the start of the poll that reached end
}

// step clears a page of the outbox, if that is due.
func (cl *clearer) step(ctx context.Context, f *Feed, l *lane, limit int) error {
	cl.stints = slices.DeleteFunc(cl.stints, (*stint).isOver)
	if len(cl.stints) == 0 {
		cl.startPass(l)
	}
	var stamps []string
	for _, s := range cl.stints {
		if !s.hasApplied(cl.polled) {
			return nil
		}
		stamps = append(stamps, s.stamp)
	}
	if len(stamps) == 0 {
		return nil
	}
	next, more, err := f.clear(ctx, stamps, cl.at, cl.end, limit)
	if reasonFor(err) == report.Locked {
		return nil // Another consumer is clearing the same rows. The next step tries again.
	} else if err != nil {
		return err
	}
	cl.at = next
	if !more {
		cl.stints = nil
	}
	return nil
}

func (cl *clearer) startPass(l *lane) {
	if cl.unclean && time.Since(cl.started) > clearPeriod {
		cl.stints, cl.end, cl.polled = slices.Clone(l.stints), l.at, l.polled
		// After a full page, the lane may be inside a transaction, whose rows this pass leaves for the next.
		cl.unclean, cl.started = l.isBehind(), time.Now()
	}
}

// clear takes some datasets, and the retired ones, off a page of the rows between two positions. It names
// the datasets by their stamps, so a consumer whose claim or plan has been replaced takes nothing from its successor.
func (f *Feed) clear(ctx context.Context, stamps []string, at, end position, limit int) (next position, more bool, err error) {
	cleared := page{horizon: end.from, running: end.pendingXIDs()}
	var rows int
	err = f.transact(ctx, ownSettings, func(b *pgx.Batch) {
		args := at.pageArgs(limit, cleared.horizon, cleared.running, append(stamps, retiredStamp))
		b.Queue(f.clearSQL, args...).QueryRow(func(row pgx.Row) error { return row.Scan(&rows, &cleared.last) })
	})
	if err != nil {
		return at, true, pgsql.Classify(ctx, err)
	}
	cleared.full = rows >= limit
	return at.after(cleared), cleared.full, nil
}
