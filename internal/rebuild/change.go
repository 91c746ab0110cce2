package rebuild

import (
	"context"
	"errors"
	"slices"

	"github.com/everwarm/everwarm/internal/cachekey"
	jobqueue "github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// How often a failed job runs again. Reads keep asking for a stale key, so
// their jobs give up soon; a requested refresh keeps trying for minutes.
const (
	StaleRetries     = 2
	RequestedRetries = 60
)

// PriorityOf returns the queue for a requested refresh of n ids. A bulk
// refresh goes in the background, so that a small one overtakes it.
func PriorityOf(n int) jobqueue.Priority {
	if n > cachekey.MaxBatch {
		return jobqueue.Background
	}
	return jobqueue.Urgent
}

// Invalidate removes ids from every cache. If Redis fails, this process stops
// serving them anyway, and removes them when Redis is back.
func (l *Loader) Invalidate(ctx context.Context, ids []string) error {
	changes, err := l.Data.Change(ctx, store.Invalidate, ids)
	if err != nil {
		return errors.Join(err, l.Data.Owe(ids, l.Store.Now()))
	}
	_, err = l.sortOut(changes)
	return err
}

// Refresh makes ids stale, and has them rebuilt.
func (l *Loader) Refresh(ctx context.Context, priority jobqueue.Priority, ids []string) error {
	changes, err := l.Data.Change(ctx, store.Refresh, ids)
	if err != nil {
		return err
	}
	ours, err := l.sortOut(changes)
	return errors.Join(err, l.delegate(ctx, ours, jobqueue.Options{Priority: priority, Retries: RequestedRetries}))
}

// RefreshCached is Refresh that loads only the ids that are cached.
func (l *Loader) RefreshCached(ctx context.Context, ids []string) error {
	changes, err := l.Data.Change(ctx, store.Refresh, ids)
	if err != nil {
		return err
	}
	cached, _ := l.sortOut(slices.DeleteFunc(changes, func(c store.Change) bool { return !c.Cached || l.fading(c.ID, c.Old) }))
	if err := l.delegate(ctx, cached, jobqueue.Options{Priority: jobqueue.Background, Retries: StaleRetries}); err != nil {
		l.Log.Warn("could not queue changed keys; they are stale until they are read", "dataset", l.Dataset.Name, "error", err)
	}
	return nil
}

// RefreshStale has stale ids rebuilt, unless somebody has just asked for that.
func (l *Loader) RefreshStale(ctx context.Context, ids []string, versions []envelope.Time) error {
	if !l.CanLoad() && l.Data.State().Refreshers == 0 {
		return nil
	}
	claimed, err := l.Data.ClaimStale(ctx, ids, versions)
	if err != nil {
		return err
	}
	return l.delegate(ctx, claimed, jobqueue.Options{Priority: jobqueue.Background, Retries: StaleRetries})
}

// delegate leaves a rebuild to the refreshers, or does it here if none is alive.
func (l *Loader) delegate(ctx context.Context, ids []string, how jobqueue.Options) error {
	if l.CanLoad() && l.Data.State().Refreshers == 0 {
		l.Rebuild(ids)
		return nil
	}
	return l.Enqueue(ctx, ids, true, how)
}

// sortOut returns the ids whose keys are ours, and an error that names the others.
func (l *Loader) sortOut(changes []store.Change) (ours []string, err error) {
	failed := dataset.KeyErrors[string]{}
	for _, c := range changes {
		if c.Err == nil {
			ours = append(ours, c.ID)
		} else {
			failed[l.Dataset.Key.Format(c.ID)] = c.Err
		}
	}
	if len(failed) > 0 {
		return ours, failed
	}
	return ours, nil
}

// Outcome is how the reload of one id ended.
type Outcome struct {
	Err     error
	Absent  bool // the id has no row
	Changed bool // the value differs from what was cached, or nothing was
}

// Reload returns when each id has a stored load that began after the call, or
// has failed. It ignores MinInterval. Its own error is Redis's or the context's.
func (l *Loader) Reload(ctx context.Context, priority jobqueue.Priority, ids []string) ([]Outcome, error) {
	changes, err := l.Data.Change(ctx, store.Refresh, ids)
	if err != nil {
		return nil, err
	}
	wants := make([]Want, len(changes))
	for i, c := range changes {
		wants[i] = Want{ID: c.ID, Seen: c.Old, After: c.At}
	}
	outcomes := make([]Outcome, len(ids))
	for i, result := range l.Await(ctx, priority, wants) {
		if outcomes[i].Err = result.Err; result.Err != nil {
			continue
		}
		h, _ := envelope.ParseHeader(result.Raw)
		old, uncached := envelope.ParseHeader(changes[i].Old)
		outcomes[i].Absent, outcomes[i].Changed = h.Flags&envelope.Absent != 0, uncached != nil || old.Checksum != h.Checksum
		// The announcement of another process's load may still be on its way.
		l.Data.Hear(ids[i], h.Version)
	}
	return outcomes, nil
}
