package feed_test

import (
	"fmt"
	"testing"
	"time"
)

// BenchmarkDrain drains the most rows that one transaction logs, while an older
// transaction keeps the deleted rows from being vacuumed, and then polls the empty outbox.
func BenchmarkDrain(b *testing.B) {
	const rows, polls = 10_000, 200
	db := database(b, fmt.Sprintf("create table t as select generate_series(1, %d) as id", rows))
	r := follow(b, db, listing("d", intKey, "t", "id"))
	old, err := db.Begin(b.Context())
	ok(b, err)
	defer func() { ok(b, old.Rollback(b.Context())) }()
	exec(b, old, "select pg_current_xact_id()")
	for b.Loop() {
		b.StopTimer()
		exec(b, db, "update t set id = id")
		r.caches[0].take()
		b.StartTimer()
		if ok(b, r.CatchUp(b.Context(), r.owner)); len(r.caches[0].told) != rows {
			b.Fatalf("%d rows were applied", len(r.caches[0].told))
		}
	}
	b.ReportMetric(float64(b.N*rows)/b.Elapsed().Seconds(), "rows/s")
	start := time.Now()
	for range polls {
		_, err := r.Poll(b.Context(), r.owner)
		ok(b, err)
	}
	b.ReportMetric(float64(time.Since(start).Microseconds())/polls, "µs/empty-poll")
}
