package flight

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// A loader may itself read from the cache. Such a read finds the loader's query in its
// context. Its batch borrows that query's place in the guard, and must not wait, however
// indirectly, for an id that the query is loading. A cycle that runs through another
// process cannot be seen here. It ends when a batch is overdue, or with the timeout.

var errCycle = errors.New("the loader reads keys in a cycle")

// query is one call of the loader.
type query struct {
	batch *Batch
	ids   []string
	began time.Time
	stop  context.CancelCauseFunc
	ended atomic.Bool // set before its flights move on
}

type queryKey struct{}

// InLoader reports whether ctx comes from a loader's query.
func InLoader(ctx context.Context) bool { return runningQuery(ctx) != nil }

// runningQuery returns the query whose loader has this context, or nil.
func runningQuery(ctx context.Context) *query {
	if q, ok := ctx.Value(queryKey{}).(*query); ok && !q.ended.Load() {
		return q
	}
	return nil
}

// callers returns the queries whose loaders wait for this one, and whether it is still running.
func (q *query) callers() (callers []*query, running bool) {
	q.batch.lock()
	defer q.batch.unlock()
	if q.ended.Load() {
		return nil, false
	}
	now := time.Now()
	for _, f := range q.batch.loading {
		for _, w := range slices.Concat(f.Waiters, f.joined) {
			if w.call.query != nil && !w.abandoned(now) {
				callers = append(callers, w.call.query)
			}
		}
	}
	return callers, true
}

// chainTo returns queries that wait for each other, from one that loads a
// wanted key down to q. It returns nil if there is no such query.
func (q *query) chainTo(wanted map[string]bool, seen map[*query]bool) []*query {
	callers, running := q.callers()
	if seen[q] || !running {
		return nil
	}
	seen[q] = true
	if slices.ContainsFunc(q.ids, func(id string) bool { return wanted[q.batch.scheduler.cfg.Prefix+id] }) {
		return []*query{q}
	}
	for _, caller := range callers {
		if chain := caller.chainTo(wanted, seen); chain != nil {
			return append(chain, q)
		}
	}
	return nil
}

// breakCycle is called when parent has begun to wait for requests. If that closes a cycle
// in which some query has several ids, batching alone may be the cause, so that query is
// split. Otherwise the loader really reads in a cycle, and that is an error.
func (s *Scheduler) breakCycle(parent *query, requests []Request) error {
	if parent == nil {
		return nil
	}
	wanted := make(map[string]bool, len(requests))
	for _, r := range requests {
		wanted[s.cfg.Prefix+r.ID] = true
	}
	var keys []string
	for _, q := range parent.chainTo(wanted, map[*query]bool{}) {
		if len(q.ids) > 1 {
			q.stop(ErrSplit)
			return nil
		}
		keys = append(keys, q.batch.scheduler.cfg.Prefix+q.ids[0])
	}
	if len(keys) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s needs %s", errCycle, strings.Join(keys, " needs "), keys[0])
}
