package sandbox

import (
	"context"
	"fmt"
	"net"
	"sync"
)

// Proxy forwards loopback TCP connections to a server, and can cut or stall them.
// Its methods are safe for concurrent use.
type Proxy struct {
	listener net.Listener
	target   string
	requests gate
	replies  gate
	running  sync.WaitGroup

	mu     sync.Mutex
	links  context.Context // Ends when the current connections are to close.
	drop   context.CancelFunc
	closed bool
}

// StartProxy starts a proxy to target, a host and port.
func StartProxy(target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		return nil, fmt.Errorf("sandbox: start a proxy: %w", err)
	}
	p := &Proxy{listener: listener, target: target}
	p.links, p.drop = context.WithCancel(context.Background())
	p.running.Go(p.accept)
	return p, nil
}

// Addr returns the host and port that clients connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Drop closes the current connections, losing any bytes that are held. New
// connections are still accepted.
func (p *Proxy) Drop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drop()
	if !p.closed {
		p.links, p.drop = context.WithCancel(context.Background())
	}
}

// Pause holds all bytes in both directions, on new connections too, until Resume.
func (p *Proxy) Pause() {
	p.requests.shut()
	p.replies.shut()
}

// PauseReplies holds the bytes from the server until Resume. Requests still arrive.
func (p *Proxy) PauseReplies() { p.replies.shut() }

// Resume delivers the held bytes and lets new ones through.
func (p *Proxy) Resume() {
	p.requests.open()
	p.replies.open()
}

// Close stops listening and closes every connection.
func (p *Proxy) Close() error {
	p.mu.Lock()
	p.closed = true
	p.drop()
	p.mu.Unlock()
	p.listener.Close()
	p.running.Wait()
	return nil
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.mu.Lock()
		links := p.links
		p.mu.Unlock()
		p.running.Go(func() { p.link(links, client) })
	}
}

// link serves one client until either side hangs up or ctx ends.
func (p *Proxy) link(ctx context.Context, client net.Conn) {
	defer client.Close()
	var dialer net.Dialer
	server, err := dialer.DialContext(ctx, "tcp", p.target)
	if err != nil {
		return
	}
	defer server.Close()
	ctx, hangUp := context.WithCancel(ctx)
	p.running.Go(func() { defer hangUp(); forward(ctx, server, client, &p.requests) })
	p.running.Go(func() { defer hangUp(); forward(ctx, client, server, &p.replies) })
	<-ctx.Done()
}

func forward(ctx context.Context, to, from net.Conn, g *gate) {
	buf := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buf)
		if !g.pass(ctx) {
			return
		}
		if _, err := to.Write(buf[:n]); err != nil || readErr != nil {
			return
		}
	}
}

// A gate holds back one direction of traffic. The zero value is open.
type gate struct {
	mu     sync.Mutex
	opened chan struct{} // Nil while the gate is open.
}

func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened == nil {
		g.opened = make(chan struct{})
	}
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened != nil {
		close(g.opened)
		g.opened = nil
	}
}

// pass waits until the gate is open, and reports whether ctx is still alive.
func (g *gate) pass(ctx context.Context) bool {
	g.mu.Lock()
	opened := g.opened
	g.mu.Unlock()
	if opened != nil {
		select {
		case <-opened:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
