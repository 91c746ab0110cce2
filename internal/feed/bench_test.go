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

	changefeed "github.com/everwarm/everwarm/internal/feed"
)

// BenchmarkDrain drains one large UPDATE while an older transaction keeps the
// deleted rows from being vacuumed, and then polls the empty outbox.
func BenchmarkDrain(b *testing.B) {
	for _, rows := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint("rows=", rows), func(b *testing.B) {
			db := database(b, fmt.Sprintf("create table t as select generate_series(1, %d) as id", rows))
			d := watching("d", intKey, "t", "id")
			feed := install(b, db, "", d)
			old, err := db.Begin(b.Context())
			ok(b, err)
			defer func() { ok(b, old.Rollback(b.Context())) }()
			exec(b, old, "select pg_current_xact_id()")
			drain := func() changefeed.Changes {
				changes, err := feed.Drain(b.Context(), d, 2000, accept)
				ok(b, err)
				return changes
			}
			for b.Loop() {
				b.StopTimer()
				exec(b, db, "update t set id = id")
				b.StartTimer()
				for left := rows; left > 0; {
					changes := drain()
					if left -= len(changes.IDs); left > 0 && !changes.More {
						b.Fatalf("%d rows were lost", left)
					}
				}
			}
			b.ReportMetric(float64(b.N*rows)/b.Elapsed().Seconds(), "rows/s")
			const polls = 200
			start := time.Now()
			for range polls {
				drain()
			}
			b.ReportMetric(float64(time.Since(start).Microseconds())/polls, "µs/empty-poll")
		})
	}
}

// BenchmarkTriggerCost has pgbench update rows from one connection, without and with triggers.
func BenchmarkTriggerCost(b *testing.B) {
	for _, table := range [][2]string{
		{"plain", ""},
		{"partitioned", "partition by range (id); create table rest partition of t default"},
	} {
		for _, rows := range []int{1, 100} {
			b.Run(fmt.Sprintf("%s/rows=%d", table[0], rows), func(b *testing.B) {
				db := database(b, "create table t (id int primary key, v int) "+table[1]+"; insert into t select generate_series(1, 100000), 0; analyze t")
				script := filepath.Join(b.TempDir(), "update.sql")
				ok(b, os.WriteFile(script, fmt.Appendf(nil, "\\set id random(1, 99000)\nupdate t set v = v + 1 where id between :id and :id + %d;\n", rows-1), 0o600))
				microseconds := func() float64 {
					out, err := osexec.CommandContext(b.Context(), "pgbench", "-n", "-M", "prepared", "-T", "2", "-f", script, db.Config().ConnString()).CombinedOutput()
					match := regexp.MustCompile(`tps = ([\d.]+)`).FindSubmatch(out)
					if err != nil || match == nil {
						b.Fatalf("pgbench: %v: %s", err, out)
					}
					tps, err := strconv.ParseFloat(string(match[1]), 64)
					ok(b, err)
					return 1e6 / tps
				}
				var without, with float64
				for b.Loop() {
					without += microseconds()
					feed := install(b, db, "", watching("d", intKey, "t", "id"))
					with += microseconds()
					ok(b, feed.Uninstall(b.Context()))
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(without/float64(b.N), "µs/write-without")
				b.ReportMetric(with/float64(b.N), "µs/write-with")
			})
		}
	}
}
