package lab

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Commands counts what a client sends to each Redis node. An MGET counts once for each key.
type Commands struct {
	mu         sync.Mutex
	sent       map[string]int64 // by node
	trackedKey string
	keyLookups map[string]int64 // of trackedKey, by node
}

// CountCommands starts counting for a client that has not been used yet.
func CountCommands(rdb redis.UniversalClient) *Commands {
	c := &Commands{sent: map[string]int64{}}
	addHook := func(node *redis.Client) { node.AddHook(nodeHook{c, node.Options().Addr}) }
	switch rdb := rdb.(type) {
	case *redis.ClusterClient:
		rdb.OnNewNode(addHook)
	case *redis.Client:
		addHook(rdb)
	}
	return c
}

func (c *Commands) byNode() map[string]int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.sent)
}

// trackKey counts how often answered commands of any kind name a key or one of its copies.
// The function that it returns ends that, and gives the counts by node.
func (c *Commands) trackKey(key string) (stop func() map[string]int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	lookups := map[string]int64{}
	c.trackedKey, c.keyLookups = key, lookups
	return func() map[string]int64 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.trackedKey, c.keyLookups = "", nil
		return lookups
	}
}

func (c *Commands) count(node string, cmds ...redis.Cmder) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cmd := range cmds {
		if cmd.Name() == "mget" {
			c.sent[node] += int64(len(cmd.Args()) - 1)
		} else {
			c.sent[node]++
		}
	}
}

// countLookups takes commands that have ended. It leaves out those that Redis
// did not answer, since the client may never have sent them.
func (c *Commands) countLookups(node string, cmds ...redis.Cmder) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cmd := range cmds {
		if err := cmd.Err(); c.trackedKey == "" || (err != nil && !errors.Is(err, redis.Nil)) {
			continue
		}
		for _, arg := range cmd.Args() {
			text, _ := arg.(string)
			if pointer, ok := arg.(*string); ok {
				text = *pointer
			}
			if suffix, ok := strings.CutPrefix(text, c.trackedKey); ok && (suffix == "" || suffix[0] == ':') {
				c.keyLookups[node]++
			}
		}
	}
}

type nodeHook struct {
	commands *Commands
	node     string
}

func (h nodeHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h nodeHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		h.commands.count(h.node, cmd)
		cmd.SetErr(next(ctx, cmd)) // The client sets it only after the hooks.
		h.commands.countLookups(h.node, cmd)
		return cmd.Err()
	}
}

func (h nodeHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		h.commands.count(h.node, cmds...)
		defer h.commands.countLookups(h.node, cmds...)
		return next(ctx, cmds)
	}
}
