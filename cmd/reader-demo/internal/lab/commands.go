package lab

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// Commands counts what a client sends to each Redis node. An MGET counts once for each key.
type Commands struct {
	mu    sync.Mutex
	nodes map[string]*nodeHook
}

// CountCommands starts counting for a client that has not been used yet.
func CountCommands(rdb redis.UniversalClient) *Commands {
	c := &Commands{nodes: map[string]*nodeHook{}}
	switch rdb := rdb.(type) {
	case *redis.ClusterClient:
		rdb.OnNewNode(c.watch)
	case *redis.Client:
		c.watch(rdb)
	}
	return c
}

func (c *Commands) watch(node *redis.Client) {
	c.mu.Lock()
	defer c.mu.Unlock()
	addr := node.Options().Addr
	if c.nodes[addr] == nil {
		c.nodes[addr] = new(nodeHook)
	}
	node.AddHook(c.nodes[addr])
}

func (c *Commands) byNode() counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	sent := counts{}
	for addr, hook := range c.nodes {
		sent[addr] = hook.sent.Load()
	}
	return sent
}

type nodeHook struct{ sent atomic.Int64 }

func (h *nodeHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *nodeHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		h.count(cmd)
		return next(ctx, cmd)
	}
}

func (h *nodeHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			h.count(cmd)
		}
		return next(ctx, cmds)
	}
}

func (h *nodeHook) count(cmd redis.Cmder) {
	if cmd.Name() == "mget" {
		h.sent.Add(int64(len(cmd.Args()) - 1))
	} else {
		h.sent.Add(1)
	}
}
