package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/command/result"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/load"
	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/store"
)

// change answers a refresh or an invalidation. It goes through the reader's own
// parts, so that once it has answered, this gateway reads nothing older.
func (e *endpoint) change(ctx context.Context, w http.ResponseWriter, r *http.Request, verb string) {
	ids, wait, err := e.parseChange(w, r)
	if err == nil && wait && verb != "refresh" {
		err = errWait
	}
	if err != nil {
		refuseRequest(w, err)
		return
	}
	var done any
	// A client that hangs up has still committed its write, so its change must not stop halfway.
	switch detached := context.WithoutCancel(ctx); {
	case !e.sharesKey():
		err = fmt.Errorf("the key is (%s) in the gateway's file, and (%s) in the refreshers'", e.key, e.data.State.State().Key)
	case wait:
		done, err = e.reload(detached, ids)
	case verb == "refresh":
		done, err = e.enqueue(detached, ids)
	default:
		done, err = e.invalidate(detached, ids)
	}
	if err != nil {
		e.log.Warn("a change failed", "change", verb, "error", err)
		sendError(w, http.StatusServiceUnavailable, err.Error()) // the client has the token
		return
	}
	e.data.Reporter.CountMarks("", report.KeyByHand, len(ids))
	sendJSON(w, http.StatusOK, done)
}

// parseChange returns each id once. If any is bad, it returns none.
func (e *endpoint) parseChange(w http.ResponseWriter, r *http.Request) (ids []string, wait bool, err error) {
	request, err := readBody(w, r)
	if err != nil {
		return nil, false, err
	}
	if len(e.key) == 0 && len(request.IDs) == 0 {
		request.IDs = []jsonID{""}
	}
	if err := checkCount(len(request.IDs), exampleBody); err != nil {
		return nil, false, err
	}
	if err := memory.AccountOf(r.Context()).Take(len(request.IDs) * idBytes); err != nil {
		return nil, false, err
	}
	ids = make([]string, len(request.IDs))
	for i, text := range request.IDs {
		if ids[i], err = e.key.Parse(string(text)); err != nil {
			return nil, false, err
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), request.Wait, nil
}

// sharesKey reports whether an id means to the refreshers what it means here.
func (e *endpoint) sharesKey() bool {
	state := e.data.State.State()
	return len(state.Refreshers) == 0 || state.Key.Matches(e.key)
}

func (e *endpoint) invalidate(ctx context.Context, ids []string) (result.Invalidated, error) {
	marked, err := e.data.Changer.Invalidate(ctx, ids)
	failures := e.failuresOf(marked)
	return result.Invalidated{Dataset: e.name, Invalidated: len(ids) - failures.Failed, Failures: failures}, err
}

func (e *endpoint) enqueue(ctx context.Context, ids []string) (result.Queued, error) {
	marked, err := e.data.Refresh(ctx, engine.PriorityOf(len(ids)), ids)
	failures := e.failuresOf(marked)
	return result.Queued{Dataset: e.name, Queued: len(ids) - failures.Failed, Refreshers: len(e.data.State.State().Refreshers), Failures: failures}, err
}

// reload waits at most the dataset's timeout for each 500 ids. For a ranking that
// limits only each piece of a build, so it waits as long as a build may take.
func (e *endpoint) reload(ctx context.Context, ids []string) (result.Reloaded, error) {
	done := result.Reloaded{Dataset: e.name, Failures: result.NoFailures()}
	timeout := e.data.Loader.Timeout() * time.Duration(1+(len(ids)-1)/cachekey.MaxBatch)
	if e.isRanking() {
		timeout = spec.MaxBuild
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	outcomes, err := e.data.Reload(ctx, engine.PriorityOf(len(ids)), ids)
	for i, outcome := range outcomes {
		switch {
		case errors.Is(outcome.Err, load.ErrNoRefresher):
			return done, outcome.Err
		case outcome.Err != nil && ctx.Err() != nil:
			return done, fmt.Errorf("not done within the timeout of %v; what is queued still runs", timeout)
		case outcome.Err != nil:
			done.Add(result.Failure{ID: e.key.Format(ids[i]), Error: outcome.Err.Error()})
		default:
			done.Count(outcome)
		}
	}
	return done, err
}

func (e *endpoint) failuresOf(marked []store.Marked) result.Failures {
	failures := result.NoFailures()
	for _, m := range marked {
		if m.Err != nil {
			failures.Add(result.Failure{ID: e.key.Format(m.ID), Error: m.Err.Error()})
		}
	}
	return failures
}
