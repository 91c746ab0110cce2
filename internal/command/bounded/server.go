// Package bounded is an HTTP server whose memory has a bound, whatever its clients do.
//
// It has a limited number of connections, and each has a memory.Account. The server charges that
// for a request as it arrives. The handler finds it in the request's context, and charges it for the
// answer. All is given back when the answer has been sent.
package bounded

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/memory"
)

const (
	// MaxRequest is the most bytes in a request's line and headers.
	MaxRequest = 1 << 20
	// ownBytes is the room that each connection has to itself, so a small request is never refused.
	ownBytes = 16 << 10
	// readTimeout is a client's time to send a whole request.
	readTimeout = 15 * time.Second
	// evictionWait is how long a connection waits for an evicted one to end.
	evictionWait = 100 * time.Millisecond
)

// Server is an http.Server that must be started with its own Serve.
type Server struct {
	*http.Server
	pool   *memory.Pool
	places chan struct{} // holds a token for each connection that has not ended

	mu    sync.Mutex
	conns map[*conn]struct{} // those that have not been evicted either
}

// NewServer returns a server with so many connections, whose requests share so many bytes. It also limits
// the time for slow clients. It has no WriteTimeout, since that would count the handler's own waits.
func NewServer(handler http.Handler, connections, bytes int, log *slog.Logger) *Server {
	s := &Server{pool: memory.NewPool(bytes), places: make(chan struct{}, connections), conns: map[*conn]struct{}{}}
	s.pool.Reclaim = s.reclaim
	s.Server = &http.Server{
		Handler: handler, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn), MaxHeaderBytes: MaxRequest,
		ReadHeaderTimeout: 5 * time.Second, ReadTimeout: readTimeout, IdleTimeout: 2 * time.Minute,
		ConnState: s.track,
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return memory.WithAccount(ctx, &c.(*conn).account)
		},
	}
	return s
}

// Serve is http.Server.Serve, for a TCP listener.
func (s *Server) Serve(l net.Listener) error { return s.Server.Serve(listener{l, s}) }

type listener struct {
	net.Listener
	server *Server
}

// Accept never turns a new connection away, or idle ones could shut out a health check.
func (l listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	s, c := l.server, newConn(accepted.(*net.TCPConn), l.server.pool)
	s.takePlace()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns[c] = struct{}{}
	return c, nil
}

func (s *Server) takePlace() {
	select {
	case s.places <- struct{}{}:
		return
	default:
	}
	for {
		s.evict()
		select {
		case s.places <- struct{}{}:
			return
		case <-time.After(evictionWait):
		}
	}
}

// evict closes the connection that has gone longest without beginning or ending a request.
func (s *Server) evict() {
	s.mu.Lock()
	var oldest *conn
	for c := range s.conns {
		if oldest == nil || c.movedAt.Load() < oldest.movedAt.Load() {
			oldest = c
		}
	}
	delete(s.conns, oldest)
	s.mu.Unlock()
	if oldest != nil {
		_ = oldest.Close()
	}
}

// reclaim closes the connection that holds most, if that is over four times as many bytes, and waits for its room.
func (s *Server) reclaim(bytes int) bool {
	s.mu.Lock()
	var largest *conn
	most := 4 * bytes
	for c := range s.conns {
		if held := c.account.Held(); held > most {
			largest, most = c, held
		}
	}
	delete(s.conns, largest)
	s.mu.Unlock()
	if largest == nil {
		return false
	}
	_ = largest.Close()
	select {
	case <-largest.ended:
	case <-time.After(evictionWait):
	}
	return true
}

func (s *Server) track(nc net.Conn, state http.ConnState) {
	c := nc.(*conn)
	c.moveTo(state)
	if state == http.StateClosed {
		s.mu.Lock()
		delete(s.conns, c)
		s.mu.Unlock()
		<-s.places
	}
}
