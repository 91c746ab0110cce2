package command

import (
	"cmp"
	"context"
	"errors"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/store"
)

// boardComparison compares a ranking's boards with its query. A member is different only if all of this happens:
//
//  1. The scan of its board finds that it differs from its row.
//  2. Its row is loaded, and then it is read on the board. Neither has changed during the scan, which may be long.
//  3. settleTime passes, and step 2 finds the same again.
//
// It scans one board at a time, which bounds its memory.
type boardComparison struct {
	*comparison
	waiting    []suspectBoard // for step 3
	mismatches int            // of those boards
}

type suspectBoard struct {
	id string
	*board.Comparison
}

func (c *boardComparison) run(ctx context.Context, ids batches, total int) (*verification, error) {
	c.atOnce = 1
	done, err := c.each(ctx, ids, total, func(ctx context.Context, ids []string) error {
		for _, id := range ids {
			if err := c.countError(ctx, id, c.scan(ctx, id)); err != nil {
				return err
			}
			if c.mismatches < board.MaxMismatches {
				continue
			}
			if err := c.confirmWaiting(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		err = c.confirmWaiting(ctx)
	}
	if err != nil {
		return nil, stoppedAfter(done, err)
	}
	return c.report(), nil
}

// scan takes a board through the first two steps.
func (c *boardComparison) scan(ctx context.Context, id string) error {
	if _, err := c.servedKey(ctx, id); err != nil {
		return err
	}
	ds := c.data.Def
	limited, cancel := context.WithTimeout(ctx, ds.Timeout)
	defer cancel()
	query, err := ds.Boards.Prepare(limited)
	if err != nil {
		return err
	}
	compared := c.data.Boards.Compare(id, query)
	if err := c.guarded(ctx, func() error { return compared.Scan(ctx, ds.Timeout) }); err != nil {
		return err
	}
	if len(compared.Mismatches) == 0 {
		c.result.Same++
		return nil
	}
	if err := c.recheck(ctx, compared); err != nil {
		return err
	}
	c.waiting = append(c.waiting, suspectBoard{id, compared})
	c.mismatches += len(compared.Mismatches)
	return nil
}

// confirmWaiting takes the boards that wait through the last step.
func (c *boardComparison) confirmWaiting(ctx context.Context) error {
	if c.mismatches > 0 {
		background.Sleep(ctx, settleTime)
	}
	for _, suspect := range c.waiting {
		if err := c.countError(ctx, suspect.id, c.confirmMembers(ctx, suspect)); err != nil {
			return err
		}
	}
	c.waiting = nil
	c.mismatches = 0
	return nil
}

func (c *boardComparison) confirmMembers(ctx context.Context, suspect suspectBoard) error {
	if err := c.recheck(ctx, suspect.Comparison); err != nil {
		return err
	}
	if len(suspect.Mismatches) == 0 {
		c.result.Changing++
		return nil
	}
	differences := make([]difference, len(suspect.Mismatches))
	for i, m := range suspect.Mismatches {
		differences[i] = difference{Member: &m.Member, Reason: reasonFor(m.InDatabase(), m.OnBoard())}
	}
	return c.countBoard(ctx, suspect.id, differences...)
}

// countBoard counts a board that differs, as fresh or stale by what its key is now.
func (c *boardComparison) countBoard(ctx context.Context, id string, differences ...difference) error {
	key, err := c.servedKey(ctx, id)
	if err == nil {
		c.countDifferent(id, key, differences...)
	}
	return err
}

// countError counts a board whose comparison has ended with an error. It returns only an error that ends them all.
func (c *boardComparison) countError(ctx context.Context, id string, err error) error {
	if errors.Is(err, board.ErrOtherColumns) {
		err = c.countBoard(ctx, id, difference{Reason: reasonFor(true, true)})
	}
	switch {
	case err == nil:
	case errors.Is(err, errNotCached):
		c.result.NotCached++
	case endsComparison(ctx, err):
		return cmp.Or(ctx.Err(), err)
	default:
		c.fail(id, err)
	}
	return nil
}

var errNotCached = errors.New("the board is not cached")

// servedKey returns a board's key, or errNotCached if a read would have to build the board.
func (c *boardComparison) servedKey(ctx context.Context, id string) (cached, error) {
	reads := []store.Read{{ID: id}}
	c.data.Entries.Get(ctx, reads)
	_, err := c.data.State.Poll(ctx) // for the generation
	if err := cmp.Or(reads[0].Err, err); err != nil {
		return cached{}, err
	}
	key, err := openKey(c.data, reads[0].Raw)
	if err != nil {
		return key, err
	}
	noRows, _ := board.Page(0, 0)
	found, err := c.data.Boards.Ask(ctx, id, "", noRows)
	if err == nil && (!key.usable || (found.Missing && !key.header.Absent)) {
		err = errNotCached
	}
	return key, err
}

func (c *boardComparison) recheck(ctx context.Context, compared *board.Comparison) error {
	return compared.Recheck(ctx, func(query func(context.Context) error) error {
		return c.guarded(ctx, func() error {
			limited, cancel := context.WithTimeout(ctx, c.data.Def.Timeout)
			defer cancel()
			return query(limited)
		})
	})
}

// guarded runs a query as background work within the fleet's guard.
func (c *boardComparison) guarded(ctx context.Context, query func() error) error {
	leave, err := c.app.process.Guard.Enter(ctx, c.data.Def, guard.Background)
	if err != nil {
		return err
	}
	defer leave()
	return query()
}
