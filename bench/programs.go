package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

const refresherPeak = "refresher peak MB"

// skuSettings serves the table that createSKUs makes.
const (
	skuSettings     = `query: "select * from skus where id = key.id", keys: "select id from skus", ttl: 1h`
	watchedSettings = skuSettings + `, watch: [{table: skus, key: [id]}]`
)

// build compiles a program of cmd/, from the root of the repository, and returns its path.
func (t *trial) build(name string) string {
	path := filepath.Join(filepath.Dir(must(os.Executable())), name)
	run(exec.CommandContext(t.ctx, "go", "build", "-o", path, "./cmd/"+name))
	return path
}

func run(cmd *exec.Cmd) {
	if output, err := cmd.CombinedOutput(); err != nil {
		check(fmt.Errorf("%s: %w\n%s", cmd, err, output))
	}
}

// A program runs until the end of the trial. Its figures come from /proc, so they need Linux.
type program struct{ pid int }

func (t *trial) start(cmd *exec.Cmd) program {
	check(cmd.Start())
	t.cleanup(func() {
		check(cmd.Process.Signal(syscall.SIGTERM))
		check(cmd.Wait())
	})
	return program{cmd.Process.Pid}
}

func (p program) peakMB() float64 {
	return float64(must(must(procfs.NewProc(p.pid)).NewStatus()).VmHWM) / megabyte
}

func (p program) cpuSeconds() float64 { return must(must(procfs.NewProc(p.pid)).Stat()).CPUTime() }

// A refresher is the stock command, set up for one dataset with an integer key.
type refresher struct {
	t          *trial
	path, yaml string
}

// refresher takes the dataset's settings as the inside of a YAML mapping.
func (t *trial) refresher(settings string) refresher {
	t.redisOptions()
	return refresher{t, t.build("refresher"), fmt.Sprintf("redis: %q\npostgres: %q\nlisten: 127.0.0.1:0\ndatasets: {%s: {key: {id: int}, %s}}\n",
		t.RedisURL, t.PostgresURL, datasetName, settings)}
}

func (r refresher) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(r.t.ctx, r.path, append(args, "-c", "/dev/stdin")...)
	cmd.Stdin = strings.NewReader(r.yaml)
	return cmd
}

// start returns when the fleet can see the new member.
func (r refresher) start() program {
	if strings.Contains(r.yaml, "watch:") {
		run(r.command("feed", "install"))
	}
	data, cmd := r.t.inspect(), r.command("run", "--log-level", "warn")
	cmd.Stderr = os.Stderr
	p := r.t.start(cmd)
	await("the refresher", time.Minute, func() bool { return must(data.Poll(r.t.ctx)).Refreshers > 0 })
	return p
}
