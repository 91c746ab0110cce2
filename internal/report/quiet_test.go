package report_test

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/everwarm/everwarm/internal/report"
)

func TestARepeatedWarningIsLimitedAndThenCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := report.Quiet(slog.New(slog.NewTextHandler(&out, nil)))
		want := func(text string, n int) {
			t.Helper()
			if got := strings.Count(out.String(), text); got != n {
				t.Fatalf("%q was logged %d times, want %d:\n%s", text, got, n, &out)
			}
		}
		for range 10 {
			log.With("dataset", "sku").Warn("down")
			log.WithGroup("redis").Error("down", "node", 1)
			log.Info("started")
			time.Sleep(900 * time.Millisecond)
		}
		log.Warn("full")
		want("msg=down", 5)
		want("dataset=sku", 3)
		want("redis.node=1", 2)
		want("msg=started", 10)
		want("msg=full", 1)
		want("skipped", 0)

		time.Sleep(time.Second)
		log.Warn("down")
		log.Warn("down")
		want("msg=down", 7)
		want("skipped=15", 1)
	})
}
