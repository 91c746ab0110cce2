//go:build unix

package command

import (
	"os"
	"runtime/debug"
	"syscall"
)

// abortOnCrash makes a panic or a fatal error end the process with SIGABRT. Go would exit with 2, which
// here means a wrong configuration, and which a supervisor therefore does not restart.
func abortOnCrash() {
	// A core file would hold passwords and cached values, so it must be asked for.
	if os.Getenv("GOTRACEBACK") != "crash" {
		_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}) // lowering a limit needs no right
	}
	debug.SetTraceback("crash")
}
