package load

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// Two processes that both have the loader send each other no requests, so
// neither would see a cycle of which each holds one lease. A query that waits
// for a key therefore notes that in Redis, and follows the notes of the others.

const (
	waitNoteLife = 3 * watchPeriod
	// maxSharedCycle is the most keys that are followed. A longer cycle ends with the timeout.
	maxSharedCycle = 16
)

// awaitedKey returns one of the Redis keys for which the query's loader waits,
// or "". Any will do: the keys that are outside a cycle load, and drop out.
func (q *query) awaitedKey() (key string) {
	now := time.Now()
	isOurs := func(w *waiter) bool { return w.call.parent == q && !w.call.abandoned(now) }
	for loader := range q.nested.Range {
		l := loader.(*Loader)
		l.mu.Lock()
		for _, f := range l.flights {
			if slices.ContainsFunc(f.waiters, isOurs) || slices.ContainsFunc(f.joined, isOurs) {
				key = max(key, l.entries.Key(f.id))
			}
		}
		l.mu.Unlock()
	}
	return key
}

// checkForSharedCycle ends a query of one id if the notes lead back to it. One
// of several ids is split when it is overdue.
func (q *query) checkForSharedCycle() {
	if len(q.flights) > 1 || q.loader.isOffline() {
		return
	}
	conn, chain := q.loader.conn, append(q.keys(), q.awaitedKey())
	noteKey := func(key string) string { return conn.Key("waits:{" + key + "}") }
	note := &redisconn.Step{Command: []any{"set", noteKey(chain[0]), chain[1], "px", waitNoteLife.Milliseconds()}}
	for next := chain[1]; next != "" && len(chain) <= maxSharedCycle; chain = append(chain, next) {
		if next == chain[0] {
			q.cancel(fmt.Errorf("%w: %s", errCycle, strings.Join(chain, " needs ")))
			return
		}
		read := &redisconn.Step{Command: []any{"mget", noteKey(next)}}
		if conn.Run(conn.Tasks.Context(), note, read) != nil {
			return
		}
		note, next = nil, read.Replies[0]
	}
}
