package behaviour_test

import (
	"context"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

// wire sits between one process and a shared Redis, on any topology.
type wire struct {
	t     *testing.T
	mute  atomic.Bool // what the process announces is lost
	lost  atomic.Bool // that has happened
	delay atomic.Pointer[func()]

	mu       sync.Mutex
	commands []string
	thawed   chan struct{} // nil unless it is frozen
}

func tap(t *testing.T, server *sandbox.Redis) (redis.UniversalClient, *wire) {
	rdb, w := sandboxtest.Client(t, server), &wire{t: t}
	if cluster, ok := rdb.(*redis.ClusterClient); ok {
		cluster.OnNewNode(func(node *redis.Client) { node.AddHook(w) })
	} else {
		rdb.AddHook(w)
	}
	return rdb, w
}

// freeze stops all bytes until thaw is called or the test ends.
func (w *wire) freeze() (thaw func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	thawed := make(chan struct{})
	w.thawed = thawed
	return func() { close(thawed) }
}

func (w *wire) pass() {
	w.mu.Lock()
	thawed := w.thawed
	w.mu.Unlock()
	if thawed != nil {
		select {
		case <-thawed:
		case <-w.t.Context().Done():
		}
	}
}

// holdRead keeps back Redis's reply to the next read of a value. It closes held when it has one.
func (w *wire) holdRead() (held chan struct{}, release func()) {
	held, released := make(chan struct{}), make(chan struct{})
	w.delay.Store(new(func() {
		close(held)
		select {
		case <-released:
		case <-w.t.Context().Done():
		}
	}))
	return held, func() { close(released) }
}

// sent returns how many commands have held any of these words.
func (w *wire) sent(words ...string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := 0
	for _, command := range w.commands {
		if slices.ContainsFunc(words, func(word string) bool { return strings.Contains(command, word) }) {
			n++
		}
	}
	return n
}

func (w *wire) saw(cmds ...redis.Cmder) {
	w.mu.Lock()
	for _, cmd := range cmds {
		var words []string
		for _, arg := range cmd.Args() {
			words = append(words, fmt.Sprint(reflect.Indirect(reflect.ValueOf(arg))))
		}
		w.commands = append(w.commands, strings.Join(words, " "))
	}
	w.mu.Unlock()
	if name := cmds[0].Name(); name == "getrange" || name == "mget" || name == "hmget" { // The last begins a look.
		if delay := w.delay.Swap(nil); delay != nil {
			(*delay)()
		}
	}
}

// misdirect sends a mute wire's announcements, also those of scripts, to a channel that nobody hears.
func (w *wire) misdirect(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		for i, arg := range cmd.Args() {
			if channel, _ := arg.(string); w.mute.Load() && strings.HasSuffix(channel, "}:changes") {
				cmd.Args()[i] = channel + ":lost"
				w.lost.Store(true)
			}
		}
	}
}

func (w *wire) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		w.misdirect(cmd)
		defer w.saw(cmd)
		return next(ctx, cmd)
	}
}

func (w *wire) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		w.misdirect(cmds...)
		defer w.saw(cmds...)
		return next(ctx, cmds)
	}
}

func (w *wire) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := next(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return wiredConn{conn, w}, nil
	}
}

type wiredConn struct {
	net.Conn
	wire *wire
}

func (c wiredConn) Read(p []byte) (int, error) {
	defer c.wire.pass()
	return c.Conn.Read(p)
}

func (c wiredConn) Write(p []byte) (int, error) {
	c.wire.pass()
	return c.Conn.Write(p)
}
