package command

import (
	"context"
	"strings"
	"testing"
)

func TestAnInterruptKeepsTheCount(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for done, want := range map[int]string{0: "error: interrupted\n", 500: "error: stopped after 500 ids: interrupted\n"} {
		var stderr strings.Builder
		a := &app{invocation: invocation{stderr: &stderr}}
		if code := a.report(ctx, stoppedAfter(done, ctx.Err())); code != exitInterrupted || stderr.String() != want {
			t.Errorf("exit %d with %q, want %q", code, stderr.String(), want)
		}
	}
}
