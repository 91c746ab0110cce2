// Package redisconn is a process's access to Redis: calls with deadlines,
// scripts, batching, Redis's clock and a cluster's topology. It knows nothing
// of what the cache stores.
//
// It works on one Redis, Sentinel and Cluster, with a client that it does not
// own and whose timeouts it cannot trust. Each call here obeys its context and
// gives up after CallTimeout.
package redisconn

import (
	"cmp"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/spec/setting"
)

// Conn wraps a user's Redis client. It is safe for concurrent use.
type Conn struct {
	Client redis.UniversalClient
	Prefix string
	Clock  *Clock
	Tasks  *background.Group
	Log    *slog.Logger
	Memory memory.Budget

	channelSuffix func() string

	cluster  *redis.ClusterClient // nil unless Client is one
	topology atomic.Pointer[Topology]
	// topologyTried is closed when the first attempts to learn the topology have ended.
	topologyTried chan struct{}
	scripts       sync.Map // from scriptName to *Script
}

// Check returns the error that New would.
func Check(rdb redis.UniversalClient, prefix string) error {
	return cmp.Or(checkClient(rdb), setting.CheckPrefix(prefix))
}

// New wraps rdb, and does not wait for Redis. Tasks.Close ends the background
// work of the connection and of all that is built on it, and leaves rdb open.
func New(rdb redis.UniversalClient, prefix string, log *slog.Logger) (*Conn, error) {
	if err := Check(rdb, prefix); err != nil {
		return nil, err
	}
	c := &Conn{Client: rdb, Prefix: prefix, Clock: NewClock(), Tasks: background.NewGroup(), Log: log, Memory: memory.NewBudget()}
	c.channelSuffix = sync.OnceValue(func() string { return ChannelSuffix(rdb) })
	c.topology.Store(new(Topology))
	if c.cluster, _ = rdb.(*redis.ClusterClient); c.cluster != nil {
		c.topologyTried = make(chan struct{})
		c.Tasks.Go(c.followTopology)
	}
	return c, nil
}

// Key returns the name of a key that all datasets share.
func (c *Conn) Key(name string) string { return c.Prefix + "everwarm:" + name }

// DatasetKey returns the name of one of a dataset's own keys. They
// share a {tag}, and so a cluster slot.
func (c *Conn) DatasetKey(dataset, name string) string { return c.Key("{" + dataset + "}:" + name) }

// IsCluster reports whether keys may be on different servers. The steps of one
// Run are then in no particular order.
func (c *Conn) IsCluster() bool { return c.cluster != nil }

// ReadsReplicas reports whether the client sends plain reads to replicas.
func (c *Conn) ReadsReplicas() bool { return c.cluster != nil && c.cluster.Options().ReadOnly }
