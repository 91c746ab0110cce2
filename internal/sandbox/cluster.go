package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

const slotCount = 16384

// formCluster joins the running nodes. The first ones become masters of equal
// ranges of slots, and the others their replicas.
func (r *Redis) formCluster(ctx context.Context) error {
	masters := r.nodes[:r.opts.Masters]
	var err error
	for i, master := range masters {
		first, end := i*slotCount/len(masters), (i+1)*slotCount/len(masters)
		err = errors.Join(err, master.client().ClusterAddSlotsRange(ctx, first, end-1).Err())
	}
	for i, node := range r.nodes {
		err = errors.Join(err, node.do(ctx, "cluster", "set-config-epoch", i+1).Err())
	}
	for i, node := range r.nodes { // Meeting in pairs is quicker than gossip.
		for _, other := range r.nodes[:i] {
			err = errors.Join(err, node.client().ClusterMeet(ctx, loopback, portOf(other.Addr)).Err())
		}
	}
	if err != nil {
		return err
	}
	for i, replica := range r.nodes[len(masters):] {
		id, err := masters[i%len(masters)].clusterID(ctx)
		if err != nil {
			return err
		}
		err = await(ctx, "a replica to meet its master", func(ctx context.Context) error {
			return replica.client().ClusterReplicate(ctx, id).Err()
		})
		if err != nil {
			return err
		}
	}
	return r.awaitCluster(ctx)
}

// awaitCluster waits until every node serves and knows the part that each other plays.
func (r *Redis) awaitCluster(ctx context.Context) error {
	if err := r.awaitReplicas(ctx); err != nil {
		return err
	}
	return await(ctx, "the cluster to settle", func(ctx context.Context) error {
		var agreed []string
		for i, node := range r.nodes {
			view, err := node.clusterView(ctx)
			if err != nil {
				return err
			}
			if i > 0 && !slices.Equal(view, agreed) {
				return fmt.Errorf("node %s sees %q, and another %q", node.Addr, view, agreed)
			}
			agreed = view
		}
		return nil
	})
}

// MoveSlots hands slots, with their keys, to another master while the cluster serves.
func (r *Redis) MoveSlots(ctx context.Context, slots []int, to *Node) error {
	if r.opts.Topology != Cluster {
		return errors.New("sandbox: MoveSlots needs a Cluster")
	}
	masters, err := r.Masters(ctx)
	if err != nil {
		return err
	}
	if !slices.Contains(masters, to) {
		return errors.New("sandbox: slots can move only to a running master of the same cluster")
	}
	for _, slot := range slots {
		if err := r.moveSlot(ctx, slot, to, masters); err != nil {
			return fmt.Errorf("sandbox: move slot %d: %w", slot, err)
		}
	}
	return nil
}

// BeginMove starts to move a slot to another master, and leaves it moving until finish is called.
func (r *Redis) BeginMove(ctx context.Context, slot int) (finish func() error, err error) {
	masters, err := r.Masters(ctx)
	if err != nil {
		return nil, err
	}
	from, err := slotOwner(ctx, slot, masters)
	if err != nil {
		return nil, err
	}
	to := masters[(slices.Index(masters, from)+1)%len(masters)]
	return func() error { return r.finishMove(ctx, slot, from, to, masters) }, beginMove(ctx, slot, from, to)
}

func (r *Redis) moveSlot(ctx context.Context, slot int, to *Node, masters []*Node) error {
	from, err := slotOwner(ctx, slot, masters)
	if err != nil || from == to {
		return err
	}
	if err := beginMove(ctx, slot, from, to); err != nil {
		return err
	}
	return r.finishMove(ctx, slot, from, to, masters)
}

func beginMove(ctx context.Context, slot int, from, to *Node) error {
	fromID, fromErr := from.clusterID(ctx)
	toID, toErr := to.clusterID(ctx)
	if err := errors.Join(fromErr, toErr); err != nil {
		return err
	}
	if err := to.do(ctx, "cluster", "setslot", slot, "importing", fromID).Err(); err != nil {
		return err
	}
	return from.do(ctx, "cluster", "setslot", slot, "migrating", toID).Err()
}

func (r *Redis) finishMove(ctx context.Context, slot int, from, to *Node, masters []*Node) error {
	toID, err := to.clusterID(ctx)
	if err != nil {
		return err
	}
	if err := r.migrateKeys(ctx, slot, from, to); err != nil {
		return err
	}
	// The new owner hears first, or the two would send clients back and forth.
	for _, node := range append([]*Node{to, from}, masters...) {
		err := node.do(ctx, "cluster", "setslot", slot, "node", toID).Err()
		// A master that loses its last slot may have become a replica already.
		if err != nil && !redis.HasErrorPrefix(err, "Please use SETSLOT only with masters") {
			return err
		}
	}
	return nil
}

func (r *Redis) migrateKeys(ctx context.Context, slot int, from, to *Node) error {
	migrate := []any{"migrate", loopback, portOf(to.Addr), "", 0, patience.Milliseconds(), "replace"}
	switch {
	case r.opts.User != "":
		migrate = append(migrate, "auth2", r.opts.User, r.opts.Password)
	case r.opts.Password != "":
		migrate = append(migrate, "auth", r.opts.Password)
	}
	for {
		keys, err := from.do(ctx, "cluster", "getkeysinslot", slot, 100).Slice()
		if err != nil || len(keys) == 0 {
			return err
		}
		if err := from.do(ctx, slices.Concat(migrate, []any{"keys"}, keys)...).Err(); err != nil {
			return err
		}
	}
}

func slotOwner(ctx context.Context, slot int, masters []*Node) (*Node, error) {
	for _, master := range masters {
		ranges, err := master.client().ClusterSlots(ctx).Result() //nolint:staticcheck // Its successor needs Redis 7.
		if err != nil {
			return nil, err
		}
		for _, r := range ranges {
			if r.Start <= slot && slot <= r.End && portOf(r.Nodes[0].Addr) == portOf(master.Addr) {
				return master, nil
			}
		}
	}
	return nil, errors.New("no running master has it")
}

func (n *Node) clusterID(ctx context.Context) (string, error) {
	return n.do(ctx, "cluster", "myid").Text()
}

// clusterView returns each node's role and master as n sees them, or an error if n
// does not serve.
func (n *Node) clusterView(ctx context.Context) ([]string, error) {
	info, err := n.fields(ctx, "cluster", "info")
	if err != nil {
		return nil, err
	}
	if state := info["cluster_state"]; state != "ok" {
		return nil, fmt.Errorf("node %s is in state %q", n.Addr, state)
	}
	table, err := n.client().ClusterNodes(ctx).Result()
	var view []string
	for line := range strings.Lines(table) {
		columns := strings.Fields(line)
		id, flags, master := columns[0], strings.TrimPrefix(columns[2], "myself,"), columns[3]
		view = append(view, id+" "+flags+" "+master)
	}
	slices.Sort(view)
	return view, err
}
