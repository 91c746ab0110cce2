package sandbox

import (
	"context"
	"fmt"
	"net"

	"github.com/redis/go-redis/v9"
)

const masterName = "everwarm"

// startSentinel puts the running nodes under one Sentinel.
func (r *Redis) startSentinel(ctx context.Context) error {
	// Sentinel asks the master for its replicas at once, and then only every 10 s.
	if err := r.awaitReplicas(ctx); err != nil {
		return err
	}
	set := func(name string, value any) string { return fmt.Sprint("sentinel ", name, " ", masterName, " ", value) }
	config := []string{
		set("monitor", loopback+" "+portOf(r.nodes[0].Addr)+" 1"),
		set("down-after-milliseconds", NodeTimeout.Milliseconds()),
		set("failover-timeout", 2*NodeTimeout.Milliseconds()),
	}
	if r.opts.Password != "" {
		config = append(config, set("auth-pass", quote(r.opts.Password)))
	}
	if r.opts.User != "" {
		config = append(config, set("auth-user", quote(r.opts.User)))
	}
	err := r.ws.onFreePort(func(addr string) error {
		r.sentinel = addr
		_, err := r.serve(ctx, addr, config, []string{"--sentinel"}, "+monitor master")
		return err
	})
	if err != nil {
		return err
	}
	return r.awaitSentinel(ctx)
}

func (r *Redis) sentinelClient() *redis.SentinelClient {
	return redis.NewSentinelClient(&redis.Options{Addr: r.sentinel, TLSConfig: r.tls.Clone()})
}

// sentinelMaster returns the master's address, or "" before any node has started.
func (r *Redis) sentinelMaster(ctx context.Context) (string, error) {
	if len(r.nodes) == 0 {
		return "", nil
	}
	if r.sentinel == "" {
		return r.nodes[0].Addr, nil
	}
	sentinel := r.sentinelClient()
	defer sentinel.Close()
	addr, err := sentinel.GetMasterAddrByName(ctx, masterName).Result()
	if err != nil {
		return "", err
	}
	return net.JoinHostPort(addr[0], addr[1]), nil
}

// awaitSentinel waits until Sentinel is in touch with every replica.
func (r *Redis) awaitSentinel(ctx context.Context) error {
	sentinel := r.sentinelClient()
	defer sentinel.Close()
	return await(ctx, "Sentinel to find the replicas", func(ctx context.Context) error {
		replicas, err := sentinel.Replicas(ctx, masterName).Result()
		if err != nil {
			return err
		}
		healthy := 0
		for _, replica := range replicas {
			if replica["flags"] == "slave" && replica["runid"] != "" {
				healthy++
			}
		}
		if healthy < r.opts.Replicas {
			return fmt.Errorf("it has %d of %d", healthy, r.opts.Replicas)
		}
		return nil
	})
}
