package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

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

// spentMemory is how long a process that has found the eager budget spent does not look again.
const spentMemory = 250 * time.Millisecond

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
	var ours []string
	for _, m := range marked {
		if m.Err == nil {
			ours = append(ours, m.ID)
		}
	}
	if priority == queue.Urgent && len(ours) > 0 {
		_, err = d.urgentJobs.Do(ctx, ours...)
		return marked, err
	}
	return marked, d.dispatch(ctx, ours, queue.Options{Priority: priority, Retries: RequestedRetries})
}

// MarkChanged marks the ids that a commit has changed; see store.Commit. It has those loaded that are
// pinned. While writes are light, the others that are cached are loaded as far as the budget goes, the last read first.
func (d *Dataset) MarkChanged(ctx context.Context, ids []string, rightAt envelope.Time) error {
	marked, err := d.Changer.MarkChanged(ctx, ids, store.Commit(rightAt))
	if err != nil {
		return err
	}
	var pinned, eager []string
	used := make(map[string]envelope.Time, len(marked))
	for _, m := range marked {
		old, missing := envelope.ParseHeader(m.Old)
		switch {
		case !m.Cached:
		case d.Loader.Pinned(m.ID):
			pinned = append(pinned, m.ID)
		case missing != nil: // Its first load is running, so it is being read.
			eager, used[m.ID] = append(eager, m.ID), m.At
		case !d.Loader.AwaitsSweep(m.ID, &old):
			eager, used[m.ID] = append(eager, m.ID), old.Used
		}
	}
	err = d.dispatch(ctx, pinned, queue.Options{Priority: queue.Background, Retries: StaleRetries})
	if len(eager) > 0 && d.Loader.WritesAreLight(len(eager)) && d.hasEagerRoom(ctx) {
		slices.SortFunc(eager, func(a, b string) int { return cmp.Compare(used[b], used[a]) })
		err = errors.Join(err, d.Loader.EnqueueEager(ctx, eager))
	}
	d.Reporter.Warn(ctx, "could not queue changed keys; they stay marked until they are read", err)
	return nil
}

// Seen lists ids, each with the version that a read has seen.
type Seen struct {
	ids      []string
	versions []envelope.Time
}

// Add adds an id.
func (s *Seen) Add(id string, version envelope.Time) {
	s.ids, s.versions = append(s.ids, id), append(s.versions, version)
}

// RefreshEagerly has changed ids loaded that have been read, though no read needs that
// yet. It does nothing if the budget is spent, or if somebody has just asked for the same.
func (d *Dataset) RefreshEagerly(ctx context.Context, seen Seen) error {
	if len(seen.ids) == 0 || !d.hasEagerRoom(ctx) {
		return nil
	}
	first, err := d.Entries.FirstToAsk(ctx, store.Eager, seen.ids, seen.versions)
	if err != nil {
		return err
	}
	return d.Loader.EnqueueEager(ctx, first)
}

func (d *Dataset) hasEagerRoom(ctx context.Context) bool {
	now := d.Clock.Now()
	// A board is built again only for those who read it.
	if state := d.State.State(); len(state.Refreshers) == 0 || state.Ranking || now.Sub(envelope.Time(d.budgetSpentAt.Load())).Abs() < spentMemory {
		return false
	}
	room, err := d.Process.Guard.EagerRoom(ctx, d.Def.Name)
	d.Reporter.Warn(ctx, "could not look at the budget for eager reloads", err)
	if room == 0 {
		d.budgetSpentAt.Store(int64(now))
	}
	return room > 0
}

// RefreshStale has stale ids loaded, unless somebody has just asked for that, or it cannot be done for now.
func (d *Dataset) RefreshStale(ctx context.Context, seen Seen) error {
	if (!d.Loader.CanLoad() && len(d.State.State().Refreshers) == 0) || d.State.RebuildsPaused() {
		return nil
	}
	first, err := d.Entries.FirstToAsk(ctx, store.Needed, seen.ids, seen.versions)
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

// Outcome is how the reload of one id ended.
type Outcome struct {
	Err     error
	Absent  bool // the id has no row
	Changed bool // the value differs from what was cached, or nothing was; a board is not compared, and always counts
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
		outcomes[i].Absent, outcomes[i].Changed = h.Absent, missing != nil || old.Checksum != h.Checksum || d.State.State().Ranking
		loaded = append(loaded, notify.Announcement{Kind: notify.Removed, ID: ids[i], Version: h.Version})
	}
	// From now on this process must not serve anything older, even as a last resort.
	d.Topic.Hear(loaded...)
	if _, err := d.Changer.Invalidate(ctx, unstored); err != nil {
		return nil, err
	}
	return outcomes, nil
}
