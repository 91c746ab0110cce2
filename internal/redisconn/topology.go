package redisconn

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/background"
)

const topologyPeriod = 3 * time.Second

// Topology says which master serves each slot. It is only a hint, for spreading
// load and for keeping a dead master's keys apart: the client does the routing.
type Topology struct {
	Masters []string // addresses; none without a cluster
	Owner   []uint16 // for each slot, an index into Masters
}

// Len returns the number of masters.
func (t *Topology) Len() int { return max(len(t.Masters), 1) }

// Master returns the index of the master that serves key.
func (t *Topology) Master(key string) int {
	if len(t.Masters) < 2 {
		return 0
	}
	return int(t.Owner[Slot(key)])
}

// Topology returns the topology as last seen, without waiting.
func (c *Conn) Topology() *Topology { return c.topology.Load() }

// AwaitTopology is Topology, but asks a cluster that has not answered yet.
func (c *Conn) AwaitTopology(ctx context.Context) (*Topology, error) {
	if t := c.Topology(); c.cluster == nil || len(t.Masters) > 0 {
		return t, nil
	}
	return c.loadTopology(ctx)
}

// AwaitStart returns when the topology is known or could not be learned, and after
// CallTimeout at the latest. Until it is known, all masters share their batches, so
// one that is down would fail the reads of the others.
func (c *Conn) AwaitStart() {
	if c.cluster != nil {
		select {
		case <-c.topologyTried:
		case <-time.After(CallTimeout):
		}
	}
}

func (c *Conn) followTopology() {
	ctx := c.Tasks.Context()
	// The client asks its nodes in turn, and one of them may be down.
	for range 3 {
		if _, err := c.loadTopology(ctx); err == nil {
			break
		}
	}
	close(c.topologyTried)
	background.Repeat(ctx, topologyPeriod, func() { _, _ = c.loadTopology(ctx) })
}

func (c *Conn) loadTopology(ctx context.Context) (*Topology, error) {
	ranges, err := Call(ctx, c.slotRanges)
	if err != nil {
		return nil, err
	}
	ranges = slices.DeleteFunc(ranges, func(r redis.ClusterSlot) bool { return len(r.Nodes) == 0 })
	t := &Topology{Owner: make([]uint16, slots)}
	for _, r := range ranges {
		t.Masters = append(t.Masters, r.Nodes[0].Addr)
	}
	slices.Sort(t.Masters)
	t.Masters = slices.Compact(t.Masters)
	for _, r := range ranges {
		master := slices.Index(t.Masters, r.Nodes[0].Addr)
		for slot := r.Start; slot <= min(r.End, slots-1); slot++ {
			t.Owner[slot] = uint16(master)
		}
	}
	c.topology.Store(t)
	return t, nil
}

func (c *Conn) slotRanges(ctx context.Context) ([]redis.ClusterSlot, error) {
	// A Sentinel client that reads from replicas is a cluster client with its own table.
	if own := c.cluster.Options().ClusterSlots; own != nil {
		return own(ctx)
	}
	return c.cluster.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
}

// EachMaster groups items by the master of their key, and runs work on all
// groups at once, so that a master that is down holds up no other.
func EachMaster[T any](c *Conn, items []T, key func(T) string, work func([]T)) {
	t := c.Topology()
	if t.Len() == 1 {
		work(items)
		return
	}
	groups := map[int][]T{}
	for _, item := range items {
		master := t.Master(key(item))
		groups[master] = append(groups[master], item)
	}
	var running sync.WaitGroup
	for _, group := range groups {
		running.Go(func() { work(group) })
	}
	running.Wait()
}

// PerMaster holds a T for each master, which it makes on first use. In a large
// cluster some masters share one. It is safe for concurrent use.
type PerMaster[T any] struct {
	conn   *Conn
	values [16]func() T
}

// NewPerMaster returns a PerMaster whose values come from create.
func NewPerMaster[T any](c *Conn, create func() T) *PerMaster[T] {
	p := &PerMaster[T]{conn: c}
	for i := 0; i == 0 || (c.IsCluster() && i < len(p.values)); i++ {
		p.values[i] = sync.OnceValue(create)
	}
	return p
}

// For returns the value for the master of a key.
func (p *PerMaster[T]) For(key string) T {
	return p.values[p.conn.Topology().Master(key)%len(p.values)]()
}
