package reader

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/redisconn"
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
		r.waits.record(results)
	}
	for i, rd := range late {
		old := rd.lastResort
		// The key is read, and may still need its load.
		r.revalidator.ask(rd.request.ID, &old.entry.header, r.data.State.Judge(&old.entry.header, r.clock.Now()))
		if results[i].Err == nil {
			r.acceptResult(ctx, rd, results[i])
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
	if nobodyLoads || r.data.Topic.CutOff() || loader.BreakerOpen() {
		return false
	}
	worthwhile, probe := r.waits.verdict()
	if tasks := r.client.process.Conn.Tasks; probe {
		requests := []flight.Request{replacing(id, h)}
		tasks.Go(func() { r.waits.record(loader.AwaitRead(tasks.Context(), time.Now().Add(patience), requests)) })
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
)

// lateWaits says whether the loads of late values have been ending within patience.
//
// After two waits in a row have run out, reads stop waiting. A probe then waits in their
// place, in the background, and reads wait again once it is answered. One load may be quick where
// all of them together are not, so each relapse doubles the rest before the first probe.
type lateWaits struct {
	mu       sync.Mutex
	ranOut   int // waits in a row
	ranOutAt time.Time
	rest     time.Duration
	probeAt  time.Time
}

func (w *lateWaits) stopped() bool { return w.ranOut >= 2 && time.Since(w.ranOutAt) < waitMemory }

// verdict reports whether a read should wait, and if not, whether it should start a probe.
func (w *lateWaits) verdict() (wait, probe bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.stopped() {
		return true, false
	}
	probe = !time.Now().Before(w.probeAt)
	if probe {
		w.probeAt = time.Now().Add(patience)
	}
	return false, probe
}

// record takes the results of one wait. A load that has failed quickly says nothing of the others.
func (w *lateWaits) record(results []flight.Result) {
	var loaded, ranOut bool
	for i := range results {
		err := results[i].Err
		loaded = loaded || err == nil
		ranOut = ranOut || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, redisconn.ErrRedis)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !ranOut {
		if loaded {
			w.ranOut = 0
		}
		return
	}
	if time.Since(w.ranOutAt) >= waitMemory {
		w.ranOut, w.rest = 0, 0
	}
	w.ranOut, w.ranOutAt = w.ranOut+1, time.Now()
	if w.ranOut == 2 {
		w.probeAt, w.rest = time.Now().Add(w.rest), min(max(2*w.rest, patience), maxRest)
	}
}
