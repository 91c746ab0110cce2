package flight

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/everwarm/everwarm/internal/background"
)

const (
	// pieces is how many batches one is split into.
	pieces = 8
	// maxFruitless ends the splitting of a failed batch. Once this many of its ids have each
	// failed alone, and none has succeeded, the rest fail too.
	maxFruitless = 12
	// maxGather is the longest that a running query keeps its queue's next batch from starting.
	// A query costs as much as ten of its ids, so it pays to let a quick one end first.
	maxGather = 5 * time.Millisecond
	// watchPeriod is how often a running query is looked after.
	watchPeriod = 100 * time.Millisecond
	// abandonAfter is how long a loader may outlast its timeout.
	abandonAfter = time.Second
)

var (
	// ErrSplit ends a query of several ids, one of which may be holding up the others.
	ErrSplit = errors.New("the batch is being split")
	// ErrTimeout means that the loader took longer than the dataset's timeout.
	ErrTimeout = errors.New("the load timed out")
	// ErrStalled comes with an ErrTimeout that nothing explains but a database in trouble.
	ErrStalled = errors.New("no later query has been answered")

	errGoexit = errors.New("the loader ended its goroutine")
)

// PanicError is the failure of a loader that panicked.
type PanicError struct {
	Cause any
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprint("the loader panicked: ", e.Cause) }

// split is shared by all the pieces of a batch. Scheduler.mu guards what changes.
type split struct {
	began     time.Time
	fruitless int  // ids that have failed alone
	answered  bool // some piece has succeeded
}

// A Loader runs one query, and returns how many bytes its values take.
type Loader func(ctx context.Context, ids []string) (bytes int, err error)

// Query calls load for the batch's loading flights, and calls keepAlive now and then while
// that runs. It survives a loader that panics, or that ignores its context. So after an
// error, load may still be running.
func (b *Batch) Query(ctx context.Context, load Loader, keepAlive func()) error {
	history, ids := b.scheduler.cfg.History, IDs(b.loading)
	stoppable, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	q := &query{batch: b, ids: ids, began: time.Now(), stop: stop}
	limited, cancel := context.WithTimeout(context.WithValue(stoppable, queryKey{}, q), b.scheduler.cfg.Limit)
	defer cancel()
	bytes, err := q.run(limited, load, keepAlive)

	timedOut := err != nil && (limited.Err() != nil || errors.Is(err, context.DeadlineExceeded))
	switch {
	case ctx.Err() != nil:
		return background.ErrClosed
	case stoppable.Err() != nil: // Even a result without an error may be incomplete now.
		return context.Cause(stoppable)
	case timedOut:
		err = fmt.Errorf("%w after %v", ErrTimeout, time.Since(q.began).Round(time.Millisecond))
		if len(ids) == 1 && !history.isSlow(ids[0]) && !history.answeredSince(q.began) {
			err = fmt.Errorf("%w, and %w", err, ErrStalled)
		}
		history.timedOut(ids, q.began)
	case err == nil:
		history.answered(ids, bytes, q.began)
	}
	b.lock()
	defer b.unlock()
	if origin := b.queue.split; origin != nil && err == nil {
		origin.answered = true
	} else if origin != nil && len(ids) == 1 {
		origin.fruitless++
	}
	return err
}

// Splittable reports whether the loading flights may fare better in smaller batches.
func (b *Batch) Splittable() bool {
	b.lock()
	defer b.unlock()
	origin := b.queue.split
	return len(b.loading) > 1 && (origin == nil || origin.answered || origin.fruitless < maxFruitless)
}

// run calls load in another goroutine, and stops it with ErrSplit if it has several ids and is
// overdue. A batch is split once on the strength of earlier answers, which costs its ids little
// if the whole database has become slow. Its pieces need an answer that came after that split.
func (q *query) run(ctx context.Context, load Loader, keepAlive func()) (int, error) {
	defer q.ended.Store(true)
	type result struct {
		bytes int
		err   error
	}
	done := make(chan result, 1)
	go func() {
		background.GrowStack()
		r := result{err: errGoexit}
		defer func() {
			if cause := recover(); cause != nil {
				r.err = &PanicError{cause, debug.Stack()}
			}
			done <- r
		}()
		r.bytes, r.err = load(ctx, q.ids)
	}()
	cfg, watch := &q.batch.scheduler.cfg, time.NewTicker(maxGather)
	defer watch.Stop()
	var since time.Time
	if origin := q.batch.queue.split; origin != nil {
		since = origin.began
	}
	for {
		select {
		case r := <-done:
			return r.bytes, r.err
		case <-watch.C:
		}
		watch.Reset(watchPeriod)
		q.batch.lock()
		q.batch.gathering = false
		q.batch.unlock()
		if cfg.Life.Err() != nil || time.Since(q.began) > cfg.Limit+abandonAfter {
			return 0, context.DeadlineExceeded
		}
		if len(q.ids) > 1 && len(done) == 0 && cfg.History.overdue(q.began, since) {
			q.stop(ErrSplit)
		}
		keepAlive()
	}
}

// IDs returns the ids of flights.
func IDs(flights []*Flight) []string {
	ids := make([]string, len(flights))
	for i, f := range flights {
		ids[i] = f.ID
	}
	return ids
}
