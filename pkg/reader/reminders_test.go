package reader

import (
	"maps"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/pkg/envelope"
)

func wallClock() envelope.Time { return envelope.Time(time.Now().UnixMicro()) }

func TestEachReminderFiresOnceAndInTimeUnlessItsValueIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type wish struct{ version, setAt, dueAt envelope.Time }
		var mu sync.Mutex
		wanted, fired, batches := map[string]wish{}, 0, 0
		r := newReminders(memory.NewPool(1<<20), wallClock, func(versions map[string]envelope.Time) {
			mu.Lock()
			defer mu.Unlock()
			fired, batches = fired+len(versions), batches+1
			for id, version := range versions {
				w, now := wanted[id], wallClock()
				if version != w.version || now < w.dueAt.Add(-slotLength) || now > max(w.dueAt, w.setAt).Add(minGather) {
					t.Errorf("at %d, the version %d of %s was reloaded; want %+v", now, version, id, w)
				}
				delete(wanted, id)
			}
		})

		random := rand.New(rand.NewPCG(1, 2))
		for range 5000 {
			time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
			synctest.Wait()
			id, version := strconv.Itoa(random.IntN(1000)), envelope.Time(random.IntN(4))
			mu.Lock()
			if version > 0 && random.IntN(3) > 0 {
				w := wish{version, wallClock(), wallClock().Add(time.Duration(random.IntN(1000)-100) * time.Millisecond)}
				wanted[id] = w
				r.set(id, version, w.dueAt)
			} else {
				maps.DeleteFunc(wanted, func(other string, w wish) bool { return other == id && w.version < version })
				r.hear([]notify.Announcement{{ID: id, Version: version}})
			}
			mu.Unlock()
		}
		time.Sleep(time.Second)
		synctest.Wait()
		if len(wanted)+r.byID.Len()+len(r.slots) > 0 {
			t.Errorf("%d reminders never fired, and %d ids and %d slots are left", len(wanted), r.byID.Len(), len(r.slots))
		}
		if fired < 3*batches {
			t.Errorf("%d reminders fired in %d batches", fired, batches)
		}
	})
}
