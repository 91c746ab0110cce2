package sandboxtest

import (
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"time"
)

// CapMemory makes the process exit, as a killed one would, once it has more memory than so many MB. It counts
// what the Go runtime holds of the system's memory, which leaves out the race detector's own.
func CapMemory(megabytes int) {
	go func() {
		samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
		for range time.Tick(5 * time.Millisecond) {
			metrics.Read(samples)
			if used := int((samples[0].Value.Uint64() - samples[1].Value.Uint64()) >> 20); used > megabytes {
				fmt.Fprintf(os.Stderr, "out of memory: %d MB\n", used)
				os.Exit(137)
			}
		}
	}()
}

// Capped runs a top-level test again in a process of its own, under CapMemory and with a limit that
// keeps garbage below the cap. It returns true in that process, and false in this one once that has ended.
// That process has no race detector, which would spend far longer on large values than the test does.
func Capped(t *testing.T, megabytes int) bool {
	const variable = "EVERWARM_TEST_CAPPED"
	if os.Getenv(variable) != "" {
		debug.SetMemoryLimit(int64(megabytes) << 20 * 3 / 4)
		CapMemory(megabytes)
		return true
	}
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-count=1", "-timeout=5m", "-run=^"+t.Name()+"$", ".")
	cmd.Env = append(os.Environ(), variable+"=1")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
	return false
}
