package load

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A loader may itself read from the cache. Such a read finds the loader's query
// in its context. Its batch borrows that query's place in the guard, and must
// not wait, however indirectly, for an id that the query is loading.

// errCycle means that the loads of some keys wait for each other.
var errCycle = errors.New("the loader reads keys in a cycle")

type queryKey struct{}

func withQuery(ctx context.Context, q *query) context.Context {
	return context.WithValue(ctx, queryKey{}, q)
}

// runningQuery returns the query whose loader has this context, or nil.
func runningQuery(ctx context.Context) *query {
	if q, ok := ctx.Value(queryKey{}).(*query); ok && !q.ended.Load() {
		return q
	}
	return nil
}

// remoteChain returns stand-ins for the queries in other processes that wait for a
// request, one for each name in its path.
func remoteChain(path []string) (innermost *query) {
	for _, key := range path {
		innermost = &query{remoteKey: key, remoteCaller: innermost}
	}
	return innermost
}

// keys returns the Redis keys that the query loads.
func (q *query) keys() []string {
	if q.loader == nil {
		return []string{q.remoteKey}
	}
	keys := ids(q.flights)
	for i, id := range keys {
		keys[i] = q.loader.entries.Key(id)
	}
	return keys
}

// callers returns the queries whose loaders wait for this one.
func (q *query) callers() (callers []*query) {
	if q.loader == nil {
		if q.remoteCaller != nil {
			callers = append(callers, q.remoteCaller)
		}
		return callers
	}
	q.loader.mu.Lock()
	defer q.loader.mu.Unlock()
	now := time.Now()
	for _, f := range q.flights {
		for _, waiters := range [...][]*waiter{f.waiters, f.joined} {
			for _, w := range waiters {
				if parent := w.call.parent; parent != nil && !w.call.abandoned(now) && !slices.Contains(callers, parent) {
					callers = append(callers, parent)
				}
			}
		}
	}
	return callers
}

// name returns what stands for the query in a request's path. That is its key, if it has only
// one. Otherwise nobody can tell which of its keys waits, so the name is made up, and has no colon.
func (q *query) name() string {
	if len(q.flights) > 1 {
		return strconv.FormatInt(q.began.UnixNano(), 36)
	}
	return q.keys()[0]
}

// path returns the names of the query and of those that wait for it, outermost first.
func (q *query) path() (names []string) {
	for q != nil && !slices.Contains(names, q.name()) {
		names = slices.Insert(names, 0, q.name())
		// The longest chain is the one that shows a cycle soonest, and repeats of a request only grow.
		callers := q.callers()
		if q = nil; len(callers) > 0 {
			q = callers[len(callers)-1]
		}
	}
	return names
}

// chainTo returns queries that wait for each other, from one that loads a
// wanted key down to q. It returns nil if there is no such query.
func (q *query) chainTo(wanted map[string]bool, seen map[*query]bool) []*query {
	if seen[q] || q.ended.Load() {
		return nil
	}
	seen[q] = true
	if slices.ContainsFunc(q.keys(), func(key string) bool { return wanted[key] }) {
		return []*query{q}
	}
	for _, caller := range q.callers() {
		if chain := caller.chainTo(wanted, seen); chain != nil {
			return append(chain, q)
		}
	}
	return nil
}

// breakCycle is called when parent has begun to wait for requests. It returns
// an error if that wait could never end.
func (l *Loader) breakCycle(parent *query, requests []Request) error {
	if parent == nil {
		return nil
	}
	wanted := make(map[string]bool, len(requests))
	for _, r := range requests {
		wanted[l.entries.Key(r.ID)] = true
	}
	return resolveCycle(parent.chainTo(wanted, map[*query]bool{}))
}

// checkForCycle finds a cycle that runs through another process, whose
// requests arrive while the query runs.
func (q *query) checkForCycle() {
	defer q.checkForSharedCycle()
	callers := q.callers()
	if len(callers) == 0 {
		return
	}
	wanted, seen := map[string]bool{q.name(): true}, map[*query]bool{}
	for _, key := range q.keys() {
		wanted[key] = true
	}
	for _, caller := range callers {
		if chain := caller.chainTo(wanted, seen); chain != nil && chain[0].loader == nil {
			chain[0] = q
			if err := resolveCycle(chain); err != nil {
				q.cancel(err)
			}
			return
		}
	}
}

// resolveCycle ends a cycle of queries. If one of them has several ids, the cycle may
// come from batching alone, so it is split, here or by the process that runs it. Otherwise
// the loader really reads in a cycle, and that is an error.
func resolveCycle(chain []*query) error {
	var names []string
	for _, q := range chain {
		if len(q.flights) > 1 {
			q.cancel(errSplit)
			return nil
		}
		names = append(names, q.keys()[0])
	}
	if len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return !strings.Contains(name, ":") }) {
		return nil
	}
	return fmt.Errorf("%w: %s needs %s", errCycle, strings.Join(names, " needs "), names[0])
}
