package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// patience bounds each wait for a server, in case the caller's context does not.
const patience = time.Minute

// A program is a command to run in a workspace.
type program struct {
	path string
	args []string
	user *syscall.Credential // Nil means the current user.
}

// A process is a program that has been started.
type process struct {
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

func (w *workspace) spawn(prog program) (*process, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return nil, errClosed
	}
	log, err := os.CreateTemp(w.dir, "*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd := exec.Command(prog.path, prog.args...)
	cmd.Dir = w.dir
	cmd.Env = append(os.Environ(), "LC_ALL=C") // The log is read in English.
	cmd.Stdout, cmd.Stderr = log, log
	cmd.ExtraFiles = []*os.File{w.sweeper.pipe}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: w.stopper.cmd.Process.Pid, Credential: prog.user}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd: cmd, log: log.Name(), done: make(chan struct{})}
	w.running.Go(func() {
		_ = cmd.Wait() // The outcome stays in cmd.ProcessState.
		close(p.done)
	})
	return p, nil
}

// run runs a program to its end.
func (w *workspace) run(ctx context.Context, prog program) error {
	p, err := w.spawn(prog)
	if err != nil {
		return err
	}
	if err := p.wait(ctx); err != nil {
		return err
	}
	if !p.cmd.ProcessState.Success() {
		return p.failure()
	}
	return nil
}

// serve starts a server and waits until it logs the ready text. Unlike an answer
// on its port, that cannot come from some other server.
func (w *workspace) serve(ctx context.Context, prog program, ready string) (*process, error) {
	p, err := w.spawn(prog)
	if err != nil {
		return nil, err
	}
	err = await(ctx, filepath.Base(prog.path)+" to start", func(context.Context) error {
		if p.running() && !p.logged(ready) {
			return errors.New("not ready")
		}
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, p.stop(context.WithoutCancel(ctx), syscall.SIGTERM))
	}
	if !p.running() {
		return nil, p.failure()
	}
	return p, nil
}

func (p *process) running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

func (p *process) wait(ctx context.Context) error {
	select {
	case <-p.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// stop sends a signal and waits for the process to end, unless it already has.
func (p *process) stop(ctx context.Context, sig syscall.Signal) error {
	if err := p.cmd.Process.Signal(sig); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return p.wait(ctx)
}

func (p *process) output() []byte {
	out, _ := os.ReadFile(p.log) // The log is missing only once the workspace is closed.
	return bytes.TrimSpace(out)
}

func (p *process) logged(text string) bool {
	return bytes.Contains(p.output(), []byte(text))
}

// failure explains why the process ended.
func (p *process) failure() error {
	name := filepath.Base(p.cmd.Path)
	if p.logged("Address already in use") {
		return fmt.Errorf("%s: %w", name, syscall.EADDRINUSE)
	}
	return fmt.Errorf("%s ended with %v:\n%s", name, p.cmd.ProcessState, p.output())
}

// await calls check until it returns nil.
func await(ctx context.Context, what string, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 25*time.Millisecond) {
		err := check(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w: %w", what, ctx.Err(), err)
		}
	}
}
