package command_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

// build makes the command, with -race if this test has it, so that their packages are compiled once.
func build(t *testing.T) string {
	binary := filepath.Join(t.TempDir(), "refresher")
	info, _ := debug.ReadBuildInfo()
	race := fmt.Sprint("-race=", slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}))
	output, err := exec.Command("go", "build", race, "-buildvcs=false", "-o", binary, "-ldflags", "-s -w -X github.com/everwarm/everwarm/pkg/cli.version=1.2.3", "../../cmd/refresher").CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return binary
}

func TestBinary(t *testing.T) {
	s := newSite(t, sku)
	binary := build(t)
	prepare := func(line string) (*exec.Cmd, *transcript) {
		cmd, log := exec.CommandContext(t.Context(), binary, append(strings.Fields(line), "-c", s.config())...), new(transcript)
		cmd.Stdout, cmd.Stderr, cmd.Env = log, log, append(cmd.Environ(), "GORACE=atexit_sleep_ms=0")
		return cmd, log
	}
	finish := func(cmd *exec.Cmd, log *transcript) outcome {
		_ = cmd.Wait() // the exit code says more
		return outcome{t, cmd.String(), cmd.ProcessState.ExitCode(), log.String(), ""}
	}
	run := func(line string) outcome {
		cmd, log := prepare(line)
		s.must(cmd.Start())
		return finish(cmd, log)
	}
	run("--version").prints(0, "refresher version 1.2.3")
	run("nonsense").exits(2)

	refresher, log := prepare("run")
	s.must(refresher.Start())
	log.awaitReady(t)
	run("get sku 9999").exits(3)

	s.must(refresher.Process.Signal(syscall.SIGHUP))
	log.await(t, "reloaded the file")
	drained := len(log.String())

	// Ctrl-C ends a command that is waiting for its input.
	piped, pipedLog := prepare("refresh sku --file -")
	stdin, err := piped.StdinPipe()
	s.must(err)
	s.must(piped.Start())
	_, err = stdin.Write([]byte(numbers(1, 100_000))) // more than a pipe holds, so it has begun to read
	s.must(err)
	s.must(piped.Process.Signal(syscall.SIGINT))
	finish(piped, pipedLog).exits(130, "interrupted")

	// SIGTERM lets a running load finish.
	blocker := s.connect()
	defer blocker.Close(t.Context())
	_, err = blocker.Exec(t.Context(), "begin; lock table skus")
	s.must(err)
	run("refresh sku 1").exits(0)
	sandboxtest.Eventually(t, "the load waits for the lock", func() (waiting bool) {
		s.must(blocker.QueryRow(t.Context(), `select count(*) > 0 from pg_locks
			where not granted and database = (select oid from pg_database where datname = current_database())`).Scan(&waiting))
		return waiting
	})
	s.must(refresher.Process.Signal(syscall.SIGTERM))
	sandboxtest.Eventually(t, "it drains", func() bool { return strings.Contains(log.String()[drained:], "draining") })
	if status, _ := log.fetch(t, "/readyz"); status != 503 {
		t.Errorf("/readyz is %d while draining", status)
	}
	_, err = blocker.Exec(t.Context(), "commit")
	s.must(err)
	finish(refresher, log).exits(0)
	run("inspect sku 1").exits(0, "state fresh")
	run("status").exits(0, "No refresher is alive")

	// No setting for traces stops it or is logged, and a crash does not look like a wrong configuration.
	nowhere := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(nowhere.Close)
	certificate := sandboxtest.Redis(t, sandbox.RedisOptions{TLS: true}).CAFile
	for _, setting := range []string{"OTEL_EXPORTER_OTLP_CERTIFICATE=" + certificate, "OTEL_BSP_MAX_QUEUE_SIZE=-1", "OTEL_EXPORTER_OTLP_HEADERS=Authorization: hunter2"} {
		crashing, log := prepare("run")
		crashing.Env = append(crashing.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+nowhere.URL, "OTEL_TRACES_SAMPLER=always_off", setting)
		s.must(crashing.Start())
		log.await(t, "check the OTEL_ variables")
		log.awaitReady(t)
		s.must(crashing.Process.Signal(syscall.SIGSEGV)) // which Go takes for a fatal error
		_ = crashing.Wait()
		if status := crashing.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGABRT || strings.Contains(log.String(), "hunter2") {
			t.Errorf("with %s: %v after\n%s", setting, crashing.ProcessState, log)
		}
	}
}
