package engine

import (
	"context"
	"errors"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/load"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// How often a failed job runs again. Reads keep asking for a stale key, so
// their jobs give up soon. A requested refresh keeps trying for minutes.
const (
	StaleRetries     = 2
	RequestedRetries = 60
)

// PriorityOf returns the queue for a requested refresh of n ids. A bulk refresh
// goes in the background, so that a small one overtakes it.
func PriorityOf(n int) queue.Priority {
	if n > cachekey.MaxBatch {
		return queue.Background
	}
	return queue.Urgent
}

// Refresh marks ids stale, and has them loaded.
func (d *Dataset) Refresh(ctx context.Context, priority queue.Priority, ids []string) ([]store.Marked, error) {
	marked, err := d.Changer.MarkStale(ctx, ids)
	if err != nil {
		return nil, err
	}
	ours := idsWhere(marked, func(*store.Marked) bool { return true })
	if priority == queue.Urgent && len(ours) > 0 {
		_, err = d.urgentJobs.Do(ctx, ours...)
		return marked, err
	}
	return marked, d.dispatch(ctx, ours, queue.Options{Priority: priority, Retries: RequestedRetries})
}

// RefreshCached marks ids stale, and has only those that are cached loaded.
func (d *Dataset) RefreshCached(ctx context.Context, ids []string) error {
	marked, err := d.Changer.MarkStale(ctx, ids)
	if err != nil {
		return err
	}
	cached := idsWhere(marked, func(m *store.Marked) bool {
		old, missing := envelope.ParseHeader(m.Old)
		return m.Cached && (missing != nil || !d.Loader.AwaitsSweep(m.ID, &old))
	})
	err = d.dispatch(ctx, cached, queue.Options{Priority: queue.Background, Retries: StaleRetries})
	d.Reporter.Warn(ctx, "could not queue changed keys; they are stale until they are read", err)
	return nil
}

// RefreshStale has stale ids loaded, unless somebody has just asked for that.
func (d *Dataset) RefreshStale(ctx context.Context, ids []string, versions []envelope.Time) error {
	if !d.Loader.CanLoad() && len(d.State.State().Refreshers) == 0 {
		return nil
	}
	first, err := d.Entries.FirstToAsk(ctx, ids, versions)
	if err != nil {
		return err
	}
	return d.dispatch(ctx, first, queue.Options{Priority: queue.Background, Retries: StaleRetries})
}

// dispatch queues jobs for ids. If this process has the loader and no refresher
// is alive, it loads them itself, or asks other readers if it is outdated.
func (d *Dataset) dispatch(ctx context.Context, ids []string, options queue.Options) error {
	if d.Loader.CanLoad() && len(d.State.State().Refreshers) == 0 {
		if d.Loader.Outdated() {
			return d.Loader.AskReaders(ctx, ids)
		}
		d.Loader.LoadInBackground(ids)
		return nil
	}
	return d.Loader.Enqueue(ctx, ids, true, options)
}

// idsWhere returns the ids whose keys are ours and that pass a test.
func idsWhere(marked []store.Marked, test func(*store.Marked) bool) (ids []string) {
	for i := range marked {
		if marked[i].Err == nil && test(&marked[i]) {
			ids = append(ids, marked[i].ID)
		}
	}
	return ids
}

// Outcome is how the reload of one id ended.
type Outcome struct {
	Err     error
	Absent  bool // the id has no row
	Changed bool // the value differs from what was cached, or nothing was
}

// Reload returns when each id has been stored by a load that began after the call, or
// has failed. It ignores MinInterval. Reload itself fails only if Redis does or ctx
// ends. An outdated process can store no load, and invalidates the ids instead.
func (d *Dataset) Reload(ctx context.Context, priority queue.Priority, ids []string) ([]Outcome, error) {
	marked, err := d.Changer.MarkStale(ctx, ids)
	if err != nil {
		return nil, err
	}
	requests := make([]flight.Request, len(marked))
	for i, m := range marked {
		requests[i] = flight.Request{ID: m.ID, Seen: store.LoadedAt(m.Old), After: m.At}
	}
	outcomes := make([]Outcome, len(ids))
	var loaded []notify.Announcement
	var unstored []string
	for i, result := range d.Loader.Await(ctx, priority, requests) {
		if errors.Is(result.Err, load.ErrOutdated) {
			unstored = append(unstored, ids[i])
			continue
		}
		if outcomes[i].Err = result.Err; result.Err != nil {
			continue
		}
		h, _ := envelope.ParseHeader(result.Raw)
		old, missing := envelope.ParseHeader(marked[i].Old)
		outcomes[i].Absent, outcomes[i].Changed = h.Absent, missing != nil || old.Checksum != h.Checksum
		loaded = append(loaded, notify.Announcement{Kind: notify.Removed, ID: ids[i], Version: h.Version})
	}
	// From now on this process must not serve anything older, even as a last resort.
	d.Topic.Hear(loaded...)
	if _, err := d.Changer.Invalidate(ctx, unstored); err != nil {
		return nil, err
	}
	return outcomes, nil
}
