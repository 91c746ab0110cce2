package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// Postgres is a private Postgres server. Its methods are safe for concurrent use.
type Postgres struct {
	ws        *workspace
	bin       string
	user      *syscall.Credential
	addr      string
	pooler    string // the address of PgBouncer, if there is one
	password  string
	databases atomic.Int64

	mu     sync.Mutex
	server *process
}

// StartPostgres starts an empty UTF-8 server that is protected by a random password.
// It preloads pg_stat_statements if that is installed.
func StartPostgres(ctx context.Context) (*Postgres, error) {
	bin, err := findPostgres()
	if err != nil {
		return nil, err
	}
	return startPostgres(ctx, &Postgres{bin: bin, password: rand.Text()}, (*Postgres).initialize)
}

// StartStandby starts a hot standby that streams from p. The function pg_promote makes it a primary.
func (p *Postgres) StartStandby(ctx context.Context) (*Postgres, error) {
	return startPostgres(ctx, &Postgres{bin: p.bin, password: p.password}, func(standby *Postgres, ctx context.Context) error {
		return standby.ws.run(ctx, standby.program("pg_basebackup", "--dbname="+p.urlAt(p.addr, "postgres"),
			"--write-recovery-conf", "--checkpoint=fast", "--no-sync"))
	})
}

func startPostgres(ctx context.Context, p *Postgres, createData func(*Postgres, context.Context) error) (*Postgres, error) {
	// SIGQUIT ends Postgres at once but, unlike SIGKILL, lets it free its shared memory.
	ws, err := newWorkspace("postgres", "QUIT")
	if err != nil {
		return nil, fmt.Errorf("sandbox: start Postgres: %w", err)
	}
	if p.ws = ws; os.Geteuid() == 0 { // Postgres refuses to run as root.
		p.user, err = handToNobody(ws.dir)
	}
	if err == nil {
		err = createData(p, ctx)
	}
	if err == nil {
		err = ws.onFreePort(func(addr string) error {
			p.addr = addr
			return p.serve(ctx)
		})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("sandbox: start Postgres: %w", err), ws.close())
	}
	return p, nil
}

// URL returns the superuser's URL for the default database.
func (p *Postgres) URL() string { return p.url("postgres") }

// NewDatabase creates an empty database and returns its URL.
func (p *Postgres) NewDatabase(ctx context.Context) (string, error) {
	conn, err := pgx.Connect(ctx, p.urlAt(p.addr, "postgres"))
	if err != nil {
		return "", fmt.Errorf("sandbox: create a database: %w", err)
	}
	defer conn.Close(ctx)
	name := fmt.Sprint("db", p.databases.Add(1))
	if _, err := conn.Exec(ctx, "create database "+name); err != nil {
		return "", fmt.Errorf("sandbox: create a database: %w", err)
	}
	return p.url(name), nil
}

// Stop ends every session and shuts the server down, keeping its data.
func (p *Postgres) Stop(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.server.stop(ctx, syscall.SIGINT)
}

// Start brings a stopped server back on the same port.
func (p *Postgres) Start(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.server.running() {
		return nil
	}
	return p.serve(ctx)
}

// Close ends the server and removes its data.
func (p *Postgres) Close() error { return p.ws.close() }

func (p *Postgres) url(database string) string { return p.urlAt(cmp.Or(p.pooler, p.addr), database) }

func (p *Postgres) urlAt(addr, database string) string {
	u := url.URL{
		Scheme:   "postgres",
		User:     url.UserPassword("postgres", p.password),
		Host:     addr,
		Path:     database,
		RawQuery: "sslmode=disable",
	}
	return u.String()
}

func (p *Postgres) initialize(ctx context.Context) error {
	if err := p.writeFile("password", p.password); err != nil {
		return err
	}
	return p.ws.run(ctx, p.program("initdb", "--username=postgres", "--pwfile=password",
		"--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"))
}

// writeFile writes into the workspace, for the server's user alone.
func (p *Postgres) writeFile(name, text string) error {
	path := filepath.Join(p.ws.dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil || p.user == nil {
		return err
	}
	return os.Chown(path, int(p.user.Uid), int(p.user.Gid))
}

func (p *Postgres) serve(ctx context.Context) error {
	args := []string{
		"--listen_addresses=" + loopback, "--port=" + portOf(p.addr), "--unix_socket_directories=",
		"--max_connections=200", "--timezone=UTC", "--dynamic_shared_memory_type=mmap",
		"--fsync=off", "--full_page_writes=off",
	}
	if p.hasModule("pg_stat_statements") {
		args = append(args, "--shared_preload_libraries=pg_stat_statements")
	}
	server, err := p.ws.serve(ctx, p.program("postgres", args...), "database system is ready to accept")
	if err == nil {
		p.server = server
	}
	return err
}

func (p *Postgres) program(name string, args ...string) program {
	return program{path: filepath.Join(p.bin, name), args: append([]string{"-D", "data"}, args...), user: p.user}
}

func (p *Postgres) hasModule(name string) bool {
	return len(glob(
		filepath.Join(p.bin, "..", "lib*", name+".*"),
		filepath.Join(p.bin, "..", "lib*", "p*sql*", name+".*"),
	)) > 0
}

// handToNobody gives a directory to the user "nobody", and returns that user.
func handToNobody(dir string) (*syscall.Credential, error) {
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return nil, err
	}
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, os.Chown(dir, uid, gid)
}

// findPostgres returns the directory of the server's programs: the one on PATH, or
// else the newest where Debian or Homebrew keeps them.
func findPostgres() (string, error) {
	found := glob(
		"/usr/lib/postgresql/*/bin/postgres",
		"/usr/local/opt/postgresql*/bin/postgres",
		"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin/postgres",
		"/opt/homebrew/opt/postgresql*/bin/postgres",
	)
	slices.Reverse(found)
	for _, name := range append([]string{"postgres"}, found...) {
		if path, err := exec.LookPath(name); err == nil {
			path, err = filepath.EvalSymlinks(path)
			return filepath.Dir(path), err
		}
	}
	return "", errors.New("sandbox: Postgres is not installed: run `make servers`")
}

func glob(patterns ...string) []string {
	var paths []string
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern) // A malformed pattern matches nothing.
		paths = append(paths, matches...)
	}
	return paths
}
