package consistency

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
)

var keepFlag = flag.String("keep", "", "keep the members' logs and histories under this directory")

// fleet is the servers and member processes of one run.
type fleet struct {
	workload
	t        testing.TB
	dir      string
	topology sandbox.Topology
	redis    *sandbox.Redis
	postgres *sandbox.Postgres
	db       *pgxpool.Pool
	journal  *journal // of the test's own writes

	children []*child // the live ones
	lives    []setup  // every process ever started

	faultsMu sync.Mutex
	faults   []fault // in the order of their starts
}

type child struct {
	setup
	cmd     *exec.Cmd
	orders  *json.Encoder
	answers *json.Decoder
	proxies []*sandbox.Proxy
}

// startFleet returns when every member is ready. Refreshers go first in members.
func startFleet(t testing.TB, topology sandbox.Topology, w workload, members []member) *fleet {
	opts := sandbox.RedisOptions{Topology: topology}
	if topology != sandbox.Single {
		opts.Replicas = 1
	}
	f := newFleet(t, opts, w)
	w.Table.create(t.Context(), f.db)
	var followed []dataset.Source
	for _, name := range w.Table.datasets(announced) {
		followed = append(followed, w.define(f.db, name))
	}
	f.follow(followed)
	f.enlist(members...)
	return f
}

// newFleet starts the servers of a fleet that has no tables or members yet.
func newFleet(t testing.TB, opts sandbox.RedisOptions, w workload) *fleet {
	f := &fleet{workload: w, t: t, dir: t.TempDir(), topology: opts.Topology, redis: sandboxtest.Redis(t, opts), postgres: sandboxtest.Postgres(t)}
	var err error
	if *keepFlag != "" {
		f.dir, err = os.MkdirTemp(*keepFlag, string(f.topology))
		must(err)
	}
	f.journal = openJournal(filepath.Join(f.dir, "sql"))
	t.Cleanup(func() { f.journal.Close() })
	f.db, err = postgres.Open(t.Context(), f.postgres.URL(), 6)
	must(err)
	t.Cleanup(f.db.Close)
	return f
}

// follow installs the change feed.
func (f *fleet) follow(sources []dataset.Source) {
	feed, err := postgres.NewFeed(f.db, "")
	must(err)
	must(feed.Install(f.t.Context(), sources...))
}

// enlist returns when every member is ready.
func (f *fleet) enlist(members ...member) {
	for _, m := range members {
		c := &child{setup: setup{member: m, workload: f.workload, Postgres: f.postgres.URL(), Redis: f.redisAddress()}}
		for _, node := range f.redis.Nodes() {
			if m.Proxied {
				proxy := sandboxtest.Proxy(f.t, node.Addr)
				c.proxies, c.Redis.Proxies[node.Addr] = append(c.proxies, proxy), proxy.Addr()
			}
		}
		f.children = append(f.children, c)
		f.t.Cleanup(func() { f.kill(c) })
		f.spawn(c)
	}
}

func (f *fleet) redisAddress() redisAddress {
	u, err := url.Parse(f.redis.URL())
	must(err)
	return redisAddress{
		Addrs: append([]string{u.Host}, u.Query()["addr"]...), MasterName: u.Query().Get("master_name"),
		Cluster: f.topology == sandbox.Cluster, Proxies: map[string]string{},
	}
}

func (f *fleet) spawn(c *child) {
	c.Life = uint64(len(f.lives) + 1)
	c.Journal = filepath.Join(f.dir, fmt.Sprintf("%s.%d", c.Name, c.Life))
	f.lives = append(f.lives, c.setup)
	log, err := os.Create(c.Journal + ".log")
	must(err)
	defer log.Close()
	binary, err := os.Executable()
	must(err)
	cmd := exec.Command(binary)
	cmd.Env, cmd.Stderr = append(os.Environ(), memberVariable+"=1", "GORACE=halt_on_error=1"), log
	// In a group of its own, even a frozen member ends if the test dies.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdin, err := cmd.StdinPipe()
	must(err)
	stdout, err := cmd.StdoutPipe()
	must(err)
	must(cmd.Start())
	c.cmd, c.orders, c.answers = cmd, json.NewEncoder(stdin), json.NewDecoder(stdout)
	must(c.orders.Encode(c.setup))
	f.ask(c, order{Verb: flush})
}

// kill fails the test if the member had ended by itself, as after a panic or a data race.
func (f *fleet) kill(c *child) {
	if c.cmd == nil {
		return
	}
	_ = c.cmd.Process.Kill() // Wait tells how it ended
	if _ = c.cmd.Wait(); c.cmd.ProcessState.Exited() {
		log, _ := os.ReadFile(c.Journal + ".log")
		f.t.Errorf("%s ended by itself:\n%s", c.Name, log[max(0, len(log)-8000):])
	}
	c.cmd = nil
}

func (f *fleet) ask(c *child, o order) (versions []uint32) {
	err := c.orders.Encode(o)
	if err == nil {
		err = c.answers.Decode(&versions)
	}
	if err != nil {
		f.t.Fatalf("%s did not answer %q: %v", c.Name, o.Verb, err)
	}
	return versions
}

func (f *fleet) tellAll(o order) {
	for _, c := range f.children {
		f.ask(c, o)
	}
}

// differences reads the first keys in every reader, and describes those that differ from Postgres.
func (f *fleet) differences(keys uint32) string {
	truth, err := f.Table.truth(f.t.Context(), f.db)
	if err != nil {
		return err.Error()
	}
	var wrong []string
	for _, c := range f.children {
		for key, version := range f.ask(c, order{Verb: survey, Keys: keys}) {
			if version != truth[key] && len(wrong) < 10 {
				wrong = append(wrong, fmt.Sprintf("%s reads version %d of key %d, and Postgres has %d", c.Name, version, key, truth[key]))
			}
		}
	}
	return strings.Join(wrong, "\n")
}

// stop ends the members, and returns their history.
func (f *fleet) stop() history {
	f.tellAll(order{Verb: flush})
	for _, c := range f.children {
		f.kill(c)
	}
	h := history{table: f.Table, ttl: f.TTL, faults: f.faults}
	for _, life := range append([]setup{{member: member{Name: "sql"}, Journal: filepath.Join(f.dir, "sql")}}, f.lives...) {
		reads := func() []event { return readEvents(life.Journal + ".reads") }
		h.processes = append(h.processes, process{life.member, life.Shape, readEvents(life.Journal + ".events"), reads})
	}
	return h
}
