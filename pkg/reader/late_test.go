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
		record := func(errs ...error) {
			for _, err := range errs {
				w.record([]flight.Result{{Err: err}})
			}
		}
		want := func(when string, wait, probe bool) {
			t.Helper()
			if gotWait, gotProbe := w.verdict(); gotWait != wait || gotProbe != probe {
				t.Fatalf("%s: a read waits: %v; it starts a probe: %v", when, gotWait, gotProbe)
			}
		}
		ranOut, broken := context.DeadlineExceeded, errors.New("broken")

		record(ranOut, nil, ranOut, broken, broken)
		want("after waits that ran out now and then", true, false)
		record(ranOut)
		want("after two in a row", false, true)
		want("during the probe", false, false)
		record(nil)
		want("after the probe's answer", true, false)

		for _, rest := range []time.Duration{patience, 2 * patience, time.Second, 2 * time.Second, maxRest, maxRest} {
			record(ranOut, ranOut)
			time.Sleep(rest - 1)
			want("after a relapse", false, false)
			time.Sleep(1)
			want("after its rest", false, true)
			record(nil)
		}

		record(ranOut, ranOut)
		time.Sleep(waitMemory)
		want("long after the last wait", true, false)
		record(ranOut, ranOut)
		want("after the first trouble in a long time", false, true)
	})
}
