package rebuild

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/breaker"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// errTimeout means that the loader took longer than the dataset's timeout.
var errTimeout = errors.New("the load timed out")

const (
	// maxFruitless is how many ids, picked at random, must fail by themselves,
	// with none succeeding, before the fault counts as everybody's.
	maxFruitless = 12
	// abandonAfter is how long a loader may outlast its context.
	abandonAfter = time.Second
	// backgroundClassPatience is how long background work holds its leases while it waits for the guard.
	backgroundClassPatience = time.Second
)

// load queries a batch and publishes it. It halves a batch that fails for no
// general reason, so that one bad id fails no other.
func (r *round) load(ctx context.Context, flights []*flight) {
	fruitless, answered := 0, false
	for pending := [][]*flight{flights}; len(pending) > 0; {
		batch := pending[len(pending)-1]
		pending = pending[:len(pending)-1]

		leave, err := r.enter(ctx)
		if r.class == backgroundClass && errors.Is(err, guard.ErrBusy) {
			// A reader elsewhere may be waiting for one of these leases, and would pass the guard.
			r.release(ctx, batch, make([]error, len(batch)))
			time.AfterFunc(3*maxPause, func() { r.again(batch) })
			continue
		} else if err != nil {
			r.giveUp(ctx, batch, err)
			continue
		}
		began := r.Store.Now()
		payloads, err := r.query(ctx, ids(batch))

		failed, partial := err.(dataset.KeyErrors[string])
		partial = partial && payloads != nil
		switch several := len(batch) > 1 && ctx.Err() == nil; {
		case err == nil || partial:
			answered = true
			r.publish(ctx, batch, payloads, failed, began)
		case several && errors.Is(err, errTimeout):
			r.release(ctx, batch, make([]error, len(batch)))
			r.again(batch) // in smaller batches
		case several && !breaker.SourceDown(err) && (answered || fruitless < maxFruitless):
			rand.Shuffle(len(batch), func(i, j int) { batch[i], batch[j] = batch[j], batch[i] })
			pending = append(pending, batch[len(batch)/2:], batch[:len(batch)/2])
		default:
			fruitless++
			r.giveUp(ctx, batch, err)
		}
		leave()
	}
}

// enter passes the guard.
func (r *round) enter(ctx context.Context) (leave func(), err error) {
	patience := r.Dataset.Timeout
	if r.class == backgroundClass {
		patience = backgroundClassPatience
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if r.class == alone {
		leave, err = r.Gate.EnterAlone(ctx)
	} else {
		leave, err = r.Gate.Enter(ctx, r.urgent.Load)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopGathering()
	return leave, err
}

// query calls the loader, and tells the breaker, the batch size and the observer how that went.
func (r *round) query(ctx context.Context, ids []string) (map[string][]byte, error) {
	limited, cancel := context.WithTimeout(ctx, r.Dataset.Timeout)
	defer cancel()
	began := time.Now()
	payloads, err := r.callLoader(limited, ids)
	took := time.Since(began)
	if err != nil && ctx.Err() != nil {
		return nil, store.ErrClosed
	}

	outcome := dataset.QueryFailed
	switch _, partial := err.(dataset.KeyErrors[string]); {
	case err == nil || (partial && payloads != nil):
		outcome = dataset.QueryDone
		r.resize(len(ids), took, false)
		r.Gate.Report(nil)
	case limited.Err() != nil || errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("%w after %v", errTimeout, took.Round(time.Millisecond))
		r.resize(len(ids), took, true)
		if len(ids) == 1 {
			r.Gate.Report(err)
		}
	case breaker.SourceDown(err):
		r.Gate.Report(err)
	default:
		r.Gate.Report(nil)
	}
	r.Count(outcome, 1)
	r.Observe(dataset.QueryTime, took.Seconds())
	return payloads, err
}

// callLoader survives a loader that panics, or that ignores its context.
func (r *round) callLoader(ctx context.Context, ids []string) (map[string][]byte, error) {
	type reply struct {
		payloads map[string][]byte
		err      error
	}
	done := make(chan reply, 1)
	go func() {
		rep := reply{err: errors.New("the loader ended its goroutine")}
		defer func() {
			if cause := recover(); cause != nil {
				rep.err = fmt.Errorf("the loader panicked: %v", cause)
				r.Log.Error("a loader panicked", "dataset", r.Dataset.Name, "panic", cause, "stack", string(debug.Stack()))
			}
			done <- rep
		}()
		rep.payloads, rep.err = r.Dataset.Load(ctx, ids)
	}()
	select {
	case rep := <-done:
		return rep.payloads, rep.err
	case <-ctx.Done():
	}
	select {
	case rep := <-done:
		return rep.payloads, rep.err
	case <-time.After(abandonAfter):
		return nil, ctx.Err()
	}
}

func (r *round) giveUp(ctx context.Context, flights []*flight, err error) {
	r.giveUpEach(ctx, flights, slices.Repeat([]error{err}, len(flights)))
}

// giveUpEach fails flights, here and for those who wait in other processes.
func (r *round) giveUpEach(ctx context.Context, flights []*flight, errs []error) {
	switch {
	case len(flights) == 0:
		return
	case ctx.Err() != nil || errors.Is(errs[0], redisconn.ErrRedis):
		// The fault is this process's own, so others should try.
		r.release(ctx, flights, make([]error, len(flights)))
	default:
		r.release(ctx, flights, errs)
	}
	r.report(ctx, flights, errs[0])
	r.finish(flights, func(i int) Result { return Result{Err: errs[i]} })
}

func (r *round) giveUpUnleased(ctx context.Context, flights []*flight, err error) {
	r.report(ctx, flights, err)
	r.fail(flights, err)
}

func (r *round) report(ctx context.Context, flights []*flight, err error) {
	if ctx.Err() == nil {
		r.Count(dataset.KeyFailed, len(flights))
		r.Log.Warn("could not load", "dataset", r.Dataset.Name, "ids", len(flights), "first_id", flights[0].id, "error", err)
	}
}

func (r *round) release(ctx context.Context, flights []*flight, errs []error) {
	if r.class != alone && len(flights) > 0 {
		_ = r.Data.Release(context.WithoutCancel(ctx), r.token, ids(flights), errs, r.Dataset.TTL) // or they expire
	}
}
