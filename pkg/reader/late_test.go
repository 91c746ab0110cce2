package reader

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/everwarm/everwarm/internal/load/flight"
)

func TestReadsStopWaitingWhileLateLoadsDoNotCome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w lateWaits
		record := func(err error, ids ...string) {
			for _, id := range ids {
				w.record([]flight.Request{{ID: id}}, []flight.Result{{Err: err}})
			}
		}
		want := func(when, id string, wait, probe bool) {
			t.Helper()
			if gotWait, gotProbe := w.verdict(id); gotWait != wait || gotProbe != probe {
				t.Fatalf("%s: a read of %q waits: %v; it starts a probe: %v", when, id, gotWait, gotProbe)
			}
		}
		ranOut := context.DeadlineExceeded

		record(errors.New("a bad row"), "a", "b")
		want("after two bad rows", "c", true, false)
		want("after its own load's error", "a", false, false)
		time.Sleep(errorMemory)
		want("a while after its own load's error", "a", true, false)

		record(ranOut, "", "", "")
		want("after one key has failed", "a", true, false)
		want("after one key has failed", "", false, true)
		want("during the probe", "", false, false)
		record(nil, "a")
		want("after another key's load", "", false, false)
		record(nil, "")
		want("after the probe's answer", "", true, false)

		for _, rest := range []time.Duration{0, patience, 2 * patience, time.Second, 2 * time.Second, maxRest, maxRest} {
			record(ranOut, "a", "b")
			if rest > 0 {
				time.Sleep(rest - 1)
				want("after a relapse", "c", false, false)
				time.Sleep(time.Nanosecond)
			}
			want("after the rest", "c", false, true)
			record(nil, "c")
			want("after the probe's answer", "c", true, false)
		}

		record(ranOut, "a", "b")
		time.Sleep(waitMemory)
		want("long after the last wait", "b", true, false)
		record(ranOut, "a", "b")
		want("after the first trouble in a long time", "c", false, true)
	})
}
