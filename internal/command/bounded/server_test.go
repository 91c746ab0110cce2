package bounded_test

import (
	"bufio"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/command/bounded"
	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

const small = "GET / HTTP/1.1\r\nHost: h\r\n\r\n"

// serve starts a server whose handler takes as many KB as its path has bytes, and keeps them if there is a header Hold.
// It returns a function that connects to it.
func serve(t *testing.T, connections, bytes int) func() net.Conn {
	t.Parallel()
	server := bounded.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if memory.AccountOf(r.Context()).Take(len(r.URL.Path)<<10) != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else if r.Header.Get("Hold") != "" {
			w.Header().Set("Content-Length", "0")
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	}), connections, bytes, slog.New(slog.DiscardHandler))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return func() net.Conn {
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		return conn
	}
}

func ask(t *testing.T, conn net.Conn, request string, status int) http.Header {
	t.Helper()
	_, _ = io.WriteString(conn, request) // The response says more.
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != status {
		t.Fatalf("%.40q gave %d, want %d", request, response.StatusCode, status)
	}
	return response.Header
}

func TestANewConnectionTakesThePlaceOfTheLongestIdle(t *testing.T) {
	connect := serve(t, 3, 0)
	oldest := connect()
	for range 3 {
		ask(t, connect(), small, http.StatusOK)
	}
	if _, err := oldest.Read(make([]byte, 1)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the oldest connection is still open: %v", err)
	}
}

func TestHeadersThatFindNoRoomAreRefusedBeforeTheyEnd(t *testing.T) {
	connect := serve(t, 10, 64<<10)
	for _, unfinished := range []string{"Long: " + strings.Repeat("x", 24<<10), strings.Repeat("a:\r\n", 1000)} {
		if header := ask(t, connect(), "GET / HTTP/1.1\r\n"+unfinished, http.StatusServiceUnavailable); header.Get("Retry-After") == "" {
			t.Errorf("the refusal has the headers %v", header)
		}
		ask(t, connect(), small, http.StatusOK)
	}
}

func TestARequestsRoomIsGivenBack(t *testing.T) {
	conn := serve(t, 10, 64<<10)()
	for range 5 {
		ask(t, conn, taking(60), http.StatusOK)
		ask(t, conn, taking(90), http.StatusServiceUnavailable)
	}
}

// taking returns a request for which the handler takes so many KB.
func taking(kilobytes int) string {
	return strings.Replace(small, "/", strings.Repeat("/", kilobytes), 1)
}

// awaitAnswer sends a request on new connections until it gets 200.
func awaitAnswer(t *testing.T, connect func() net.Conn, request string) {
	t.Helper()
	sandboxtest.Eventually(t, "room for the request", func() bool {
		conn := connect()
		defer conn.Close()
		_, _ = io.WriteString(conn, request)
		status, _ := bufio.NewReader(conn).ReadString('\n')
		return strings.Contains(status, "200")
	})
}

func TestAnIdleConnectionHoldsNoRoom(t *testing.T) {
	connect := serve(t, 1000, 128<<10)
	// Each of these takes 80 KB, so two do not fit together.
	listing := "GET /?" + strings.Repeat("&", 500) + " HTTP/1.1\r\nHost: h\r\n\r\n"
	ask(t, connect(), listing, http.StatusOK)
	awaitAnswer(t, connect, listing)
}

func TestASmallRequestTakesTheRoomOfALargeOne(t *testing.T) {
	connect := serve(t, 1000, 512<<10)
	ask(t, connect(), strings.Replace(taking(500), "Host", "Hold: on\r\nHost", 1), http.StatusOK)
	awaitAnswer(t, connect, taking(60))
}
