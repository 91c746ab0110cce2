package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// MoveMembers gives the members that commits have changed their new rows, by board. It fails if that
// is not done by the deadline. A board that cannot take its rows is marked as by MarkChanged instead.
func (d *Dataset) MoveMembers(ctx context.Context, members map[string][]string, rightAt envelope.Time, deadline time.Time) error {
	if d.Def.Bloom != nil {
		if err := d.Changer.AddToFilter(ctx, slices.Collect(maps.Keys(members))); err != nil {
			return err
		}
	}
	limited, cancel := context.WithDeadline(codec.WithGeneration(ctx, d.State.Generation().Current), deadline)
	defer cancel()
	outcome, err := d.Boards.Move(limited, d.Def, members, func(query func() error) error { return d.queryMembers(limited, query) })
	if err != nil {
		return err
	}
	d.Reporter.Warn(ctx, "could not move a member, so its board is built again when it is read", outcome.Unfit)
	_, err = d.Changer.MarkChanged(ctx, outcome.Remedies[board.MarkValue], store.Commit(rightAt).ValueOnly())
	return errors.Join(err, d.MarkChanged(ctx, outcome.Remedies[board.Mark], rightAt))
}

// queryMembers runs a query within the fleet's limits. It takes none of the dataset's own places, which builds may hold for long.
func (d *Dataset) queryMembers(ctx context.Context, query func() error) error {
	leave, err := d.Process.Guard.Enter(ctx, &spec.Dataset{Def: spec.Def{Name: d.Def.Name + ":members"}}, guard.Urgent)
	if err != nil {
		return err
	}
	defer leave()
	began, outcome := time.Now(), dataset.QueryDone
	if err = query(); err != nil {
		outcome = dataset.QueryFailed
	}
	d.Reporter.Observe(dataset.QueryTime, time.Since(began).Seconds())
	d.Reporter.Count(outcome, 1)
	return err
}
