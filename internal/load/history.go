package load

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/spec"
)

const (
	// firstBatchSize is a Go loader's batch size until a query has shown how large its values are.
	firstBatchSize = 8
	// growth is the most by which one answer multiplies the batch size.
	growth = 64
	// batchBytes is what the values of one batch should take together.
	batchBytes = 8 << 20

	// historyLife is how long a timeout or a slow id is remembered.
	historyLife = time.Minute
	maxSlowIDs  = 10_000
)

// history is what a dataset's queries have shown so far. It sizes batches so
// that none is too slow or too large merely because it was batched, and says
// how long a query should take. It is safe for concurrent use.
type history struct {
	dataset *spec.Dataset
	size    atomic.Int64
	typical atomic.Int64 // the moving average of a query's time; zero before the first answer
	anySlow atomic.Bool

	mu            sync.Mutex
	typicalIDs    float64       // the moving average of a query's ids
	alone         time.Duration // how long the last query of one id took
	linearAt      time.Time     // when a query last took that long for each of several ids
	lastAnswered  time.Time     // the latest start of a query that has been answered
	timedOutAt    time.Time
	timedOutAfter time.Duration
	slow          map[string]time.Time // when each id was last slow
}

func newHistory(ds *spec.Dataset) *history {
	h := &history{dataset: ds}
	if h.size.Store(int64(min(cmp.Or(ds.Batch, firstBatchSize), firstBatchSize))); ds.Linear {
		h.size.Store(1)
	}
	return h
}

func (h *history) batchSize() int { return int(h.size.Load()) }

func (h *history) typicalTime() (typical time.Duration, known bool) {
	typical = time.Duration(h.typical.Load())
	return typical, typical != 0
}

// overdueAfter returns how long a query of n ids may take before it counts as overdue.
func (h *history) overdueAfter(n int) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	expected := float64(h.typical.Load()) * max(1, float64(n)/max(h.typicalIDs, 1))
	return max(time.Duration(3*expected), h.dataset.Timeout/10, 250*time.Millisecond)
}

// answeredSince reports whether a query that began after t has been answered.
func (h *history) answeredSince(t time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lastAnswered.After(t)
}

func (h *history) answered(flights []*flight, payloads map[string][]byte, began time.Time, took time.Duration) {
	bytes, took := 1, max(took, time.Microsecond)
	for _, payload := range payloads {
		bytes += len(payload)
	}
	n := len(flights)
	wasSlow := n == 1 && h.isSlow(flights[0].id)
	if wasSlow && took >= h.overdueAfter(1) {
		h.markSlow(flights[0].id)
		return // it says nothing about the other ids
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if wasSlow {
		delete(h.slow, flights[0].id)
	}
	if began.After(h.lastAnswered) {
		h.lastAnswered = began
	}
	if typical, known := h.typicalTime(); known {
		h.typical.Store(int64(typical + (took-typical)/8))
		h.typicalIDs += (float64(n) - h.typicalIDs) / 8
	} else {
		h.typical.Store(int64(took))
		h.typicalIDs = float64(n)
	}

	// target is how long a batch should take. It is long unless the loader's time grows
	// with its ids, since smaller batches would otherwise gain little.
	target := h.dataset.Timeout * 3 / 4
	if h.isLinear(n, took) {
		target = h.dataset.Timeout / 8
	}
	// The database may have a shorter timeout than ours.
	if time.Since(h.timedOutAt) < historyLife {
		target = min(target, h.timedOutAfter/2)
	}
	size := int(min(float64(n)*float64(target)/float64(took), cachekey.MaxBatch))
	if took <= target {
		size = max(h.batchSize(), min(size, n*growth, h.dataset.Batch))
	}
	h.size.Store(int64(max(1, min(size, batchBytes*max(len(payloads), 1)/bytes))))
}

// isLinear records that a query of n ids took so long, and reports whether queries
// take time in proportion to their ids. A Go loader does not say so, but a slow one
// soon shows it. It needs h.mu.
func (h *history) isLinear(n int, took time.Duration) bool {
	if each := took / time.Duration(n); n == 1 {
		h.alone = took
	} else if h.alone >= h.dataset.Timeout/50 && (each-h.alone).Abs() < h.alone/8 {
		h.linearAt = time.Now()
	}
	return h.dataset.Linear || time.Since(h.linearAt) < historyLife
}

func (h *history) timedOut(flights []*flight, took time.Duration) {
	if len(flights) == 1 {
		h.markSlow(flights[0].id)
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.size.Store(int64(max(1, len(flights)/32)))
	h.timedOutAt, h.timedOutAfter = time.Now(), took
}

// markSlow keeps an id out of other ids' batches for a while.
func (h *history) markSlow(id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.slow == nil || len(h.slow) >= maxSlowIDs {
		h.slow = map[string]time.Time{}
	}
	h.slow[id] = time.Now()
	h.anySlow.Store(true)
}

func (h *history) isSlow(id string) bool {
	if !h.anySlow.Load() {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	at, ok := h.slow[id]
	return ok && time.Since(at) < historyLife
}
