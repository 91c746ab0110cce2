package demo

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

// removeKeys removes the keys and the Asynq queues that are under a prefix.
func removeKeys(ctx context.Context, rdb redis.UniversalClient, prefix string) error {
	sweep := func(ctx context.Context, node redis.UniversalClient) error {
		return unlinkMatching(ctx, node, prefix+"*", "asynq:{"+prefix+"*")
	}
	var err error
	if cluster, ok := rdb.(*redis.ClusterClient); ok {
		err = cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error { return sweep(ctx, node) })
	} else {
		err = sweep(ctx, rdb)
	}
	if err == nil {
		err = forgetQueues(ctx, rdb, prefix)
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

// forgetQueues takes the demo's queues off the list that all users of Asynq share.
func forgetQueues(ctx context.Context, rdb redis.UniversalClient, prefix string) error {
	const list = "asynq:queues"
	queues, err := rdb.SMembers(ctx, list).Result()
	for _, queue := range queues {
		if err == nil && strings.HasPrefix(queue, prefix) {
			err = rdb.SRem(ctx, list, queue).Err()
		}
	}
	return err
}
