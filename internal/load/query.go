package load

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/dataset"
)

var (
	// errTimeout means that the loader took longer than the dataset's timeout.
	errTimeout = errors.New("the load timed out")
	// errSplit ends a query of several ids, one of which holds up the others.
	errSplit = errors.New("the batch is being split")
	// errGoexit stands for the result of a loader that never returned.
	errGoexit = errors.New("the loader ended its goroutine")
	// errGiveWay ends the query of a slow id whose place a reader needs.
	errGiveWay = errors.New("the slow query gives way")
)

const (
	// watchPeriod is how often a running query is looked after.
	watchPeriod = 100 * time.Millisecond
	// abandonAfter is how long a loader may outlast its timeout.
	abandonAfter = time.Second
)

// query is one call of the loader.
type query struct {
	loader  *Loader
	flights []*flight
	began   time.Time
	cancel  context.CancelCauseFunc
	ended   atomic.Bool
	nested  sync.Map // the *batchQueue of the loader's own reads, by *Loader

	// Only for the stand-in of a query in another process; see nested.go.
	remoteKey    string
	remoteCaller *query
}

type queryResult struct {
	payloads map[string][]byte
	failed   dataset.KeyErrors[string]
	err      error
}

// isGeneral reports whether an error would fail any ids, so that halving the batch would not help.
func isGeneral(err error) bool {
	return guard.SourceDown(err) || errors.Is(err, guard.ErrBreakerOpen) || errors.Is(err, guard.ErrBusy) || errors.Is(err, redisconn.ErrRedis)
}

// query calls the loader, and tells the breaker, the history and the observer how that went.
func (l *Loader) query(ctx context.Context, b *batch, flights []*flight) (map[string][]byte, map[string]error, error) {
	if err := l.awaitTurn(ctx, b); err != nil {
		return nil, nil, err
	}
	cancellable, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	q := &query{loader: l, flights: flights, began: time.Now(), cancel: cancel}
	limited, stop := context.WithTimeout(withQuery(cancellable, q), l.dataset.Timeout)
	defer stop()
	r := l.callLoader(ctx, limited, b, q)
	took := time.Since(q.began)

	outcome := dataset.QueryFailed
	switch {
	case r.err != nil && ctx.Err() != nil:
		return nil, nil, background.ErrClosed
	case ctx.Err() == nil && cancellable.Err() != nil:
		// Even a result without an error may be incomplete now.
		r.err = context.Cause(cancellable)
	case r.err == nil:
		outcome = dataset.QueryDone
		l.history.answered(flights, r.payloads, q.began, took)
		l.breaker.Report(nil)
	case limited.Err() != nil || errors.Is(r.err, context.DeadlineExceeded):
		r.err = fmt.Errorf("%w after %v", errTimeout, took.Round(time.Millisecond))
		l.history.timedOut(flights, took)
		// If a later query has been answered, the id is slow and the database is well.
		if len(flights) == 1 && !l.history.answeredSince(q.began) {
			l.breaker.Report(r.err)
		}
	case guard.SourceDown(r.err) && !errors.Is(r.err, errCycle):
		l.breaker.Report(r.err)
	default:
		l.breaker.Report(nil)
	}
	l.reporter.Count(outcome, 1)
	l.reporter.Observe(dataset.QueryTime, took.Seconds())
	return r.payloads, r.failed, r.err
}

// awaitTurn returns when the batch may run a query. Its place covers the first,
// and each further one counts towards the rate limit too.
func (l *Loader) awaitTurn(ctx context.Context, b *batch) error {
	if ctx.Err() != nil {
		return background.ErrClosed
	}
	if b.refusal != nil {
		return b.refusal
	}
	if err := l.breaker.Allow(); err != nil {
		return err
	}
	if b.queries++; b.queries == 1 {
		return nil
	} else if l.isOffline() {
		return l.guard.AwaitOfflineRate(ctx)
	}
	for began := time.Now(); ; {
		l.renew(b)
		if err := b.place.AwaitRate(ctx, pollPeriod); !errors.Is(err, guard.ErrBusy) || time.Since(began) > l.dataset.Timeout {
			return err
		}
	}
}

// callLoader survives a loader that panics, or that ignores its context.
func (l *Loader) callLoader(process, ctx context.Context, b *batch, q *query) queryResult {
	defer q.ended.Store(true)
	done, asked := make(chan queryResult, 1), ids(q.flights)
	go func() {
		background.GrowStack()
		r := queryResult{err: errGoexit}
		defer func() {
			if cause := recover(); cause != nil {
				r.err = fmt.Errorf("the loader panicked: %v", cause)
				l.reporter.Log.Error("a loader panicked", "panic", cause, "stack", string(debug.Stack()))
			}
			done <- r
		}()
		r.payloads, r.failed, r.err = l.dataset.LoadBatch(ctx, asked)
	}()
	watch := time.NewTicker(watchPeriod)
	defer watch.Stop()
	for {
		select {
		case r := <-done:
			return r
		case <-watch.C:
		}
		if process.Err() != nil || time.Since(q.began) > l.dataset.Timeout+abandonAfter {
			return queryResult{err: ctx.Err()}
		}
		l.renew(b)
		if ctx.Err() == nil {
			q.checkForCycle()
			l.checkOverdue(process, b, q)
		}
	}
}

// renew extends the batch's leases and its place in the guard. It ignores errors,
// since publish finds out if a lease was lost.
func (l *Loader) renew(b *batch) {
	if b.place != nil && time.Since(b.renewedAt) >= fleet.Heartbeat {
		b.renewedAt = time.Now()
		// Each goes by itself, since on a cluster one master may be down.
		ctx, place := l.conn.Tasks.Context(), b.place.RenewStep()
		var both sync.WaitGroup
		both.Go(func() { _ = l.conn.Run(ctx, place) })
		_ = l.conn.Run(ctx, l.entries.RenewStep(b.token, ids(b.leased)))
		both.Wait()
	}
}

// checkOverdue keeps a slow id from delaying other readers. A query of several
// ids is split, until the slow one is alone. That one then counts as slow in
// the guard, which keeps such queries from taking every place.
//
// A query is overdue if it takes far longer than others have. But when the whole
// database stalls, more queries would only make it worse. So a later query must have
// been answered. Failing that, a batch is split once after a quarter of the timeout,
// and its pieces are not split again.
func (l *Loader) checkOverdue(ctx context.Context, b *batch, q *query) {
	took, since, isPiece := time.Since(q.began), q.began, !b.queue.since.IsZero()
	if isPiece {
		since = b.queue.since
	}
	if took < l.history.overdueAfter(len(q.flights)) || (!l.history.answeredSince(since) && (isPiece || took < l.dataset.Timeout/4)) {
		return
	}
	if len(q.flights) == 1 {
		if b.place != nil && b.place.Demote(ctx) {
			l.history.markSlow(q.flights[0].id)
			q.cancel(errGiveWay)
		}
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.ContainsFunc(q.flights, func(f *flight) bool { return f.home.class != guard.Background }) {
		q.cancel(errSplit)
	}
}
