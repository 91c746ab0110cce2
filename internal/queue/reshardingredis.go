package queue

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// reshardingRedis is a Redis client whose scripts wait while their queue's slot
// moves. Redis refuses a script then unless all of its keys exist, which a
// queue's seldom do, and Asynq does not try again.
type reshardingRedis struct{ redis.UniversalClient }

func (c reshardingRedis) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	return redisconn.RetryMigrating(ctx, func() *redis.Cmd { return c.UniversalClient.EvalSha(ctx, sha, keys, args...) })
}

func (c reshardingRedis) Eval(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd {
	return redisconn.RetryMigrating(ctx, func() *redis.Cmd { return c.UniversalClient.Eval(ctx, script, keys, args...) })
}
