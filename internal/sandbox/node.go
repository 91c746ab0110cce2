package sandbox

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// A server is one run of a node: a redis-server process, or the embedded imitation.
type server interface {
	freeze() error
	thaw() error
	kill() error
}

// Node is one Redis data server. Its methods are safe for concurrent use, and those
// that change its state do nothing if it is in that state already.
type Node struct {
	// Addr is the node's host and port.
	Addr string

	redis *Redis

	mu     sync.Mutex
	server server        // Nil while the node is down.
	admin  *redis.Client // The sandbox's own connection to server.
	frozen bool
	closed bool
}

// Client returns a new client of this node alone. The caller closes it.
func (n *Node) Client() *redis.Client { return redis.NewClient(n.options()) }

// Freeze makes the node stop answering, with its connections left open.
func (n *Node) Freeze() error { return n.setFrozen(true) }

// Thaw lets a frozen node carry on.
func (n *Node) Thaw() error { return n.setFrozen(false) }

// Kill ends the node abruptly. Its data is lost.
func (n *Node) Kill() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.server == nil {
		return nil
	}
	err := n.server.kill()
	n.admin.Close()
	n.server, n.frozen = nil, false
	return err
}

// Start brings a killed node back, empty, on the same port. If another node has
// taken over from it, it becomes that node's replica.
func (n *Node) Start(ctx context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return errClosed
	}
	if n.server != nil {
		return nil
	}
	start := n.redis.startDataServer
	if n.redis.Embedded {
		start = n.redis.startEmbedded
	}
	server, err := start(ctx, n.Addr)
	if err != nil {
		return err
	}
	n.server, n.admin = server, n.Client()
	return nil
}

func (n *Node) close() error {
	n.mu.Lock()
	n.closed = true
	n.mu.Unlock()
	return n.Kill()
}

func (n *Node) setFrozen(frozen bool) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.frozen == frozen {
		return nil
	}
	if n.server == nil {
		return fmt.Errorf("sandbox: node %s is not running", n.Addr)
	}
	n.frozen = frozen
	if frozen {
		return n.server.freeze()
	}
	return n.server.thaw()
}

func (n *Node) answering() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.server != nil && !n.frozen
}

func (n *Node) options() *redis.Options {
	r := n.redis
	return &redis.Options{Addr: n.Addr, Username: r.opts.User, Password: r.opts.Password, TLSConfig: r.tls.Clone()}
}

func (n *Node) client() *redis.Client {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.admin
}

func (n *Node) do(ctx context.Context, args ...any) *redis.Cmd {
	return n.client().Do(ctx, args...)
}

func (n *Node) replication(ctx context.Context) (map[string]string, error) {
	return n.fields(ctx, "info", "replication")
}

// fields runs a command whose reply is lines of "name:value".
func (n *Node) fields(ctx context.Context, args ...any) (map[string]string, error) {
	text, err := n.do(ctx, args...).Text()
	if err != nil {
		return nil, fmt.Errorf("node %s: %w", n.Addr, err)
	}
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		fields[name] = value
	}
	return fields, nil
}
