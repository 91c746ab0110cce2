// Package refresher runs the stock refresher as a separate process, by starting
// this binary again.
package refresher

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"syscall"
	"text/template"
	"time"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/database"
)

//go:embed everwarm.yaml.tmpl
var yamlTemplate string

// Config says where the refresher works.
type Config struct {
	// Redis and Postgres are URLs. They travel in the environment, since they may hold passwords.
	Redis, Postgres    string
	Prefix, Deployment string
	Log                io.Writer
}

// Process is a running refresher.
type Process struct {
	// URL is where it serves /healthz, /readyz and /metrics.
	URL string

	child *child
}

// Start installs the change feed, starts a refresher and waits until it is ready.
func Start(ctx context.Context, cfg Config) (*Process, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer free.Close()
	var yaml bytes.Buffer
	err = template.Must(template.New("").Parse(yamlTemplate)).Execute(&yaml, struct {
		Config
		Listen  net.Addr
		Queries map[string]database.Query
	}{cfg, free.Addr(), database.Queries()})
	if err != nil {
		return nil, err
	}

	install, err := spawn(cfg, yaml.Bytes(), "feed", "install")
	if err != nil {
		return nil, err
	}
	select {
	case <-install.done:
	case <-ctx.Done():
	}
	if err := install.stop(); err != nil {
		return nil, fmt.Errorf("refresher feed install: %w", err)
	}

	free.Close()
	p := &Process{URL: "http://" + free.Addr().String()}
	if p.child, err = spawn(cfg, yaml.Bytes(), "run", "--log-level", "warn"); err != nil {
		return nil, err
	}
	for {
		if _, err = p.get(ctx, "/readyz"); err == nil {
			return p, nil
		}
		select {
		case <-time.After(25 * time.Millisecond):
		case <-p.Done():
			return nil, fmt.Errorf("the refresher ended before it was ready: %w", p.child.stop())
		case <-ctx.Done():
			p.Stop()
			return nil, fmt.Errorf("wait for the refresher: %w", err)
		}
	}
}

// PID returns the process's id.
func (p *Process) PID() int { return p.child.cmd.Process.Pid }

// Done is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.child.done }

// Stop lets the refresher drain, and waits for it to end.
func (p *Process) Stop() { _ = p.child.stop() }

func (p *Process) get(ctx context.Context, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.URL+path, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, response.Status, bytes.TrimSpace(body))
	}
	return string(body), err
}

type child struct {
	cmd   *exec.Cmd
	stdin io.Closer // The child ends when this is closed.
	done  chan struct{}
	err   error
}

// spawn runs a refresher command. Its YAML comes through a pipe, which leaves no file to remove.
func spawn(cfg Config, yaml []byte, args ...string) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	file, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	_, err = writer.Write(yaml) // It fits in the pipe's buffer.
	if err = errors.Join(err, writer.Close()); err != nil {
		return nil, err
	}

	cmd := exec.Command(self, append(args, "-c", "/dev/fd/3")...)
	cmd.Env = append(os.Environ(), childVariable+"=1", "EVERWARM_DEMO_REDIS="+cfg.Redis, "EVERWARM_DEMO_POSTGRES="+cfg.Postgres)
	cmd.ExtraFiles, cmd.Stderr = []*os.File{file}, cfg.Log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for the parent, which stops things in order.
	c := &child{cmd: cmd, done: make(chan struct{})}
	if c.stdin, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		c.err = cmd.Wait()
		close(c.done)
	}()
	return c, nil
}

func (c *child) stop() error {
	c.stdin.Close()
	<-c.done
	return c.err
}
