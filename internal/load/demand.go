package load

import (
	"sync"
	"time"
)

const (
	// Writes count as heavy once the eager budget would need heavyBacklog to catch up with them.
	heavyBacklog = 4 * time.Second
	// costMemory is about how many of the last eager reloads the cost of a key is taken from.
	costMemory = 1000
)

// demand tells light writes, all of whose keys the eager budget can reload, from heavy ones. Under
// heavy writes it could reload only a few, which would cost Postgres the whole budget and spare few reads a wait.
type demand struct {
	mu        sync.Mutex
	keyCost   time.Duration // zero until an eager reload has been timed
	timed     int           // how many keys keyCost rests on
	coveredAt time.Time     // when the budget would have paid for all changed keys so far
}

// reloaded records the time that an eager reload of some keys took.
func (d *demand) reloaded(keys int, took time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.keyCost = (d.keyCost*time.Duration(d.timed) + took) / time.Duration(d.timed+keys)
	d.timed = min(d.timed+keys, costMemory)
}

// changed records that commits have just changed some cached keys, and reports whether writes are light. One
// large change is for the burst, so it counts for half of heavyBacklog at most. Heavy writes are forgotten within heavyBacklog of their end.
func (d *demand) changed(keys int, rate float64) (light bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	backlog := max(time.Until(d.coveredAt), 0)
	added := min(float64(keys)*float64(d.keyCost)/rate, float64(heavyBacklog/2))
	d.coveredAt = time.Now().Add(min(backlog+time.Duration(added), 2*heavyBacklog))
	return backlog < heavyBacklog
}

// WritesAreLight records that commits have just changed so many cached keys. It
// reports whether such keys are few enough for the eager budget to keep up with them.
func (l *Loader) WritesAreLight(keys int) bool { return l.demand.changed(keys, l.Guard.MaxEager()) }
