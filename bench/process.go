package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// settings are the flags that reach a trial.
type settings struct {
	Duration time.Duration
	Scale    float64
	Profile  string
	Trace    string
}

// An order tells a new process of this program what to run.
type order struct {
	settings
	Row, Contestant       string
	RedisURL, PostgresURL string
	// Part is set in a process that a trial started to do part of its work.
	Part bool
}

// orderVariable carries the order, whose database password must stay out of the process list.
const orderVariable = "EVERWARM_BENCH_ORDER"

// A process is a child that writes JSON. It leads a process group, which ends when its input does.
type process struct {
	cmd *exec.Cmd
	in  io.WriteCloser
	out *json.Decoder
}

func startProcess(ctx context.Context, o order) *process {
	cmd := exec.CommandContext(ctx, must(os.Executable()), "-trial")
	cmd.Env, cmd.Stderr = append(os.Environ(), orderVariable+"="+string(must(json.Marshal(o)))), os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p := &process{cmd: cmd, in: must(cmd.StdinPipe()), out: json.NewDecoder(must(cmd.StdoutPipe()))}
	check(cmd.Start())
	return p
}

// finish waits for the child's last message, and ends whatever the child left running.
func finish[T any](p *process) (message T, err error) {
	err = p.out.Decode(&message)
	_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGTERM)
	if exit := p.cmd.Wait(); err != nil {
		return message, cmp.Or(exit, err)
	}
	return message, nil
}

// send writes a message to the process that started this one.
func send[T any](message T) { check(json.NewEncoder(os.Stdout).Encode(message)) }

// cues yields a value for each line of input. At its end the parent is gone, so this group ends too.
func cues() <-chan struct{} {
	lines := make(chan struct{}, 1)
	go func() {
		for input := bufio.NewScanner(os.Stdin); input.Scan(); {
			lines <- struct{}{}
		}
		check(syscall.Kill(-os.Getpid(), syscall.SIGTERM))
		os.Exit(1)
	}()
	return lines
}
