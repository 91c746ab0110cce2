package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// Failover kills the first of Masters, waits until a replica serves in its place, and
// restarts it as a replica. Writes made before the call survive. It needs every node
// running, and takes a little longer than NodeTimeout.
func (r *Redis) Failover(ctx context.Context) error {
	if err := r.failover(ctx); err != nil {
		return fmt.Errorf("sandbox: failover: %w", err)
	}
	return nil
}

func (r *Redis) failover(ctx context.Context) error {
	switch {
	case r.opts.Replicas == 0:
		return errors.New("there are no Replicas")
	case r.opts.Topology == Cluster && r.opts.Masters < 3:
		return errors.New("a cluster needs 3 Masters to elect another")
	case slices.ContainsFunc(r.nodes, func(n *Node) bool { return !n.answering() }):
		return errors.New("a node is killed or frozen")
	}
	if err := r.awaitReplicas(ctx); err != nil {
		return err
	}
	masters, err := r.Masters(ctx)
	if err != nil {
		return err
	}
	old := masters[0]
	if err := old.Kill(); err != nil {
		return err
	}
	err = await(ctx, "a replica to take over", func(ctx context.Context) error {
		return r.checkReplaced(ctx, old, len(masters))
	})
	if err != nil {
		return err
	}
	if err := old.Start(ctx); err != nil {
		return err
	}
	if r.opts.Topology == Cluster {
		return r.awaitCluster(ctx)
	}
	if err := r.awaitReplicas(ctx); err != nil {
		return err
	}
	return r.awaitSentinel(ctx)
}

// checkReplaced returns nil once there are want masters again without old.
func (r *Redis) checkReplaced(ctx context.Context, old *Node, want int) error {
	masters, err := r.Masters(ctx)
	if err != nil {
		return err
	}
	if len(masters) < want {
		return errors.New("none is promoted")
	}
	if r.opts.Topology == Cluster {
		return nil
	}
	addr, err := r.sentinelMaster(ctx)
	if addr == old.Addr {
		return errors.New("clients are still sent to the old master")
	}
	return err
}

// awaitReplicas waits until each replica has all that its master has now.
func (r *Redis) awaitReplicas(ctx context.Context) error {
	targets := map[string]int64{} // Each master's offset when first seen, by port.
	return await(ctx, "the replicas to catch up", func(ctx context.Context) error {
		var replicas []map[string]string
		for _, node := range r.nodes {
			state, err := node.replication(ctx)
			if err != nil {
				return err
			}
			if state["role"] != "master" {
				replicas = append(replicas, state)
			} else if _, seen := targets[portOf(node.Addr)]; !seen {
				targets[portOf(node.Addr)] = offset(state)
			}
		}
		if want := r.opts.Masters * r.opts.Replicas; len(replicas) < want {
			return fmt.Errorf("%d of %d are replicas", len(replicas), want)
		}
		for _, state := range replicas {
			if state["master_link_status"] != "up" || offset(state) < targets[state["master_port"]] {
				return fmt.Errorf("a replica of port %s is behind", state["master_port"])
			}
		}
		return nil
	})
}

func offset(replication map[string]string) int64 {
	n, _ := strconv.ParseInt(replication["master_repl_offset"], 10, 64)
	return n
}
