package reader

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/load"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// How long the local cache keeps an answer that has no envelope of its own.
const (
	transientLife = time.Second
	// rejectionLife is for the Bloom filter's answers. It is short because a new row must
	// show within 250 ms, even if the change feed has paused the filter meanwhile.
	rejectionLife = 80 * time.Millisecond
)

// acceptResult answers a read from a result of the load path, or else records what it needs next.
func (r *Reader[K, V]) acceptResult(ctx context.Context, rd *read[K, V], result flight.Result) {
	rd.provisional = result.Status == flight.Provisional
	switch result.Status {
	case flight.Stored, flight.Provisional:
		r.accept(ctx, rd, result.Raw, FromLoad, r.clock.Now())
	case flight.Found:
		r.accept(ctx, rd, result.Raw, FromRedis, r.clock.Now())
	case flight.Unstored:
		r.acceptUnstored(rd, result.Raw)
	case flight.Skipped:
	}
}

// accept answers a read from an envelope, or else records in its request what load it
// needs. The load path has checked a load's envelope already, so that is served
// whatever its age.
func (r *Reader[K, V]) accept(ctx context.Context, rd *read[K, V], raw string, source Source, now envelope.Time) {
	rd.request.Seen = 0
	if raw == "" {
		return
	}
	h, payload, err := envelope.Open(raw)
	if err != nil {
		r.discard(ctx, rd, raw, err)
		return
	}
	s := r.data.State.Judge(&h, now)
	if source == FromRedis && h.Absent && !s.State.Servable() && !s.State.Invalidated() {
		return // The marker has expired, and is still there only for those who waited for it.
	}
	tooOld := rd.request.Latest && (rd.request.Force || !s.State.Servable() || !load.Unmarked(&h, r.data.State.Generation()))
	if source == FromRedis && (s.State.Dead() || tooOld) {
		rd.request.Seen = h.Loaded
		if !s.State.Invalidated() && now >= h.ExtendAt() {
			r.revalidator.ask(rd.request.ID, &h, s) // it has been read, so it must not be swept
		}
		return
	}
	hasWork := (source == FromRedis && (s.Due || s.LagFrom != 0)) || now >= h.ExtendAt()
	e, err := r.decode(h, payload)
	switch {
	case errors.Is(err, ErrSchema):
		rd.request.Seen = h.Loaded
		r.reloadMismatch(ctx, rd, e, now)
		return
	case err != nil:
		r.discard(ctx, rd, raw, err)
		return
	case source == FromRedis && !s.State.Servable():
		rd.request.Seen, rd.lastResort = h.Loaded, answer[V]{entry: e, source: source}
	case source == FromRedis && s.Late && r.waitsForLate(rd.request.ID, &h):
		rd.request, rd.lastResort, rd.late = replacing(rd.request.ID, &h), answer[V]{entry: e, source: source}, true
		return
	default:
		rd.answer = answer[V]{entry: e, source: source}
		e.provisional.Store(rd.provisional && source == FromLoad)
		checkAt := nextCheck(&h, s, now)
		if rd.unasked && hasWork {
			checkAt = 0 // Its first read must see to that.
		}
		if r.local != nil {
			r.keep(rd, checkAt, len(payload))
		}
	}
	if hasWork && !rd.unasked {
		r.revalidator.ask(rd.request.ID, &h, s)
	}
}

// acceptUnstored answers a read from an outdated reader's own load. Redis cannot
// confirm it later, so it is kept only for a moment, and any announcement ends it.
func (r *Reader[K, V]) acceptUnstored(rd *read[K, V], raw string) {
	r.data.Reporter.Log.Warn("the fleet has another definition of the dataset, so this reader stores none of its loads")
	h, payload, _ := envelope.Open(raw) // this process has just sealed it
	e, _ := r.decode(h, payload)
	e.transient, rd.answer = true, answer[V]{entry: e, source: FromLoad}
	if r.local != nil {
		r.keep(rd, r.clock.Now().Add(min(transientLife, h.TTL)), len(payload))
	}
}

// decode always returns an entry, which holds the error too.
func (r *Reader[K, V]) decode(h envelope.Header, payload string) (*entry[V], error) {
	e, ok := r.spare.Get().(*entry[V])
	if !ok {
		e = new(entry[V])
	}
	e.header = h
	if h.Absent && payload == codec.Nil {
		e.err = ErrNotFound
		return e, nil
	}
	var err error
	e.value, err = r.values.Decode(payload)
	if err != nil {
		e.err = fmt.Errorf("read %s: %w", r.name, load.ReadError{Err: err})
	}
	return e, err
}

// discard removes a damaged envelope, so that it is loaded again. It leaves another
// program's key alone, and the load then reports that.
func (r *Reader[K, V]) discard(ctx context.Context, rd *read[K, V], raw string, cause error) {
	if !errors.Is(cause, envelope.ErrForeign) {
		r.data.Reporter.Log.Warn("reloading a damaged envelope", "key", r.data.Entries.Key(rd.request.ID), "error", cause)
		rd.err = r.data.Entries.Discard(ctx, rd.request.ID, raw)
	}
}

// reloadMismatch handles a value that does not fit the type. A newer loader may fix
// that, so the fleet reloads the key once per TTL, and again when another definition
// has taken over; after that the error stands.
func (r *Reader[K, V]) reloadMismatch(ctx context.Context, rd *read[K, V], e *entry[V], now envelope.Time) {
	if r.data.Loader.Outdated() {
		rd.request.Force = true // its own loader gives what its type needs
		return
	}
	at, first, err := r.data.Entries.NoteMismatch(ctx, rd.request.ID, r.data.State.Generation().Current, e.header.TTL)
	if err != nil || rd.request.After != 0 || e.header.Begun > at {
		r.serveTransient(rd, e, fromNowhere, now.Add(transientLife))
		return
	}
	rd.request.After = at
	if first && !r.data.Loader.CanLoad() {
		// A refresher passes over a fresh value.
		_, rd.err = r.data.Changer.MarkStale(ctx, []string{rd.request.ID})
	}
}

func (r *Reader[K, V]) serveTransient(rd *read[K, V], e *entry[V], source Source, until envelope.Time) {
	e.transient, rd.answer = true, answer[V]{entry: e, source: source}
	if r.local != nil {
		r.keep(rd, until, 0)
	}
}

// keep puts a read's answer in the local cache.
func (r *Reader[K, V]) keep(rd *read[K, V], checkAt envelope.Time, payloadSize int) {
	e, id := rd.entry, rd.request.ID
	e.checkAt.Store(int64(checkAt))
	e.weight = uint32(min(entryOverhead+len(id)+r.values.Size(&e.value, payloadSize), math.MaxInt32))
	r.local.fill(rd.key, id, rd.registration, e, rd.offline, func() bool {
		return r.data.Changer.Pending(id) || (!e.provisional.Load() && r.data.Loader.Storing(id) != nil)
	})
}
