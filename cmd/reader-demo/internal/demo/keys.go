package demo

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/queue"
)

// removeKeys removes the keys and the Asynq queues that are under a prefix.
func removeKeys(ctx context.Context, rdb redis.UniversalClient, prefix string) error {
	queueKeys, _ := queue.NameStarts(prefix)
	unlink := func(ctx context.Context, node redis.UniversalClient) error {
		return unlinkMatching(ctx, node, prefix+"*", queueKeys+"*")
	}
	var err error
	if cluster, ok := rdb.(*redis.ClusterClient); ok {
		err = cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error { return unlink(ctx, node) })
	} else {
		err = unlink(ctx, rdb)
	}
	if err == nil {
		err = queue.Unlist(ctx, rdb, prefix)
	}
	if err != nil {
		return fmt.Errorf("redis: clear the demo's prefix %s: %w", prefix, err)
	}
	return nil
}

func unlinkMatching(ctx context.Context, node redis.UniversalClient, patterns ...string) error {
	unlinks := node.Pipeline()
	for _, pattern := range patterns {
		keys := node.Scan(ctx, 0, pattern, 1000).Iterator()
		for key := range keys.Vals(ctx) {
			unlinks.Unlink(ctx, key)
		}
		if err := keys.Err(); err != nil {
			return err
		}
	}
	_, err := unlinks.Exec(ctx)
	return err
}
