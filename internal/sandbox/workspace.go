// Package sandbox runs private, throwaway Redis and Postgres servers on loopback
// for the demo, the tests and the benchmarks.
//
// The servers and their files go away on Close, or when the process that started
// them ends in any way. The context given to a Start function bounds only the start.
package sandbox

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
)

const loopback = "127.0.0.1"

var errClosed = errors.New("sandbox: already closed")

// A workspace is a temporary directory, some ports and the processes that use them.
//
// Cleaning up is left to two shells, so that it also happens when this process is
// killed. Each waits for the end of a pipe:
//
//  1. Only this process holds the stopper's pipe. When it closes, the stopper
//     signals its own process group, which every server has joined.
//  2. This process and every server hold the sweeper's pipe. When the last of them
//     lets go, nothing can write to the directory, and the sweeper removes it.
type workspace struct {
	dir              string
	stopper, sweeper *watcher
	running          sync.WaitGroup

	mu     sync.Mutex
	closed bool
	ports  []io.Closer
}

// newWorkspace returns a workspace whose processes are ended by the named signal.
func newWorkspace(name, stopSignal string) (*workspace, error) {
	dir, err := os.MkdirTemp("", "everwarm-"+name+"-")
	if err != nil {
		return nil, err
	}
	sweeper, err := startWatcher(`/bin/rm -rf "$1"`, dir)
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	stopper, err := startWatcher(`kill -s "$1" 0`, stopSignal)
	if err != nil {
		return nil, errors.Join(err, sweeper.fire())
	}
	return &workspace{dir: dir, stopper: stopper, sweeper: sweeper}, nil
}

func (w *workspace) close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return nil
	}
	w.closed = true
	_ = w.stopper.fire() // It may die of its own signal.
	w.running.Wait()
	for _, port := range w.ports {
		port.Close()
	}
	if err := w.sweeper.fire(); err != nil {
		return fmt.Errorf("sandbox: remove %s: %w", w.dir, err)
	}
	return nil
}

// onFreePort calls start with one address after another until it meets no port clash.
//
// A stopped server must get its port back. So ports lie below the range that
// kernels give to outgoing connections (as does a cluster's bus, 10,000 higher),
// and the UDP port of the same number is held to keep other sandboxes away.
func (w *workspace) onFreePort(start func(addr string) error) error {
	var err error
	for range 20 {
		addr := net.JoinHostPort(loopback, strconv.Itoa(10_000+rand.IntN(10_000)))
		var reservation net.PacketConn
		if reservation, err = net.ListenPacket("udp", addr); err == nil {
			w.mu.Lock()
			w.ports = append(w.ports, reservation)
			w.mu.Unlock()
			err = start(addr)
		}
		if !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return err
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// A watcher is a shell that runs a command once nobody holds its pipe open.
// It leads its own process group, which Ctrl-C does not reach.
type watcher struct {
	cmd  *exec.Cmd
	pipe *os.File
}

func startWatcher(command, arg string) (*watcher, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	cmd := exec.Command("/bin/sh", "-c", `trap '' HUP INT QUIT TERM; read -r _; `+command, "everwarm-sandbox", arg)
	cmd.Stdin = r
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		w.Close()
		return nil, err
	}
	return &watcher{cmd: cmd, pipe: w}, nil
}

// fire lets go of the pipe and waits for the command to finish.
func (w *watcher) fire() error {
	w.pipe.Close()
	return w.cmd.Wait()
}
