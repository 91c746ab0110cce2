package fleet

import (
	"context"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/redisconn"
)

// removeFilter removes the dataset's filter if it has one, and a refresher then builds it again. That is for
// a change that names no ids to add to it. Unless evenIfFed is set, it leaves a filter that a change feed adds to.
func (d *Dataset) removeFilter(ctx context.Context, evenIfFed bool) error {
	state := &redisconn.Step{Command: []any{"hmget", d.stateKey, "filter_stamp", "caught_up"}}
	if err := d.member.conn.Run(ctx, state); err != nil {
		return err
	}
	hasFilter, fed := state.Replies[0] != "", redisconn.ParseInt(state.Replies[1]) != 0
	if !hasFilter || fed && !evenIfFed {
		return nil
	}
	return d.RemoveFilter(ctx)
}

// removeFilterLater keeps trying in the background. Polls must not wait for that, since the filter is on every master.
func (d *Dataset) removeFilterLater() {
	if d.removing.Swap(true) {
		return
	}
	tasks := d.member.conn.Tasks
	tasks.Go(func() {
		if background.Sleep(tasks.Context(), Heartbeat/4) {
			d.removing.Store(false)
			if d.removeFilter(tasks.Context(), true) != nil {
				d.removeFilterLater()
			}
		}
	})
}
