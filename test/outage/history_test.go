package outage_test

import (
	"errors"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/bloom"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
)

// master is one Redis that holds a dataset's state and its filter.
type master struct {
	*testbed.Fleet
	t *testing.T
}

func newMaster(t *testing.T) master {
	return master{testbed.New(t, sandboxtest.Redis(t, sandbox.RedisOptions{})), t}
}

func (m master) do(command ...any) { testbed.Must(m.t, m.RDB.Do(m.t.Context(), command...).Err()) }

func (m master) await(field string) {
	sandboxtest.Eventually(m.t, field, func() bool { return strings.Contains(m.RDB.Info(m.t.Context(), "replication").Val(), field) })
}

func (m master) follow(leader master) {
	host, port, _ := net.SplitHostPort(leader.Redis.Nodes()[0].Addr)
	m.do("replicaof", host, port)
	m.await("master_link_status:up")
}

func (m master) promote() { m.do("replicaof", "no", "one") }

func (m master) backUp() {
	file := filepath.Join(m.t.TempDir(), "dump.rdb")
	testbed.Must(m.t, exec.CommandContext(m.t.Context(), "redis-cli", "-u", m.Redis.URL(), "--rdb", file).Run())
}

func (m master) endBacklog() {
	m.do("config", "set", "repl-backlog-ttl", 1)
	m.await("repl_backlog_active:0")
	m.do("config", "set", "repl-backlog-ttl", 3600)
}

// doubts builds a filter, and changes the master's replication id by an event that no process watches.
// It reports whether the dataset was then marked stale, and whether the filter was distrusted.
func (m master) doubts(event func()) [2]bool {
	const label = "12345678"
	ctx := m.t.Context()
	generation := func() uint32 {
		p := m.Process()
		defer p.Close()
		state := p.Named("sku").State
		state.Follow()
		id := m.RDB.(*redis.Client).InfoMap(ctx, "replication").Item("Replication", "master_replid")
		sandboxtest.Eventually(m.t, "the history to be noted", func() bool {
			return strings.HasPrefix(m.RDB.HGet(ctx, p.Conn.DatasetKey("sku", "state"), "masters").Val(), id[:8])
		})
		polled, err := state.Poll(ctx)
		testbed.Must(m.t, err)
		return polled.Generation.Current
	}
	before := generation()
	testbed.Must(m.t, m.Process().Named("sku").Filter.Build(ctx, bloom.Source{
		Label:      label,
		Measure:    func() (bloom.Shape, error) { return bloom.Size(10, 0.01), nil },
		Scan:       func(*bloom.Bitmap) error { return nil },
		AwaitLoads: func() error { return nil },
	}))
	event()
	filter := m.Process().Named("sku").Filter
	rejects := filter.Rejects(ctx, label, []string{"absent"})[0]
	status, err := filter.Status(ctx, label)
	testbed.Must(m.t, err)
	testbed.Equal(m.t, "the filter is whole", status.Whole, rejects)
	return [2]bool{generation() != before, !rejects}
}

func TestOnlyAnEventThatCanLoseWritesMarksTheDatasetAndItsFilter(t *testing.T) {
	t.Parallel()
	nothing, both := [2]bool{}, [2]bool{true, true}
	t.Run("one server", func(t *testing.T) {
		t.Parallel()
		a := newMaster(t)
		testbed.Equal(t, "after a backup", a.doubts(a.backUp), nothing)
		testbed.Equal(t, "after a moment as a replica", a.doubts(func() {
			host, port, _ := net.SplitHostPort(a.Redis.Nodes()[0].Addr)
			a.do("replicaof", host, port)
			a.promote()
		}), both)
		testbed.Equal(t, "after the end of the backlog", a.doubts(a.endBacklog), nothing)
		testbed.Equal(t, "after a restart and a backup", a.doubts(func() {
			a.do("save")
			node := a.Redis.Nodes()[0]
			testbed.Must(t, errors.Join(node.Kill(), node.Start(t.Context())))
			testbed.Equal(t, "restored shards", len(a.Keys("everwarm:filter:*")), bloom.Shards)
			a.backUp()
		}), both)
	})
	t.Run("two servers", func(t *testing.T) {
		t.Parallel()
		a, b := newMaster(t), newMaster(t)
		testbed.Equal(t, "after a first replica", a.doubts(func() { b.follow(a) }), nothing)
		testbed.Equal(t, "after a failover, its reverse, and the end of the backlog", a.doubts(func() {
			b.promote()
			a.follow(b)
			a.promote()
			a.endBacklog()
		}), both)
	})
}
