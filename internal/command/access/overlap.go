package access

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// registry is the name, under a deployment's prefix, of the set of its datasets.
const registry = "everwarm:datasets"

// checkOverlap refuses a deployment whose keys could be another's. Under the prefix
// "shop:", the key shop:sku:7 is also the seventh copy of the id sku in a dataset named shop.
func checkOverlap(ctx context.Context, conn *redisconn.Conn, datasets []string) error {
	// found holds a count for each dataset, of ours or not, under whose name a prefix may lie.
	pipe, found := conn.Client.Pipeline(), map[string]*redis.Cmd{}
	for _, name := range datasets {
		found[conn.Prefix+name+":"] = pipe.Do(ctx, "exists", conn.Prefix+name+":"+registry)
	}
	if outer, ok := strings.CutSuffix(conn.Prefix, ":"); ok {
		at := strings.LastIndex(outer, ":") + 1
		found[conn.Prefix] = pipe.Do(ctx, "sismember", outer[:at]+registry, outer[at:])
	}
	err := redisconn.Do(ctx, func(ctx context.Context) error {
		_, _ = pipe.Exec(ctx) // An ACL may hide the other deployment's keys.
		return nil
	})
	if err != nil {
		return err
	}
	for prefix, cmd := range found {
		if n, _ := cmd.Int(); n > 0 {
			return fmt.Errorf("%w: %q is one deployment's prefix and starts the keys of another's dataset, as the key %s shows; "+
				"change the prefix or the dataset's name, or delete that key if its deployment is gone", ErrRefused, prefix, cmd.Args()[1])
		}
	}
	return nil
}
