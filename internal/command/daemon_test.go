package command_test

import (
	"context"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"

	"github.com/everwarm/everwarm/internal/command"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

// daemon is a refresher or a gateway whose file a test can change.
type daemon struct {
	site
	log     *transcript
	path    string
	hangups chan os.Signal
	// stop is like SIGTERM, and returns the exit code.
	stop func() int
}

// start runs a command until the test ends, and waits until it is ready.
func (s site) start(name string) *daemon {
	s.Helper()
	d := &daemon{site: s, log: new(transcript), path: s.config(), hangups: make(chan os.Signal, 1)}
	ctx, cancel := context.WithCancel(s.Context())
	done := make(chan int, 1)
	go func() {
		done <- command.RunReloading(ctx, d.hangups, []string{name, "-c", d.path}, nil, io.Discard, d.log, s.goDatasets...)
	}()
	d.stop = sync.OnceValue(func() int {
		cancel()
		return <-done
	})
	s.Cleanup(func() {
		if d.stop(); s.Failed() {
			s.Log(d.log)
		}
	})
	d.log.awaitReady(s.T)
	return d
}

// reload replaces a text in the file, sends SIGHUP, and returns what is logged
// until the reload has ended. If that failed, it puts the old file back.
func (d *daemon) reload(old, text string) string {
	d.Helper()
	file, err := os.ReadFile(d.path)
	d.must(err)
	if !strings.Contains(string(file), old) {
		d.Fatalf("the file has no %q", old)
	}
	d.must(os.WriteFile(d.path, []byte(strings.Replace(string(file), old, text, 1)), 0o600))
	before := len(d.log.String())
	d.hangups <- syscall.SIGHUP
	var logged string
	sandboxtest.Eventually(d, "the reload to end", func() bool {
		logged = d.log.String()[before:]
		return strings.Contains(logged, "reloaded the file") || strings.Contains(logged, "could not reload")
	})
	if strings.Contains(logged, "could not reload") {
		d.must(os.WriteFile(d.path, file, 0o600))
	}
	return logged
}

// reloads is reload, and checks what is logged.
func (d *daemon) reloads(old, text, want string) {
	d.Helper()
	if logged := d.reload(old, text); !strings.Contains(logged, want) {
		d.Fatalf("the reload logged no %q:\n%s", want, logged)
	}
}

// address returns where the daemon last began to listen.
func (d *daemon) address() string { return d.log.await(d.T, `(?s).*listening.*?address=([\d.:]+)`)[1] }

// reply is an HTTP response.
type reply struct {
	site
	request string
	status  int
	header  http.Header
	body    string
}

// call sends a request such as "GET /v1/sku/1". Each header is written as "Name: value".
func (d *daemon) call(line, body string, headers ...string) reply {
	d.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequest(method, "http://"+d.address()+path, strings.NewReader(body))
	d.must(err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Add(name, value)
	}
	if request.Header.Get("Accept-Encoding") == "" {
		request.Header.Set("Accept-Encoding", "identity")
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	d.must(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	d.must(err)
	return reply{d.site, line[:min(len(line), 80)], response.StatusCode, response.Header, string(text)}
}

// has checks the status, and that the body holds each text.
func (r reply) has(status int, texts ...string) reply {
	r.Helper()
	for _, text := range append(texts, "") {
		if r.status != status || !strings.Contains(r.body, text) {
			r.Fatalf("%s: status %d, want %d and %q\n%.500s", r.request, r.status, status, text, r.body)
		}
	}
	return r
}

// is checks that the status is 200, and all of the body.
func (r reply) is(body string) reply {
	r.Helper()
	if r.has(http.StatusOK).body != strings.TrimSuffix(body, "\n")+"\n" {
		r.Fatalf("%s gave\n%swant\n%s", r.request, r.body, body)
	}
	return r
}

// with checks a header.
func (r reply) with(name, value string) reply {
	r.Helper()
	if got := r.header.Get(name); got != value {
		r.Fatalf("%s: %s is %q, want %q", r.request, name, got, value)
	}
	return r
}
