package store

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/hotkey"
)

const topologyPeriod = 3 * time.Second

// Topology returns which master serves each slot. It is only a hint, for
// spreading load: the client does the routing. Without a cluster it lists no master.
func (s *Store) Topology(ctx context.Context) (*hotkey.Topology, error) {
	if t := s.topology.Load(); s.cluster == nil || len(t.Masters) > 0 {
		return t, nil
	}
	return s.loadTopology(ctx)
}

func (s *Store) loadTopology(ctx context.Context) (*hotkey.Topology, error) {
	t := new(hotkey.Topology)
	ranges, err := redisconn.Call(ctx, s.slotRanges)
	if err != nil {
		return nil, err
	}
	ranges = slices.DeleteFunc(ranges, func(r redis.ClusterSlot) bool { return len(r.Nodes) == 0 })
	t.Masters = mapped(ranges, func(r redis.ClusterSlot) string { return r.Nodes[0].Addr })
	slices.Sort(t.Masters)
	t.Masters = slices.Compact(t.Masters)
	for _, r := range ranges {
		master := slices.Index(t.Masters, r.Nodes[0].Addr)
		for slot := r.Start; slot <= min(r.End, hotkey.Slots-1); slot++ {
			t.Owner[slot] = uint16(master)
		}
	}
	s.topology.Store(t)
	return t, nil
}

func (s *Store) slotRanges(ctx context.Context) ([]redis.ClusterSlot, error) {
	// A Sentinel client that reads from replicas is a cluster client with its own table.
	if own := s.cluster.Options().ClusterSlots; own != nil {
		return own(ctx)
	}
	return s.cluster.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
}

// ByMaster groups ids by the master that serves them.
func (d *Dataset) ByMaster(ids []string) [][]string {
	t := d.s.topology.Load()
	groups := make([][]string, max(len(t.Masters), 1))
	for _, id := range ids {
		master := t.Master(d.Key(id))
		groups[master] = append(groups[master], id)
	}
	return groups
}

// readsReplicas reports whether the client sends plain reads to replicas.
func (s *Store) readsReplicas() bool {
	return s.cluster != nil && s.cluster.Options().ReadOnly
}

// Masters returns a client for each master. They belong to the store's client.
func (s *Store) Masters(ctx context.Context) ([]redis.UniversalClient, error) {
	if s.cluster == nil {
		return []redis.UniversalClient{s.rdb}, nil
	}
	return redisconn.Call(ctx, func(ctx context.Context) ([]redis.UniversalClient, error) {
		var masters []redis.UniversalClient
		err := s.cluster.ForEachMaster(ctx, func(_ context.Context, master *redis.Client) error {
			s.mu.Lock()
			defer s.mu.Unlock()
			masters = append(masters, master)
			return nil
		})
		return masters, err
	})
}
