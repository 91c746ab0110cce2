package feed_test

import (
	"fmt"
	"os"
	osexec "os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/everwarm/everwarm/pkg/dataset"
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
		r.caches[0].told = nil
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

// BenchmarkTriggerCost has pgbench update rows from one connection, while more and more datasets watch the table.
func BenchmarkTriggerCost(b *testing.B) {
	for _, rows := range []int{1, 100} {
		for _, watchers := range []int{0, 1, 20} {
			b.Run(fmt.Sprintf("rows=%d/datasets=%d", rows, watchers), func(b *testing.B) {
				db := database(b, "create table t (id int primary key, v int, note text); insert into t select generate_series(1, 100000), 0; analyze t")
				var datasets []*dataset.Dataset
				for i := range watchers {
					datasets = append(datasets, querying(fmt.Sprint("dataset", i), intKey, "select v from t where id = key.id"))
				}
				install(b, db, "", datasets...)
				script := filepath.Join(b.TempDir(), "update.sql")
				ok(b, os.WriteFile(script, fmt.Appendf(nil, "\\set id random(1, 99000)\nupdate t set v = v + 1 where id between :id and :id + %d;\n", rows-1), 0o600))
				var tps float64
				for b.Loop() {
					out, err := osexec.CommandContext(b.Context(), "pgbench", "-n", "-M", "prepared", "-T", "2", "-f", script, db.Config().ConnString()).CombinedOutput()
					match := regexp.MustCompile(`tps = ([\d.]+)`).FindSubmatch(out)
					if err != nil || match == nil {
						b.Fatalf("pgbench: %v: %s", err, out)
					}
					tps, err = strconv.ParseFloat(string(match[1]), 64)
					ok(b, err)
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(1e6/tps, "µs/write")
			})
		}
	}
}
