package reader

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
)

const (
	// revalidatePeriod is how often reads of one id cause background work, at most.
	revalidatePeriod = 500 * time.Millisecond
	// Ids that need a load gather for between minGather and maxGather, by how soon
	// they go stale. Those that need only a recheck gather for revalidatePeriod.
	minGather = 20 * time.Millisecond
	maxGather = 250 * time.Millisecond
	// maxQueued bounds the ids that wait. A later read asks again for one that is turned away.
	maxQueued = 100_000
)

// revalidator does the work that reads leave for the background: it rechecks local
// entries against Redis, extends the retention of keys, and has stale values
// refreshed.
type revalidator struct {
	conn *redisconn.Conn
	data *engine.Dataset
	// confirm gets each header that Redis has shown, or a zero one for a missing key.
	// fetch then gets the ids for which it returned true.
	confirm func(id string, h *envelope.Header) bool
	fetch   func(ctx context.Context, ids []string)

	turn chan struct{} // full while a batch is being done

	mu        sync.Mutex
	queued    map[string]task
	dueAt     time.Time // when the queued ids are done; zero if there are none
	timer     *time.Timer
	lastBatch time.Time
	asked     map[string]versionState // since askedFrom
	askedFrom time.Time
}

type versionState struct {
	version envelope.Time
	state   envelope.State
}

// task is why an id is queued.
type task struct {
	due time.Time
	// The announcement of a version later than obsoleteAfter makes the task needless. If
	// it is zero, no announcement does.
	obsoleteAfter envelope.Time
}

// ask queues an id, unless that was done lately for the same version and state. until
// is when the envelope's state ends.
func (v *revalidator) ask(id string, h *envelope.Header, state envelope.State, until envelope.Time) {
	now, redisNow, version := time.Now(), v.conn.Clock.Now(), h.Version
	v.mu.Lock()
	defer v.mu.Unlock()
	if now.Sub(v.askedFrom) >= revalidatePeriod {
		v.asked, v.askedFrom = map[string]versionState{}, now
	}
	if last, ok := v.asked[id]; (ok && last == versionState{version, state}) || len(v.queued) >= maxQueued {
		return
	}
	v.asked[id] = versionState{version, state}

	wait := max(minGather-now.Sub(v.lastBatch), 0)
	if state.Fresh() && !state.NeedsLoad() {
		wait = revalidatePeriod
	} else if state.Fresh() {
		wait = max(wait, min(until.Sub(redisNow)/3, maxGather))
	}
	t := task{due: now.Add(wait)}
	if redisNow >= h.ExtendAt() {
		t.due = now.Add(min(wait, maxGather))
	} else if state.Fresh() {
		t.obsoleteAfter = version
	}
	if old, ok := v.queued[id]; ok && old.due.Before(t.due) {
		t.due = old.due
	} else if v.queued == nil {
		v.queued = map[string]task{}
	}
	v.queued[id] = t
	v.flushAt(t.due)
}

// flushAt has the queued ids looked at, at the latest at the given time. It needs v.mu.
func (v *revalidator) flushAt(due time.Time) {
	if !v.dueAt.IsZero() && !due.Before(v.dueAt) {
		return
	}
	v.dueAt = due
	if v.timer == nil {
		v.timer = time.AfterFunc(time.Until(due), v.flushIfDue)
	} else {
		v.timer.Reset(time.Until(due))
	}
}

// hear drops the tasks that announcements have made needless. In a large fleet
// many readers find the same key due, and most hear of its load before they ask for one.
func (v *revalidator) hear(announcements []notify.Announcement) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for i := 0; i < len(announcements) && len(v.queued) > 0; i++ {
		if a := &announcements[i]; v.queued[a.ID].obsoleteAfter != 0 && a.Version > v.queued[a.ID].obsoleteAfter {
			delete(v.queued, a.ID)
		}
	}
}

// flushIfDue starts a flush, unless the task that set the timer has been dropped.
func (v *revalidator) flushIfDue() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.dueAt = time.Time{}
	var first time.Time
	for _, t := range v.queued {
		if first.IsZero() || t.due.Before(first) {
			first = t.due
		}
	}
	if time.Until(first) > 0 {
		v.flushAt(first)
	} else if len(v.queued) > 0 {
		v.dueAt = first
		v.conn.Tasks.Go(func() { v.flush(v.conn.Tasks.Context()) })
	}
}

// flush returns when all that was asked for before the call has been done.
func (v *revalidator) flush(ctx context.Context) {
	select {
	case v.turn <- struct{}{}:
		defer func() { <-v.turn }()
	case <-ctx.Done():
		return
	}
	v.mu.Lock()
	ids := slices.Collect(maps.Keys(v.queued))
	v.queued, v.dueAt, v.lastBatch = nil, time.Time{}, time.Now()
	v.mu.Unlock()
	redisconn.EachMaster(v.conn, ids, v.data.Entries.Key, func(ids []string) {
		for batch := range slices.Chunk(ids, cachekey.MaxBatch) {
			if err := v.revalidate(ctx, batch); err != nil {
				v.data.Reporter.Warn(ctx, "could not recheck or refresh", err)
				background.Sleep(ctx, revalidatePeriod/5)
				return
			}
		}
	})
}

// revalidate looks at each id's envelope as it is now, and does what that calls for.
func (v *revalidator) revalidate(ctx context.Context, ids []string) error {
	now := v.conn.Clock.Now()
	heads, err := v.data.Entries.Recheck(ctx, ids)
	if err != nil {
		return err
	}
	var used, stale, outdated []string
	var versions []envelope.Time
	for i, id := range ids {
		h, missing := envelope.ParseHeader(heads[i])
		if missing == nil && now >= h.ExtendAt() {
			used, h.Used = append(used, id), now
		}
		v.data.Entries.Router.Hear(id, h.Version)
		if v.confirm(id, &h) {
			outdated = append(outdated, id)
		}
		// Once a value may not be served, the read itself waits for the load.
		if state, _ := h.State(v.data.State.Generation(), now); missing == nil && state.NeedsLoad() && state.Servable() {
			stale, versions = append(stale, id), append(versions, h.Version)
		}
	}
	v.fetch(ctx, outdated)
	return errors.Join(v.data.RefreshStale(ctx, stale, versions), v.data.Entries.Touch(ctx, used))
}

// nextCheck returns the checkAt of a local entry: the time from which a read of it has
// background work to ask for. Redis showed its envelope at now, and its state ends at
// until.
func nextCheck(h *envelope.Header, state envelope.State, until, now envelope.Time) envelope.Time {
	switch {
	case !state.NeedsLoad():
		return min(until, now.Add(notify.RecheckAfter), h.ExtendAt())
	case state.Servable():
		return min(until, now.Add(revalidatePeriod))
	}
	return 0
}
