package sandbox_test

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

func send(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	check(t, err)
}

func expect(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	check(t, conn.SetReadDeadline(time.Now().Add(30*time.Second)))
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
		t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func expectSilence(t *testing.T, conn net.Conn) {
	t.Helper()
	check(t, conn.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	if n, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read %d bytes, %v; want silence", n, err)
	}
}

func expectHangUp(t *testing.T, conn net.Conn) {
	t.Helper()
	check(t, conn.SetReadDeadline(time.Now().Add(30*time.Second)))
	if rest, err := io.ReadAll(conn); len(rest) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read %q, %v; want a closed connection", rest, err)
	}
}

func TestProxy(t *testing.T) {
	t.Parallel()
	target, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer target.Close()
	proxy := sandboxtest.Proxy(t, target.Addr().String())
	connect := func() (client, server net.Conn) {
		client, err := net.Dial("tcp", proxy.Addr())
		check(t, err)
		server, err = target.Accept()
		check(t, err)
		t.Cleanup(func() { client.Close(); server.Close() })
		return client, server
	}

	proxy.Pause()
	client, server := connect()
	send(t, client, "request")
	send(t, server, "reply")
	expectSilence(t, server)
	expectSilence(t, client)
	proxy.Resume()
	expect(t, server, "request")
	expect(t, client, "reply")

	proxy.PauseReplies()
	send(t, client, "arrives")
	expect(t, server, "arrives")
	send(t, server, "lost")
	expectSilence(t, client)
	proxy.Drop()
	proxy.Resume()
	expectHangUp(t, client)
	expectHangUp(t, server)

	client, server = connect()
	send(t, server, "last words")
	server.Close()
	expect(t, client, "last words")
	expectHangUp(t, client)

	client, _ = connect()
	proxy.Pause()
	send(t, client, "held")
	check(t, proxy.Close())
	expectHangUp(t, client)
}
