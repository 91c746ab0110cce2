package guard_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/everwarm/everwarm/internal/guard"
)

func TestBreakerOpensAfterFailuresInARowAndProbesOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b guard.Breaker
		want := func(when string, open, allowed bool) {
			t.Helper()
			if err := b.Allow(); b.Open() != open || (err == nil) != allowed {
				t.Fatalf("%s: open is %t, and allow gave %v", when, b.Open(), err)
			}
		}
		fail := func(n int) {
			for range n {
				b.Report(context.DeadlineExceeded)
			}
		}
		fail(4)
		b.Report(nil)
		fail(4)
		want("after two runs of 4 failures", false, true)
		fail(1)
		want("after 5 in a row", true, false)

		// A caller must not take the cause for its own context's error.
		if err := b.Allow(); !errors.Is(err, guard.ErrBreakerOpen) || errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "deadline") {
			t.Fatalf("the error is %v", err)
		}
		for _, failures := range []int{1, 0, 1} { // the second probe never reports
			time.Sleep(999 * time.Millisecond)
			want("within the second", true, false)
			time.Sleep(time.Millisecond)
			want("the probe", true, true)
			want("beside the probe", true, false)
			fail(failures)
		}
		b.Report(nil)
		want("after an answer", false, true)
		fail(4)
		want("after 4 new failures", false, true)
	})
}
