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

func (p program) residentMB() float64 {
	return float64(must(must(procfs.NewProc(p.pid)).NewStatus()).VmRSS) / megabyte
}

func (p program) cpuSeconds() float64 { return must(must(procfs.NewProc(p.pid)).Stat()).CPUTime() }

// A refresher is the stock command, with its configuration.
type refresher struct {
	t          *trial
	path, yaml string
	first      string // the name of its first dataset
}

// refresher serves one dataset with an integer key, and takes its settings as the inside of a YAML mapping.
func (t *trial) refresher(settings string) refresher {
	return t.refresherOf([]string{datasetName}, settings, "127.0.0.1:0")
}

// refresherOf serves several datasets with the same settings, and its probes on the address listen.
func (t *trial) refresherOf(names []string, settings, listen string) refresher {
	return t.refresherFor(mapped(names, func(name string) yamlDataset { return yamlDataset{name, integerKey + settings} }), listen)
}

// A yamlDataset's settings are the inside of a YAML mapping.
type yamlDataset struct{ name, settings string }

const integerKey = "key: {id: int}, "

func (t *trial) refresherFor(datasets []yamlDataset, listen string) refresher {
	t.redisOptions()
	yaml := fmt.Sprintf("redis: %q\npostgres: %q\nlisten: %s\ndatasets:\n", t.RedisURL, t.PostgresURL, listen)
	for _, d := range datasets {
		yaml += fmt.Sprintf("  %s: {%s}\n", d.name, d.settings)
	}
	return refresher{t, t.build("refresher"), yaml, datasets[0].name}
}

func (r refresher) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(r.t.ctx, r.path, append(args, "-c", "/dev/stdin")...)
	cmd.Stdin = strings.NewReader(r.yaml)
	return cmd
}

func (r refresher) installFeed() {
	if strings.Contains(r.yaml, "watch:") {
		run(r.command("feed", "install"))
	}
}

func (r refresher) launch() program {
	cmd := r.command("run", "--log-level", "warn")
	cmd.Stderr = os.Stderr
	return r.t.start(cmd)
}

// start returns when the fleet can see the new member.
func (r refresher) start() program {
	r.installFeed()
	data := r.t.inspectNamed(r.first)
	p := r.launch()
	await("the refresher", time.Minute, func() bool { return len(must(data.State.Poll(r.t.ctx)).Refreshers) > 0 })
	return p
}
