package refresher

import (
	"io"
	"os"
	"syscall"
	"time"

	"github.com/everwarm/everwarm/pkg/cli"
)

const (
	childVariable = "EVERWARM_DEMO_CHILD"
	drainTime     = 3 * time.Second
)

// RunIfChild turns this process into the stock refresher command if Start
// started it, and then does not return.
func RunIfChild() {
	if os.Getenv(childVariable) == "" {
		return
	}
	go func() {
		// Only the parent holds this pipe, so it closes however the parent ends.
		_, _ = io.Copy(io.Discard, os.Stdin)
		_ = syscall.Kill(os.Getpid(), syscall.SIGTERM)
		time.Sleep(drainTime)
		os.Exit(1)
	}()
	cli.Main()
	os.Exit(0)
}
