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
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/memory"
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
	// eagerGather is for a value that a commit has just changed, whose eager reload may be on its way.
	eagerGather = 50 * time.Millisecond
	// eagerPeriod is the least time between two eager reloads that reads of a key ask for.
	eagerPeriod = time.Second
	// lately is how long a key counts as just read, when it comes to the order of eager reloads.
	lately = time.Minute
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

	reminders *reminders

	turn chan struct{} // full while a batch is being done

	mu        sync.Mutex
	queued    *memory.IDMap[task] // A later read asks again for an id that finds no room.
	dueAt     time.Time           // when the queued ids are done; zero if there are none
	timer     *time.Timer
	lastBatch time.Time
	asked     *memory.IDMap[versionState] // since askedFrom
	askedFrom time.Time
}

type versionState struct {
	version envelope.Time
	state   envelope.State
	due     bool
}

// task is why an id is queued.
type task struct {
	due time.Time
	// The announcement of a version later than obsoleteAfter makes the task needless. If
	// it is zero, no announcement does.
	obsoleteAfter envelope.Time
	// changed says that a read has met a commit's mark. Such keys are the first to get eager reloads.
	changed bool
}

// newRevalidator returns one that hears a dataset's announcements. Without a local cache, there is nothing to confirm.
func newRevalidator(conn *redisconn.Conn, data *engine.Dataset, fetch func(context.Context, []string)) *revalidator {
	v := &revalidator{conn: conn, data: data, confirm: func(string, *envelope.Header) bool { return false }, fetch: fetch, turn: make(chan struct{}, 1)}
	v.queued, v.asked = memory.NewIDMap[task](conn.Memory.Backlog), memory.NewIDMap[versionState](conn.Memory.Backlog)
	v.reminders = newReminders(conn.Memory.Backlog, conn.Clock.Now, v.reload)
	data.Topic.Listen(notify.Listener{Changed: v.hear})
	data.Topic.Listen(notify.Listener{Changed: v.reminders.hear})
	return v
}

// ask queues an id that has been read, unless that was done lately for the same version and standing.
func (v *revalidator) ask(id string, h *envelope.Header, s fleet.Standing) {
	now, redisNow, seen := time.Now(), v.conn.Clock.Now(), versionState{h.Version, s.State, s.Due}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.forgetAsked(now)
	if last, ok := v.asked.Get(id); ok && last == seen {
		return
	}
	v.asked.Put(id, seen)

	wait := max(minGather-now.Sub(v.lastBatch), 0)
	switch {
	case s.Due && s.Fresh():
		wait = max(wait, min(s.Until.Sub(redisNow)/3, maxGather))
	case s.Due:
	case s.LagFrom != 0:
		wait = eagerGather
		v.reminders.set(id, h.Version, s.DueAt)
	default:
		wait = revalidatePeriod
	}
	t := task{due: now.Add(wait), changed: s.LagFrom != 0}
	if redisNow >= h.ExtendAt() {
		t.due = now.Add(min(wait, maxGather))
	} else if s.State.Fresh() || !s.Due {
		t.obsoleteAfter = h.Version
	}
	v.add(id, t)
}

// forgetAsked starts a new period if it is time. It needs v.mu.
func (v *revalidator) forgetAsked(now time.Time) {
	if now.Sub(v.askedFrom) >= revalidatePeriod {
		v.asked.Drain()
		v.askedFrom = now
	}
}

// tick gives back the room of a reader whose reads have stopped.
func (v *revalidator) tick() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.asked.Len() > 0 {
		v.forgetAsked(time.Now())
	}
}

// reload has these versions replaced, with no recheck.
func (v *revalidator) reload(versions map[string]envelope.Time) {
	v.conn.Tasks.Go(func() {
		ctx := v.conn.Tasks.Context()
		redisconn.EachMaster(v.conn, slices.Collect(maps.Keys(versions)), v.data.Entries.Key, func(ids []string) {
			var due engine.Seen
			for _, id := range ids {
				due.Add(id, versions[id])
			}
			v.data.Reporter.Warn(ctx, "could not have changed keys reloaded", v.data.RefreshStale(ctx, due))
		})
	})
}

// add merges a task with any that the id has. It needs v.mu.
func (v *revalidator) add(id string, t task) {
	old, ok := v.queued.Get(id)
	if ok && old.due.Before(t.due) {
		t.due = old.due
	}
	t.changed = t.changed || old.changed
	v.queued.Put(id, t)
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
	for i := 0; i < len(announcements) && v.queued.Len() > 0; i++ {
		a := &announcements[i]
		if t, _ := v.queued.Get(a.ID); t.obsoleteAfter != 0 && a.Version > t.obsoleteAfter && !a.IsMark() {
			v.queued.Delete(a.ID)
		}
	}
}

// flushIfDue starts a flush, unless the task that set the timer has been dropped.
func (v *revalidator) flushIfDue() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.dueAt = time.Time{}
	var first time.Time
	for t := range v.queued.Values() {
		if first.IsZero() || t.due.Before(first) {
			first = t.due
		}
	}
	if time.Until(first) > 0 {
		v.flushAt(first)
	} else if v.queued.Len() > 0 {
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
	tasks := v.queued.Drain()
	v.dueAt, v.lastBatch = time.Time{}, time.Now()
	v.mu.Unlock()
	redisconn.EachMaster(v.conn, slices.Collect(maps.Keys(tasks)), v.data.Entries.Key, func(ids []string) {
		for batch := range slices.Chunk(ids, cachekey.MaxBatch) {
			if err := v.revalidate(ctx, batch, tasks); err != nil {
				v.data.Reporter.Warn(ctx, "could not recheck or refresh", err)
				background.Sleep(ctx, revalidatePeriod/5)
				return
			}
		}
	})
}

// revalidate looks at each id's envelope as it is now, and does what that calls for.
func (v *revalidator) revalidate(ctx context.Context, ids []string, tasks map[string]task) error {
	now := v.conn.Clock.Now()
	heads, err := v.data.Entries.Recheck(ctx, ids)
	if err != nil {
		return err
	}
	var used, outdated []string
	var needed, eager engine.Seen
	for i, id := range ids {
		h, missing := envelope.ParseHeader(heads[i])
		if missing == nil && (now >= h.ExtendAt() || (tasks[id].changed && now.Sub(h.Used) > lately)) {
			used, h.Used = append(used, id), now
		}
		v.data.Entries.Router.Hear(id, h.Version)
		if v.confirm(id, &h) {
			outdated = append(outdated, id)
		}
		switch s := v.data.State.Judge(&h, now); {
		case missing != nil || !s.State.Servable(): // A read of it waits for the load itself.
		case s.Due:
			needed.Add(id, h.Version)
		case s.LagFrom != 0 && tasks[id].changed && now.Sub(h.Loaded) > eagerPeriod:
			eager.Add(id, h.Version)
		}
	}
	v.fetch(ctx, outdated)
	return errors.Join(v.data.RefreshStale(ctx, needed), v.data.Entries.Touch(ctx, used), v.data.RefreshEagerly(ctx, eager))
}

// nextCheck returns the checkAt of a local entry: the time from which a read of it has
// background work to ask for. Redis showed its envelope at now.
func nextCheck(h *envelope.Header, s fleet.Standing, now envelope.Time) envelope.Time {
	switch {
	case !s.Due && s.LagFrom == 0:
		return min(s.Until, now.Add(notify.RecheckAfter), h.ExtendAt())
	case s.State.Servable() && !s.Late:
		return min(s.Until, now.Add(revalidatePeriod))
	}
	return 0
}
