package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"time"
)

// settings are the flags that reach a trial.
type settings struct {
	Duration time.Duration
	Scale    float64
	Profile  string
}

// An order tells a new process of this program what to run.
type order struct {
	settings
	Row, Contestant       string
	RedisURL, PostgresURL string
	// Part is set in a process that a trial started, and says what it is there for.
	Part string
}

// A process is a child that reads and writes JSON. It ends when its input does.
type process struct {
	cmd *exec.Cmd
	in  io.WriteCloser
	out *json.Decoder
}

func startProcess(ctx context.Context, o order) *process {
	cmd := exec.CommandContext(ctx, must(os.Executable()), "-trial")
	cmd.Env, cmd.Stderr = append(os.Environ(), orderVariable+"="+string(must(json.Marshal(o)))), os.Stderr
	p := &process{cmd: cmd, in: must(cmd.StdinPipe()), out: json.NewDecoder(must(cmd.StdoutPipe()))}
	check(cmd.Start())
	return p
}

// orderVariable carries the order, whose database password must stay out of the process list.
const orderVariable = "EVERWARM_BENCH_ORDER"

func (p *process) stop() error {
	return errors.Join(p.in.Close(), p.cmd.Wait())
}
