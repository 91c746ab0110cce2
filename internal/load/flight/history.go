package flight

import (
	"strings"
	"sync"
	"time"
)

const (
	// firstBatchSize and growth bound a batch by what has been tried: one id at first, and
	// then up to growth times the ids of a query that has been answered.
	firstBatchSize = 1
	growth         = 16
	// batchBytes is what the values of one batch should take together.
	batchBytes = 8 << 20
	// A slow id or a timeout is remembered for slowFor, and at most maxSlowIDs are.
	slowFor    = time.Minute
	maxSlowIDs = 10_000
)

// History is what a dataset's queries have shown so far. It is safe for concurrent use.
//
// It has one rule: the other ids of a batch may cost an id a sixteenth of the timeout, on top
// of what that id takes alone. Batches are sized to keep to that, and one that takes twice
// as long is overdue.
type History struct {
	timeout  time.Duration
	maxBatch int

	mu           sync.Mutex
	size         int
	bytes        int           // what the last query's values took for each of its ids
	alone        time.Duration // how long the last query of one id took, or a quicker one since
	average      time.Duration // what the last query took for each of its ids
	lastAnswered time.Time     // the latest start of a query that has been answered
	timedOutAt   time.Time
	cutOff       time.Duration        // how long the batch had run that timed out then
	slow         map[string]time.Time // when each id was last slow
}

// NewHistory returns the history of a dataset with these settings.
func NewHistory(timeout time.Duration, maxBatch int) *History {
	return &History{timeout: timeout, maxBatch: maxBatch, size: firstBatchSize}
}

// BatchSize returns how many ids the next query may have.
func (h *History) BatchSize() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.size
}

// Bytes returns what the values of so many ids are expected to take.
func (h *History) Bytes(ids int) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return ids * h.bytes
}

// Fitting returns how many ids a query may have that should take no longer than limit. That is at least one.
// It counts no fixed cost for a query, since a slow start can make most of the ids' cost look like one.
func (h *History) Fitting(limit time.Duration) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return max(1, min(h.size, int(limit/max(h.average, 1))))
}

// allowance returns how much longer than one id a batch should take. It needs h.mu.
func (h *History) allowance() time.Duration {
	if time.Since(h.timedOutAt) < slowFor { // The database may have a shorter timeout than ours.
		return min(h.timeout/16, h.cutOff/2)
	}
	return h.timeout / 16
}

// overdue reports whether a query has run for far longer than the others. When the whole
// database stalls they are all slow, so one that began after since must have been answered.
func (h *History) overdue(began, since time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return time.Since(began) > 2*(h.alone+h.allowance()) && h.lastAnswered.After(since)
}

// answeredSince reports whether a query that began after t has been answered.
func (h *History) answeredSince(t time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lastAnswered.After(t)
}

// answered records a query that has just given values of that many bytes.
func (h *History) answered(ids []string, bytes int, began time.Time) {
	n, took := len(ids), max(time.Since(began), time.Microsecond)
	if n == 1 && h.overdue(began, began) {
		h.markSlow(ids[0]) // It says nothing about the other ids.
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if began.After(h.lastAnswered) {
		h.lastAnswered = began
	}
	// One id does not show what a second would add, so it counts as if that were as much again.
	each := took
	if n == 1 {
		h.alone = took
		delete(h.slow, ids[0])
	} else {
		h.alone = min(h.alone, took)
		each = max((took-h.alone)/time.Duration(n-1), 1)
	}
	h.average, h.bytes = took/time.Duration(n), bytes/n
	fits := max(1+int(h.allowance()/each), 3-n) // After one id, two are tried.
	inProportion := func(limit time.Duration) int { return int(time.Duration(n) * limit / took) }
	safe := inProportion(h.timeout * 9 / 10)
	// The query of one id may also have paid for a new connection. That can hide the cost of a few more ids, but not of many.
	credible := max(inProportion(h.alone+h.allowance()), 2*n*n)
	h.size = max(1, min(fits, credible, max(safe, n), max(h.size, n*growth), batchBytes*n/max(bytes, 1), h.maxBatch))
}

// timedOut records a query that has just been given up.
func (h *History) timedOut(ids []string, began time.Time) {
	if len(ids) == 1 {
		h.markSlow(ids[0])
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.size, h.timedOutAt, h.cutOff = min(h.size, max(1, len(ids)/pieces)), time.Now(), time.Since(began)
}

// markSlow keeps an id out of other ids' batches for a while.
func (h *History) markSlow(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.slow == nil || len(h.slow) >= maxSlowIDs {
		h.slow = map[string]time.Time{}
	}
	h.slow[strings.Clone(id)] = time.Now()
}

func (h *History) isSlow(id string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	at, ok := h.slow[id]
	return ok && time.Since(at) < slowFor
}
