package bounded

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/memory"
)

const (
	// Once it is parsed, a request takes byteCost for each byte, and fieldCost for each header, parameter or item of a list.
	byteCost, fieldCost = 4, 160
	// readAhead is the most that net/http may have read of a request before the last one ends.
	readAhead = 4 << 10
	// lingerTime is how long a refused client may go on sending. Closing at once could destroy the refusal on its way.
	lingerTime = 500 * time.Millisecond

	// Busy is the message of a request that has found no room.
	Busy = "the server is busy; try again"
)

// conn is a connection that charges its account for what it reads.
type conn struct {
	*net.TCPConn
	account memory.Account
	ended   chan struct{} // closed once its room has been given back

	movedAt  atomic.Int64 // when its state last changed
	handling atomic.Bool  // a handler has its request, and must send any refusal itself
	refused  atomic.Bool
	resting  atomic.Bool  // its deadline is that of a wait for the next request
	ahead    atomic.Int64 // the cost of the last bytes read, which may belong to the next request
}

func newConn(tcp *net.TCPConn, pool *memory.Pool) *conn {
	limitUnsent(tcp)
	c := &conn{TCPConn: tcp, account: memory.Account{Pool: pool, Own: ownBytes}, ended: make(chan struct{})}
	c.moveTo(http.StateNew)
	return c
}

func (c *conn) moveTo(state http.ConnState) {
	c.movedAt.Store(time.Now().UnixNano())
	c.handling.Store(state == http.StateActive)
	switch state {
	case http.StateIdle:
		c.account.Keep(int(c.ahead.Load()))
	case http.StateClosed:
		c.account.Keep(0)
		close(c.ended)
	}
}

// SetReadDeadline notes whether the server may wait longer than a request can take.
func (c *conn) SetReadDeadline(deadline time.Time) error {
	c.resting.Store(time.Until(deadline) > readTimeout)
	return c.TCPConn.SetReadDeadline(deadline)
}

// Read fails with memory.ErrFull once the account has refused what has come.
func (c *conn) Read(p []byte) (int, error) {
	if c.refused.Load() {
		return 0, &net.OpError{Op: "read", Net: "tcp", Err: memory.ErrFull}
	}
	if c.resting.Load() {
		c.account.Keep(0) // Nothing that it has read belongs to the next request.
	}
	n, err := c.TCPConn.Read(p)
	if n == 0 {
		return 0, err
	}
	last := max(n-readAhead, 0)
	ahead := costOf(p[last:n])
	c.ahead.Store(int64(ahead))
	if c.account.Take(costOf(p[:last])+ahead) == nil {
		return n, err
	}
	c.refused.Store(true)
	if !c.handling.Load() {
		c.refuse()
	}
	return c.Read(p)
}

func costOf(text []byte) int {
	return byteCost*len(text) + fieldCost*(bytes.Count(text, []byte("\n"))+bytes.Count(text, []byte("&"))+bytes.Count(text, []byte(",")))
}

// refuse answers a request whose headers have found no room. Its errors mean that the client has gone.
func (c *conn) refuse() {
	const body = `{"error":"` + Busy + `"}` + "\n"
	_ = c.SetDeadline(time.Now().Add(lingerTime))
	fmt.Fprintf(c.TCPConn, "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nCache-Control: no-store\r\nConnection: close\r\n"+
		"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	_ = c.CloseWrite()
	_, _ = io.Copy(io.Discard, c.TCPConn)
}
