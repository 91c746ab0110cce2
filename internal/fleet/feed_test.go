package fleet_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
)

func TestAnAnnouncedFeedReportArrivesWithoutAHeartbeat(t *testing.T) {
	process, err := engine.Open(sandboxtest.Client(t, sandboxtest.Redis(t, sandbox.RedisOptions{})), engine.Config{Logger: slog.New(slog.DiscardHandler)})
	testbed.Must(t, err)
	defer process.Close()
	d := process.Named("sku") // Nothing follows it, so the heartbeat does not poll it.
	d.Topic.Subscribe().Await(t.Context())
	for _, label := range []string{"0123abcd", ""} {
		now := process.Conn.Clock.Now()
		testbed.Must(t, process.Member.ReportFeed(t.Context(), fleet.FeedReport{Dataset: d.State, FilterLabel: label, CaughtUp: now, Announce: true}))
		sandboxtest.Eventually(t, "the report", func() bool { return d.State.State().CaughtUp == now && d.State.State().FilterLabel == label })
	}
}

func TestTheFeedsTimeGoesBackOnlyFromTheFuture(t *testing.T) {
	d := watched(t, time.Second)
	now := d.Clock.Now()
	sandboxtest.Eventually(t, "the registration's time to pass", func() bool { return d.Clock.Now() > d.State.State().Followed })
	for _, step := range []struct{ reported, want time.Duration }{{-time.Hour, 0}, {time.Hour, time.Hour}, {0, 0}} {
		must(t, d.Process.Member.ReportFeed(t.Context(), fleet.FeedReport{Dataset: d.State, Followed: now.Add(step.reported)}))
		if got := poll(t, d.State).Followed.Sub(now); (got - step.want).Abs() > time.Minute {
			t.Errorf("after a report of %v from now, the feed is at %v", step.reported, got)
		}
	}
}
