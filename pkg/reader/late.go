package reader

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// fromLateLoad waits briefly for new values of the keys that lag by more than MaxLag.
// A read that gets none keeps its old value.
func (r *Reader[K, V]) fromLateLoad(ctx context.Context, reads []read[K, V], c *call) {
	var late []*read[K, V]
	var requests []flight.Request
	for i := range reads {
		if rd := &reads[i]; rd.late {
			late, requests = append(late, rd), append(requests, rd.request)
		}
	}
	if len(late) == 0 {
		return
	}
	if c.lateDeadline.IsZero() {
		c.lateDeadline = time.Now().Add(patience)
	}
	results := r.data.Loader.AwaitRead(ctx, c.lateDeadline, requests)
	if ctx.Err() == nil {
		r.waits.record(requests, results)
	}
	for i, rd := range late {
		old := rd.lastResort
		if results[i].Err == nil {
			r.acceptResult(ctx, rd, results[i])
		}
		if h, now := &old.entry.header, r.clock.Now(); rd.entry == nil || now.Sub(h.Used) > lately {
			r.revalidator.ask(rd.request.ID, h, r.data.State.Judge(h, now))
		}
		if rd.entry == nil {
			rd.answer, rd.err = old, nil
		}
	}
}

// waitsForLate reports whether a read of a late value should wait for its load. It should
// not if that is unlikely to help, so that outages and overload add no latency.
func (r *Reader[K, V]) waitsForLate(id string, h *envelope.Header) bool {
	loader := r.data.Loader
	nobodyLoads := !loader.CanLoad() && len(r.data.State.State().Refreshers) == 0
	slowToBuild := r.ranked && (h.Loaded.Sub(h.Begun) > patience || r.data.State.RebuildsPaused())
	if nobodyLoads || slowToBuild || r.data.Topic.CutOff() || loader.BreakerRefuses() {
		return false
	}
	worthwhile, probe := r.waits.verdict(id)
	if tasks := r.client.process.Conn.Tasks; probe {
		requests := []flight.Request{replacing(id, h)}
		tasks.Go(func() {
			r.waits.record(requests, loader.AwaitRead(tasks.Context(), time.Now().Add(patience), requests))
		})
	}
	return worthwhile
}

// replacing returns the request for any value that was loaded after the one with this header.
func replacing(id string, h *envelope.Header) flight.Request {
	return flight.Request{ID: id, Seen: h.Loaded, After: h.Begun, Value: true}
}

const (
	// maxRest is the longest time without a probe, and waitMemory how long a wait that ran out counts.
	maxRest    = 4 * time.Second
	waitMemory = 5 * time.Second
	// errorMemory is the longest that a load's error keeps the reads of its id from waiting.
	errorMemory = time.Second
)

// lateWaits says whether the loads of late values have been coming within patience.
//
// When a wait runs out, reads stop waiting for that key. When the next one runs out for another key, they
// stop waiting for any. A probe then waits in their place, in the background, until one is answered. One
// load may be quick where all of them together are not, so each relapse doubles the rest before the first probe.
//
// A load that fails in time has cost no wait. It may be of a bad row, so it counts only for its own key.
type lateWaits struct {
	mu       sync.Mutex
	suspect  *string // the last id whose wait ran out, unless it has been loaded since
	inARow   int     // for how many ids waits have run out since one was last answered
	ranOutAt time.Time
	rest     time.Duration
	probeAt  time.Time

	failed     map[string]bool // the ids whose loads have failed since failedFrom
	failedFrom time.Time
}

func (w *lateWaits) suspects(id string) bool { return w.suspect != nil && *w.suspect == id }

// verdict reports whether a read of an id should wait, and if not, whether it should start a probe.
func (w *lateWaits) verdict(id string) (wait, probe bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failed[id] && time.Since(w.failedFrom) < errorMemory {
		return false, false
	}
	if (w.inARow < 2 && !w.suspects(id)) || time.Since(w.ranOutAt) >= waitMemory {
		return true, false
	}
	probe = !time.Now().Before(w.probeAt)
	if probe {
		w.probeAt = time.Now().Add(patience)
	}
	return false, probe
}

// record takes the results of one wait, which counts once however many of its ids it has run out for.
func (w *lateWaits) record(requests []flight.Request, results []flight.Result) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.failedFrom) >= errorMemory {
		w.failed, w.failedFrom = map[string]bool{}, time.Now()
	}
	ranOut := -1
	for i, result := range slices.Backward(results) {
		if errors.Is(result.Err, context.DeadlineExceeded) {
			ranOut = i
		} else if result.Err != nil {
			w.failed[requests[i].ID] = true
		}
	}
	if ranOut < 0 {
		w.inARow = 0
		if slices.ContainsFunc(requests, func(r flight.Request) bool { return w.suspects(r.ID) }) {
			w.suspect = nil
		}
		return
	}
	if time.Since(w.ranOutAt) >= waitMemory {
		w.inARow, w.rest = 0, 0
	}
	id := requests[ranOut].ID
	repeated := w.inARow > 0 && w.suspects(id)
	w.suspect, w.ranOutAt = &id, time.Now()
	if repeated {
		return
	}
	w.inARow++
	if w.inARow == 2 {
		w.probeAt, w.rest = time.Now().Add(w.rest), min(max(2*w.rest, patience), maxRest)
	}
}
