package load

import (
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// pollPeriod is how often a parked flight checks Redis without being woken, since an
// announcement can be lost and a lease's holder can die.
const pollPeriod = 250 * time.Millisecond

// park has flights wait for another process. It needs l.mu, and a call of startBatches afterwards.
func (l *Loader) park(flights []*flight) {
	if len(flights) == 0 {
		return
	}
	l.topic.Subscribe()
	var poll *time.Timer
	poll = time.AfterFunc(pollPeriod, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, f := range flights {
			if f.parked == poll && l.CanLoad() {
				l.addToQueue(f, l.rechecks)
			} else if f.parked == poll {
				l.addToQueue(f, f.home) // it looks and asks again in one round trip
			}
		}
		l.startBatches()
	})
	for _, f := range flights {
		if f.parked = poll; f.woken {
			l.addToQueue(f, l.rechecks)
		}
	}
}

// wake has the flights of announced ids check Redis again.
func (l *Loader) wake(announcements []notify.Announcement) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := 0; i < len(announcements) && len(l.flights) > 0; i++ {
		if f := l.flights[announcements[i].ID]; f != nil {
			l.wakeFlight(f)
		}
	}
	l.startBatches()
}

func (l *Loader) wakeAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.flights {
		l.wakeFlight(f)
	}
	l.startBatches()
}

// wakeFlight queues a parked flight for a recheck. A flight that is in a batch may be
// about to park, so it records the announcement in woken. It needs l.mu.
func (l *Loader) wakeFlight(f *flight) {
	if f.woken = true; f.parked != nil {
		l.addToQueue(f, l.rechecks)
	}
}

// recheck finds out what has become of flights that waited for another process.
func (l *Loader) recheck(b *batch) {
	flights := l.readWoken(l.fillBatch(b))
	if len(flights) == 0 {
		return
	}
	// Reading the leases needs no place in the guard. It also goes without a request to the
	// refreshers, which would run a query that has just failed again.
	leases, err := l.acquire(b, "", flights, nil, nil)
	if err != nil {
		l.fail(l.conn.Tasks.Context(), b, flights, err)
		return
	}
	l.retry(l.selectToLoad(b, flights, leases))
}

// readWoken reads the envelopes of the flights that were woken, for the waiters
// who want a value. It returns the flights that still have waiters.
func (l *Loader) readWoken(flights []*flight) []*flight {
	// A waiter who joined after the last batch is left for the next one, which reads the
	// generation for it.
	wantsValue := func(w *waiter) bool { return w.Value && w.since != 0 }
	var woken []*flight
	var reads []store.Read
	l.mu.Lock()
	for _, f := range flights {
		if f.woken && slices.ContainsFunc(f.waiters, wantsValue) {
			woken, reads = append(woken, f), append(reads, store.Read{ID: f.id, Main: true})
		}
		f.woken = false
	}
	l.mu.Unlock()
	l.changer.Get(l.conn.Tasks.Context(), reads)

	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.startBatches()
	for i, f := range woken {
		h, missing := envelope.ParseHeader(reads[i].Raw)
		l.answerAll(f, func(w *waiter) Result {
			if wantsValue(w) && (reads[i].Err != nil || (missing == nil && w.satisfiedBy(&h, f.observed.generation, f.observed.now()))) {
				return Result{Raw: reads[i].Raw, Err: reads[i].Err}
			}
			return Result{}
		})
	}
	return slices.DeleteFunc(flights, func(f *flight) bool {
		answered := len(f.waiters) == 0
		if answered {
			l.requeue(f, f.home)
		}
		return answered
	})
}
