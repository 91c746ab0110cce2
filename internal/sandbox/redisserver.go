package sandbox

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// redisServer is a redis-server process.
type redisServer struct{ *process }

func (s redisServer) freeze() error { return s.cmd.Process.Signal(syscall.SIGSTOP) }
func (s redisServer) thaw() error   { return s.cmd.Process.Signal(syscall.SIGCONT) }
func (s redisServer) kill() error   { return s.stop(context.Background(), syscall.SIGKILL) }

func (r *Redis) startDataServer(ctx context.Context, addr string) (server, error) {
	config := []string{`save ""`, "repl-diskless-sync yes", "repl-diskless-sync-delay 0", "repl-diskless-load swapdb"}
	config = append(config, r.authConfig()...)
	switch r.opts.Topology {
	case Sentinel:
		master, err := r.sentinelMaster(ctx)
		if err != nil {
			return nil, err
		}
		if master != "" && master != addr {
			config = append(config, "replicaof "+loopback+" "+portOf(master))
		}
	case Cluster:
		config = append(config, "cluster-enabled yes", "cluster-allow-replica-migration no",
			"cluster-replica-validity-factor 0", fmt.Sprint("cluster-node-timeout ", NodeTimeout.Milliseconds()))
	}
	p, err := r.serve(ctx, addr, config, r.opts.Args, "Ready to accept connections")
	return redisServer{p}, err
}

func (r *Redis) authConfig() []string {
	user, password := r.opts.User, r.opts.Password
	switch {
	case password == "":
		return nil
	case user == "" || user == "default":
		return []string{"requirepass " + quote(password), "masterauth " + quote(password)}
	default:
		return []string{
			"user default off",
			"user " + quote(user) + " on " + quote(">"+password) + " ~* &* +@all",
			"masteruser " + quote(user), "masterauth " + quote(password),
		}
	}
}

// serve runs redis-server in a directory that belongs to addr and outlives the process.
func (r *Redis) serve(ctx context.Context, addr string, config, args []string, ready string) (*process, error) {
	port := portOf(addr)
	dir := filepath.Join(r.ws.dir, port)
	common := []string{"bind " + loopback, "dir " + quote(dir)}
	if r.opts.TLS {
		common = append(common, "port 0", "tls-port "+port, "tls-auth-clients no", "tls-replication yes", "tls-cluster yes",
			"tls-cert-file "+quote(r.CAFile), "tls-ca-cert-file "+quote(r.CAFile), "tls-key-file "+quote(r.keyFile()))
	} else {
		common = append(common, "port "+port)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file := filepath.Join(dir, "redis.conf")
	if err := os.WriteFile(file, []byte(strings.Join(append(common, config...), "\n")+"\n"), 0o600); err != nil {
		return nil, err
	}
	// The ready text is a notice, so args may not raise the log level.
	args = slices.Concat([]string{file}, args, []string{"--loglevel", "notice"})
	return r.ws.serve(ctx, program{path: r.bin, args: args}, ready)
}

// quote makes text one word of a Redis configuration file.
func quote(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(text) + `"`
}
