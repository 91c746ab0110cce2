package fleet

import (
	"context"
	"strconv"
	"time"

	"github.com/everwarm/everwarm/internal/background"
)

// HasFilter reports whether Redis may hold any part of a filter of the dataset.
// One that is built before any refresher has run has no FilterLabel yet.
func (s *State) HasFilter() bool { return s.filterKept || s.FilterLabel != "" }

// SetFilterKept records that a build of the filter is about to begin, or that the filter has been removed for good.
func (d *Dataset) SetFilterKept(ctx context.Context, kept bool) error {
	return d.set(ctx, "filter_kept", strconv.FormatBool(kept))
}

// removeFilter removes the dataset's filter, and a refresher then builds it again. That is for a change
// that names no ids to add to it. After a failure it keeps trying in the background.
func (d *Dataset) removeFilter(ctx context.Context) error {
	limited := ctx
	if deadline, ok := ctx.Deadline(); ok { // A frozen master must leave time for the change itself.
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	err := d.RemoveFilter(limited)
	if err == nil {
		return nil
	}
	// A filter has a part on every master, but a dead one must not fail a dataset that has no filter.
	if d.member.conn.IsCluster() {
		if state, pollErr := d.Poll(ctx); pollErr == nil && !state.HasFilter() {
			return nil
		}
	}
	if tasks := d.member.conn.Tasks; !d.removing.Swap(true) {
		tasks.Go(func() {
			if background.Sleep(tasks.Context(), Heartbeat/4) {
				d.removing.Store(false)
				_ = d.removeFilter(tasks.Context())
			}
		})
	}
	return err
}
