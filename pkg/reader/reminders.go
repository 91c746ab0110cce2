package reader

import (
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// The values that fall due within one slotLength are reloaded together, at its start.
const slotLength = 50 * time.Millisecond

// reminders has changed values reloaded when they fall due, even if no read comes then. They do not
// join the revalidator's queue, since in a busy process they would be late by the time its rechecks were done.
type reminders struct {
	now    func() envelope.Time
	reload func(versions map[string]envelope.Time)

	mu    sync.Mutex
	slots map[envelope.Time]*slot // by their starts
	byID  *memory.IDMap[*slot]
}

// slot holds the ids that fall due together, with the versions that are to be replaced.
type slot struct {
	start    envelope.Time
	versions map[string]envelope.Time
	timer    *time.Timer
}

func newReminders(backlog *memory.Pool, now func() envelope.Time, reload func(map[string]envelope.Time)) *reminders {
	return &reminders{now: now, reload: reload, slots: map[envelope.Time]*slot{}, byID: memory.NewIDMap[*slot](backlog)}
}

// set replaces any reminder that an id has.
func (r *reminders) set(id string, version, dueAt envelope.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	start := dueAt - dueAt%envelope.Time(slotLength.Microseconds())
	if old, ok := r.byID.Get(id); ok && old.start != start {
		r.cancel(id, old)
	}
	s := r.slots[start]
	if s == nil {
		s = &slot{start: start, versions: map[string]envelope.Time{}}
	}
	added := r.byID.Put(id, s)
	if !added {
		return // The key's next read sees to its reload.
	}
	if s.timer == nil {
		s.timer = time.AfterFunc(max(start.Sub(r.now()), minGather), func() { r.fire(s) })
		r.slots[start] = s
	}
	s.versions[strings.Clone(id)] = version
}

// hear cancels the reminders of the values that have been replaced.
func (r *reminders) hear(announcements []notify.Announcement) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range announcements {
		a := &announcements[i]
		if s, ok := r.byID.Get(a.ID); ok && a.Version > s.versions[a.ID] && !a.IsMark() {
			r.cancel(a.ID, s)
		}
	}
}

// cancel needs r.mu.
func (r *reminders) cancel(id string, s *slot) {
	r.byID.Delete(id)
	delete(s.versions, id)
	if len(s.versions) == 0 {
		s.timer.Stop()
		delete(r.slots, s.start)
	}
}

func (r *reminders) fire(s *slot) {
	r.mu.Lock()
	due := maps.Clone(s.versions)
	for id := range due {
		r.cancel(id, s)
	}
	r.mu.Unlock()
	if len(due) > 0 {
		r.reload(due)
	}
}
