package sandbox_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

const ownerEnv = "EVERWARM_TEST_OWN_SERVERS"

func TestMain(m *testing.M) {
	if os.Getenv(ownerEnv) == "" {
		os.Exit(m.Run())
	}
	if err := ownServers(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// ownServers starts servers, prints their URLs, and returns at the end of its input
// without closing them.
func ownServers() error {
	r, err := sandbox.StartRedis(context.Background(), sandbox.RedisOptions{})
	if err != nil {
		return err
	}
	if err := r.Nodes()[0].Freeze(); err != nil {
		return err
	}
	pg, err := sandbox.StartPostgres(context.Background())
	if err != nil {
		return err
	}
	fmt.Println(r.URL(), pg.URL())
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// openTempDir returns a directory that, unlike t.TempDir, Postgres's user can enter.
func openTempDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "everwarm test ")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	check(t, os.Chmod(dir, 0o711))
	return dir
}

func entries(t *testing.T, dir string) int {
	t.Helper()
	list, err := os.ReadDir(dir)
	check(t, err)
	return len(list)
}

func listening(t *testing.T, rawURL string) bool {
	t.Helper()
	u, err := url.Parse(rawURL)
	check(t, err)
	conn, err := net.Dial("tcp", u.Host)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func TestCloseLeavesNothing(t *testing.T) {
	dir := openTempDir(t)
	t.Setenv("TMPDIR", dir)
	var servers sandboxtest.Shared
	database := servers.Database(t)
	if servers.Redis(t, sandbox.Single) != servers.Redis(t, "") || servers.Database(t) == database {
		t.Error("want one shared Redis and separate databases")
	}
	urls := []string{servers.Redis(t, sandbox.Single).URL(), servers.Postgres(t).URL()}
	if n := entries(t, dir); n != 2 {
		t.Errorf("%d directories, want 2", n)
	}
	check(t, servers.Close())
	if entries(t, dir) > 0 || listening(t, urls[0]) || listening(t, urls[1]) {
		t.Error("a server or its files outlived Close")
	}
}

func TestServersEndWithTheirOwner(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(pid int, stdin io.Closer) error{
		"exit":   func(_ int, stdin io.Closer) error { return stdin.Close() },
		"ctrl-c": func(pid int, _ io.Closer) error { return syscall.Kill(-pid, syscall.SIGINT) },
		"kill":   func(pid int, _ io.Closer) error { return syscall.Kill(-pid, syscall.SIGKILL) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := openTempDir(t)
			owner := exec.CommandContext(t.Context(), os.Args[0])
			owner.Env = append(os.Environ(), ownerEnv+"=1", "TMPDIR="+dir)
			owner.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			owner.Stderr = os.Stderr
			stdin, err := owner.StdinPipe()
			check(t, err)
			stdout, err := owner.StdoutPipe()
			check(t, err)
			check(t, owner.Start())
			line, err := bufio.NewReader(stdout).ReadString('\n')
			check(t, err)
			urls := strings.Fields(line)
			if entries(t, dir) != 2 || !listening(t, urls[0]) || !listening(t, urls[1]) {
				t.Fatal("the servers are not up")
			}

			check(t, end(owner.Process.Pid, stdin))
			stdin.Close() // A job that a script runs in the background ignores SIGINT.
			_ = owner.Wait()
			sandboxtest.Eventually(t, "the servers and their files to go", func() bool {
				return entries(t, dir) == 0 && !listening(t, urls[0]) && !listening(t, urls[1])
			})
		})
	}
}
