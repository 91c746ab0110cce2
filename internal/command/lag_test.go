package command_test

import (
	"strings"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/store"
)

// parts opens a dataset in a process of the test's own, which can act as the change feed does.
func (s site) parts(name string) *engine.Dataset {
	s.Helper()
	process, err := engine.Open(s.client(), engine.Config{Prefix: s.prefix})
	s.must(err)
	s.Cleanup(process.Close)
	data := process.Named(name)
	_, err = data.State.Poll(s.Context())
	s.must(err)
	return data
}

func TestInspectAndStatusExplainLag(t *testing.T) {
	s := newSite(t, sku+"    watch: true\n    ttl: 1h\n    max_lag: 1h\n")
	s.run("feed install").exits(0)
	r := s.start("run")
	s.eventually("get sku 1 2 --latest --json", `"stale":false`)
	s.run("inspect sku 1 --json").exits(0, `"changed":null`)

	// These marks queue no reload, like those of commits that the budget for eager reloads has no room for.
	data := s.parts("sku")
	before := data.Clock.Now()
	_, err := data.Changer.MarkChanged(t.Context(), []string{"1"}, store.Commit(before))
	s.must(err)
	s.run("inspect sku 1").exits(0, "state stale marked by a commit, by its key; last known to be right at 20", "(max_lag 1h0m0s)")
	type inspection struct {
		Entry struct {
			Changed struct {
				Since       time.Time
				Whole, Late bool
			}
		}
	}
	if c := decode[inspection](s.run("inspect sku 1 --json")).Entry.Changed; c.Since.UnixMicro() != int64(before) || c.Whole || c.Late {
		t.Errorf("got %+v for a mark of the key at %d", c, before)
	}
	s.must(data.State.MarkChanged(t.Context(), data.Clock.Now()))
	s.eventually("inspect sku 2", "by a commit, with its whole dataset")
	s.run("inspect sku 1").exits(0, "by its key")

	r.reloads("max_lag: 1h", "max_lag: 1ms", "reloaded the file")
	s.eventually("inspect sku 1", "(max_lag 1ms), late")
	s.run("inspect sku 2 --json").exits(0, `"changed":{"whole":true,`, `"max_lag_seconds":0.001,"late":true}`)
	// A read stops waiting if the load is slow, so this may take several.
	sandboxtest.Eventually(t, "get waits for the load of a late value", func() bool {
		_, err := data.Changer.MarkChanged(t.Context(), []string{"1"}, store.Commit(0))
		s.must(err)
		return decode[struct{ Source string }](s.run("get sku 1 --json")).Source == "load"
	})

	r.stop()
	report := fleet.FeedReport{Dataset: data.State, Trouble: `"Order Lines" is locked`}
	sandboxtest.Eventually(t, "status shows the feed's trouble", func() bool {
		report.Followed = data.Clock.Now()
		s.must(data.Process.Member.ReportFeed(t.Context(), report))
		return strings.Contains(s.run("status").stdout, `The change feed marks sku as a whole for now: "Order Lines" is locked`)
	})
	conn, longAgo := data.Process.Conn, data.Clock.Now().Add(-time.Minute)
	s.must(conn.Client.HSet(t.Context(), conn.DatasetKey("sku", "state"), "followed", int64(longAgo)).Err())
	s.run("status").exits(0, "(silent)", "The change feed of sku is silent")
	s.run("status --json").exits(0, `"silent":true,"trouble":"\"Order Lines\" is locked"}`)
	s.run("inspect sku 1").exits(0, "feed silent")
	s.run("inspect sku 1 --json").exits(0, `"feed_silent":true`)
	s.run("get sku 2 --json").exits(0, "sku 2", `"stale":true`)
}
