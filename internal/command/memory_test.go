package command_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/everwarm/everwarm/internal/command"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

// capVariable makes the test binary run as the command, with a cap of so many MB.
const capVariable = "EVERWARM_TEST_CAP"

// runCapped runs the command until the test's process ends.
func runCapped(megabytes string) {
	limit, _ := strconv.Atoi(megabytes)
	sandboxtest.CapMemory(limit)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // It ends with the test's process.
		os.Exit(0)
	}()
	command.Main("", nil)
}

// startCapped is start for a process of its own, which fails the test if it passes its cap.
func (s site) startCapped(name string, megabytes int, environment ...string) *daemon {
	s.Helper()
	d := &daemon{site: s, log: new(transcript)}
	cmd := exec.Command(os.Args[0], name, "-c", s.config())
	cmd.Stderr, cmd.Env = d.log, append([]string{fmt.Sprint(capVariable, "=", megabytes), "GORACE=atexit_sleep_ms=0"}, environment...)
	stdin, err := cmd.StdinPipe()
	s.must(err)
	s.must(cmd.Start())
	s.Cleanup(func() {
		stdin.Close()
		if err := cmd.Wait(); err != nil || s.Failed() {
			s.Errorf("%s: %v\n%s", name, err, d.log)
		}
	})
	d.log.awaitReady(s.T)
	return d
}

// hog sends a request on each of many connections at once, and reads no more than the status of its answer.
// It returns how many got each status, or 0 for none. The connections stay open until the test ends.
func (d *daemon) hog(clients int, request string) map[int]int {
	var mu sync.Mutex
	var asking sync.WaitGroup
	statuses, address, text := map[int]int{}, d.address(), []byte(request)
	for range clients {
		conn, err := net.Dial("tcp", address)
		d.must(err)
		d.Cleanup(func() { conn.Close() })
		asking.Go(func() {
			_, _ = conn.Write(text) // The gateway may refuse it halfway.
			status := 0
			if strings.HasSuffix(request, "\r\n\r\n") {
				_, _ = fmt.Fscanf(bufio.NewReader(conn), "HTTP/1.1 %d", &status)
			}
			mu.Lock()
			defer mu.Unlock()
			statuses[status]++
		})
	}
	asking.Wait()
	return statuses
}

func batchPath(dataset string, ids int) string {
	return "/v1/" + dataset + "?id=" + strings.Join(strings.Fields(numbers(1, ids)), "&id=")
}

func TestTrafficAndLargeValuesKeepProcessesWithinTheirBounds(t *testing.T) {
	s := newSite(t, sku+`    public: true
  wide:
    key: {id: int}
    query: select id, repeat('x', 50000) as text from skus where id = key.id
    public: true
    timeout: 2m
  huge:
    key: {id: int}
    query: select id, text from skus, noise where id = key.id
    public: true
    timeout: 2m
  board:
    key: {id: int}
    query: select id, price, repeat('x', 1900) as text from skus where key.id > 0
    ranking: {member: id, order: price}
    public: true
    timeout: 2m
`+gatewaySettings)
	s.redis = sandboxtest.Redis(t, sandbox.RedisOptions{}).URL()
	s.exec(`create table noise (text text);
		alter table noise alter text set storage external;
		insert into noise select string_agg(md5(n::text), '') from generate_series(1, 32768) n`)
	// These are the bounds in docs/promises.md and docs/gateway.md, without the program's own code.
	s.startCapped("run", 300, "GOMEMLIMIT=250MiB")
	g := s.withoutDatabase().startCapped("gateway", 640)

	// One job has more values than the refresher has memory.
	ids := strings.Join(strings.Fields(numbers(1, 350)), ",")
	g.call("POST /v1/huge/refresh", `{"wait":true,"ids":[`+ids+`]}`, bearer).has(200, `"changed":350`)

	var batch struct{ Values, Errors map[string]json.RawMessage }
	s.must(json.Unmarshal([]byte(strings.ReplaceAll(g.call("GET "+batchPath("huge", 350), "").has(200).body, noise(s), "")), &batch))
	if n := len(batch.Values); n == 0 || n > 32 || n+len(batch.Errors) != 350 {
		t.Errorf("a batch of 1 MB values has %d of them, and %d errors", len(batch.Values), len(batch.Errors))
	}

	g.call("GET /v1/sku/1", "").has(200)
	statuses := g.hog(400, "GET "+batchPath("wide", 1000)+" HTTP/1.1\r\nHost: h\r\n\r\n")
	if statuses[http.StatusServiceUnavailable] < 300 {
		t.Errorf("clients that read nothing got the statuses %v", statuses)
	}
	g.call("GET /v1/board/1?limit=1", "").has(200)
	for _, question := range []string{"limit=1000", "member=600&around=499"} { // Only a page is kept in the local cache.
		statuses := g.hog(200, "GET /v1/board/1?"+question+" HTTP/1.1\r\nHost: h\r\n\r\n")
		if statuses[http.StatusOK]+statuses[http.StatusServiceUnavailable] != 200 {
			t.Errorf("clients that read nothing of %s got the statuses %v", question, statuses)
		}
	}
	g.hog(1000, "GET / HTTP/1.1\r\nHost: "+strings.Repeat("x", 1<<20-100))
	g.call("GET /healthz", "").has(200)
	g.call("GET /v1/sku/1", "").has(200)
}

// noise returns the text in each value of the dataset huge. Without it, a batch of them is quick to parse.
func noise(s site) (text string) {
	conn := s.connect()
	defer conn.Close(s.Context())
	s.must(conn.QueryRow(s.Context(), "select text from noise").Scan(&text))
	return text
}
