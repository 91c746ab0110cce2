package main

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

const asDemo = "READER_DEMO_TEST_RUNS_MAIN"

// TestMain lets the tests run this binary as the demo.
func TestMain(m *testing.M) {
	if os.Getenv(asDemo) != "" {
		main()
	}
	os.Exit(m.Run())
}

// process is a run of the demo.
type process struct {
	t    *testing.T
	cmd  *exec.Cmd
	log  string
	done chan struct{}

	url, refresherURL string
}

func launch(t *testing.T, env []string, args ...string) *process {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	p := &process{t: t, cmd: exec.Command(self, append([]string{"--port", "0", "--rate", "50"}, args...)...), log: log.Name(), done: make(chan struct{})}
	p.cmd.Env = slices.Concat(os.Environ(), []string{asDemo + "=1", "GORACE=atexit_sleep_ms=0"}, env)
	p.cmd.Stdout, p.cmd.Stderr = log, log
	must(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.done)
	}()
	t.Cleanup(func() {
		p.end(syscall.SIGINT)
		if t.Failed() || strings.Contains(p.output(), "DATA RACE") {
			t.Errorf("the demo's output:\n%s", p.output())
		}
	})
	return p
}

// start launches the demo and waits until it serves.
func start(t *testing.T, env []string, args ...string) *process {
	t.Helper()
	p := launch(t, env, args...)
	banner := regexp.MustCompile(`metrics at (\S+)/metrics\s+Open (\S+),`)
	sandboxtest.Eventually(t, "the demo to start", func() bool {
		select {
		case <-p.done:
			t.Fatal("the demo ended")
		default:
		}
		return banner.MatchString(p.output())
	})
	found := banner.FindStringSubmatch(p.output())
	p.refresherURL, p.url = found[1], found[2]
	return p
}

// refuse checks that the demo fails to start, and why. It returns the output.
func refuse(t *testing.T, cause string, args ...string) string {
	t.Helper()
	p := launch(t, nil, args...)
	sandboxtest.Eventually(t, "the refusal: "+cause, func() bool { return strings.Contains(p.output(), cause) })
	<-p.done
	if code := p.cmd.ProcessState.ExitCode(); code != 1 {
		t.Errorf("exit code %d, want 1", code)
	}
	return p.output()
}

func (p *process) end(signal syscall.Signal) (exitCode int) {
	_ = p.cmd.Process.Signal(signal) // It may have ended already.
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) output() string {
	text, err := os.ReadFile(p.log)
	must(p.t, err)
	return string(text)
}

func (p *process) refresherRuns() bool {
	response, err := http.Get(p.refresherURL + "/healthz")
	if err == nil {
		response.Body.Close()
	}
	return err == nil
}

// expect makes a request, with headers given as name and value, and checks its status.
func (p *process) expect(status int, method, path string, headers ...string) (string, http.Header) {
	p.t.Helper()
	request, err := http.NewRequest(method, p.url+path, nil)
	must(p.t, err)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	must(p.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(p.t, err)
	if response.StatusCode != status {
		p.t.Fatalf("%s %s: %s, want %d: %s", method, path, response.Status, status, body)
	}
	return string(body), response.Header
}

func get[T any](p *process, path string) (value T) {
	p.t.Helper()
	body, _ := p.expect(http.StatusOK, "GET", path)
	must(p.t, json.Unmarshal([]byte(body), &value))
	return value
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
