package load

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// ReadError marks the error of a read. If a loader passes it on, it is about the key that
// the loader read, and says nothing of the loader's own database, whatever it wraps.
type ReadError struct{ Err error }

func (e ReadError) Error() string { return e.Err.Error() }
func (e ReadError) Unwrap() error { return e.Err }

func isReadError(err error) bool {
	_, is := errors.AsType[ReadError](err)
	return is
}

// isDeferred reports whether the loader has left an id for the next batch.
func isDeferred(err error) bool { return errors.Is(err, codec.ErrBatchFull) }

// nextQuery returns how many ids the next query may have. If the breaker would refuse it, it
// returns that refusal and the largest size, so that a long queue fails in few round trips.
func (l *Loader) nextQuery() (size int, refusal error) {
	if refusal := l.breaker.Refusal(); refusal != nil {
		return cachekey.MaxBatch, refusal
	}
	return l.history.BatchSize(), nil
}

// outcome is what a query has made of its flights.
type outcome struct {
	split bool // one id may have made it fail or hang, so the batch must be split

	loaded []*flight.Flight
	sealed []string // the envelope of each
	failed []*flight.Flight
	errs   []error // the error of each
}

// query moves flights to loading, and runs their query unless nextQuery gave a refusal.
// header returns the header of the flight with an index, once the query has ended.
func (l *Loader) query(
	ctx context.Context, b *flight.Batch, flights []*flight.Flight, refusal error, keepAlive func(), header func(int) (envelope.Header, error),
) (o outcome) {
	b.Load(flights)
	payloads, failed, queryErr := l.callLoader(l.loaderContext(ctx, flights), b, refusal, keepAlive)
	if errors.Is(queryErr, flight.ErrSplit) {
		return outcome{split: true}
	}
	for i, f := range flights {
		var h envelope.Header
		var raw string
		err := cmp.Or(queryErr, failed[f.ID])
		if err == nil {
			h, err = header(i)
		}
		if err == nil {
			raw, err = l.seal(h, payloads[f.ID])
			delete(payloads, f.ID) // so that the batch is not held twice
		}
		if err == nil {
			o.loaded, o.sealed = append(o.loaded, f), append(o.sealed, raw)
		} else {
			o.failed, o.errs = append(o.failed, f), append(o.errs, err)
		}
	}
	return o
}

// loaderContext says how recent the loader's own reads of the cache must be. A watched value counts
// as right until the next commit marks it, so it must not be made from values that lag behind the last.
func (l *Loader) loaderContext(ctx context.Context, flights []*flight.Flight) context.Context {
	switch {
	case slices.ContainsFunc(flights, needsNewLoad):
		return WithLatest(ctx, false)
	case l.Dataset.Watched():
		return WithLatest(ctx, true)
	}
	return ctx
}

// needsNewLoad reports whether a flight has a Latest read for which no change feed has vouched.
func needsNewLoad(f *flight.Flight) bool {
	return slices.ContainsFunc(f.Waiters, func(w *flight.Waiter) bool { return w.Latest && w.Force })
}

// callLoader tells the breaker and the observer how the query went.
func (l *Loader) callLoader(ctx context.Context, b *flight.Batch, refusal error, keepAlive func()) (map[string][]byte, map[string]error, error) {
	if refusal == nil {
		refusal = l.breaker.Allow()
	}
	if refusal != nil {
		return nil, nil, refusal
	}
	var payloads map[string][]byte
	var failed map[string]error
	var readFailed atomic.Bool // A timeout takes the place of the loader's own error.
	began := time.Now()
	err := b.Query(ctx, func(ctx context.Context, ids []string) (bytes int, err error) {
		if l.Dataset.Boards != nil {
			payloads, failed, err = l.Boards.Build(ctx, l.Dataset, b.Token, ids)
		} else {
			payloads, failed, err = l.Dataset.LoadBatch(ctx, ids)
		}
		readFailed.Store(isReadError(err))
		for _, payload := range payloads {
			bytes += len(payload)
		}
		deferred := 0
		for _, err := range failed {
			if isDeferred(err) {
				deferred++
			}
		}
		return bytes * len(ids) / max(len(ids)-deferred, 1), err // The deferred ids are likely to be as large.
	}, keepAlive)
	if errors.Is(err, background.ErrClosed) && ctx.Err() != nil {
		return nil, nil, err
	}
	l.Reporter.Observe(dataset.QueryTime, time.Since(began).Seconds())
	if err == nil {
		l.Reporter.Count(dataset.QueryDone, 1)
		l.breaker.Report(nil)
		return payloads, failed, nil
	}

	l.Reporter.Count(dataset.QueryFailed, 1)
	if panicked, ok := errors.AsType[*flight.PanicError](err); ok {
		l.Reporter.Log.Error("a loader panicked", "panic", panicked.Cause, "stack", string(panicked.Stack))
	}
	switch {
	case readFailed.Load():
	case errors.Is(err, flight.ErrStalled), guard.SourceDown(err):
		l.breaker.Report(err)
		return nil, nil, err
	case !errors.Is(err, flight.ErrTimeout) && !errors.Is(err, flight.ErrSplit):
		l.breaker.Report(nil) // The database has answered, if only with an error.
	}
	if errors.Is(err, flight.ErrSplit) || b.Splittable() {
		return nil, nil, flight.ErrSplit
	}
	return nil, nil, err
}

// newHeader returns the header of a load that began at a time and took so long, with the dataset's
// policy. Its version suits a value that is not stored: whatever was stored meanwhile overtakes it.
func (l *Loader) newHeader(generation uint32, begun envelope.Time, took time.Duration) envelope.Header {
	ds, now := l.Dataset, begun.Add(took)
	return envelope.Header{
		Version: begun, Begun: begun, Loaded: now, Used: now, Generation: generation,
		TTL: ds.TTL + rand.N(ds.TTL/10), MaxStale: ds.MaxStale, Retain: ds.Retain,
	}
}

// seal returns the envelope of a payload, or an absent marker if the id has no row.
func (l *Loader) seal(h envelope.Header, payload []byte) (string, error) {
	if ds := l.Dataset; IsAbsent(ds.Rows, payload) {
		h.Absent, h.TTL, h.MaxStale, payload = true, ds.NullTTL, 0, []byte(AbsentPayload(ds.Rows))
	}
	return h.Seal(payload)
}

func answerAll(f *flight.Flight, r flight.Result) {
	for _, w := range f.Waiters {
		if !w.Answered() {
			w.Answer(r)
		}
	}
}

func (l *Loader) fail(ctx context.Context, flights []*flight.Flight, err error) {
	l.failEach(ctx, flights, slices.Repeat([]error{err}, len(flights)))
}

// failEach gives the waiters of each flight its error, unless that only defers it. It moves no flight.
func (l *Loader) failEach(ctx context.Context, flights []*flight.Flight, errs []error) {
	var failed []int
	for i, f := range flights {
		if !isDeferred(errs[i]) {
			failed = append(failed, i)
			answerAll(f, flight.Result{Err: errs[i]})
		}
	}
	if len(failed) > 0 && ctx.Err() == nil {
		failSpan(ctx, errs[failed[0]])
		l.Reporter.Count(dataset.KeyFailed, len(failed))
		l.Reporter.Log.Warn("could not load", "ids", len(failed), "first_id", flights[failed[0]].ID, "error", errs[failed[0]])
	}
}
