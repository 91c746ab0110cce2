package queue

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// listingWait is how long a job may be held up by the listing of its queue.
const listingWait = 100 * time.Millisecond

// errUnlisted is what an Asynq server hears when it tries to list itself for monitors.
var errUnlisted = errors.New("everwarm does not list its servers")

// asynqRedis is the Redis client that Asynq gets. It keeps a queue from
// depending on the names that all users of Asynq share, which may be on a dead
// master or outside the ACL. It also waits while a queue's slot moves.
type asynqRedis struct{ redis.UniversalClient }

// EvalSha and Eval try again while a slot moves. Redis refuses a script then
// unless all of its keys exist, which a queue's seldom do.
func (c asynqRedis) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	return redisconn.RetryMigrating(ctx, func() *redis.Cmd { return c.UniversalClient.EvalSha(ctx, sha, keys, args...) })
}

func (c asynqRedis) Eval(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd {
	return redisconn.RetryMigrating(ctx, func() *redis.Cmd { return c.UniversalClient.Eval(ctx, script, keys, args...) })
}

// SAdd is how a queue is listed for monitors. No job depends on that, so it
// waits briefly and ignores a failure.
func (c asynqRedis) SAdd(ctx context.Context, key string, queues ...any) *redis.IntCmd {
	listed := make(chan struct{})
	go func() {
		defer close(listed)
		c.UniversalClient.SAdd(context.WithoutCancel(ctx), key, queues...)
	}()
	select {
	case <-listed:
	case <-time.After(listingWait):
	}
	return redis.NewIntResult(1, nil)
}

// SIsMember lets Asynq inspect a queue that is not listed, as after a flush.
func (asynqRedis) SIsMember(context.Context, string, any) *redis.BoolCmd {
	return redis.NewBoolResult(true, nil)
}

// ZAdd and ZRem are how a server begins to list and unlist itself. It would
// start no job while it waited for them. After a refusal it just carries on.
func (c asynqRedis) ZAdd(ctx context.Context, key string, members ...redis.Z) *redis.IntCmd {
	if key == serverListKey {
		return redis.NewIntResult(0, errUnlisted)
	}
	return c.UniversalClient.ZAdd(ctx, key, members...)
}

func (c asynqRedis) ZRem(ctx context.Context, key string, members ...any) *redis.IntCmd {
	if key == serverListKey {
		return redis.NewIntResult(0, errUnlisted)
	}
	return c.UniversalClient.ZRem(ctx, key, members...)
}

// Subscribe gives Asynq a closed subscription in place of one to asynq:cancel.
// Nobody cancels our jobs, and the real one takes a connection for each server,
// or leaks one every five seconds if an ACL refuses the channel.
func (c asynqRedis) Subscribe(ctx context.Context, _ ...string) *redis.PubSub {
	pubsub := c.UniversalClient.Subscribe(ctx) // With no channel, it does not connect.
	_ = pubsub.Close()
	return pubsub
}
