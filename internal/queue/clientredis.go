package queue

import (
	"context"
	_ "embed" // for the scripts
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed enqueue.lua
var enqueueSource string

// listingWait is how long a job may be held up by the listing of its queue.
const listingWait = 100 * time.Millisecond

// clientRedis is the Redis client that Asynq's Client and Inspector get. It
// replaces the commands below, and passes all others through.
type clientRedis struct {
	redis.UniversalClient
	enqueue *redis.Script
	limit   int // on the backlog, or 0
}

func newClientRedis(rdb redis.UniversalClient, limit int) clientRedis {
	return clientRedis{rdb, redis.NewScript(enqueueSource), limit}
}

// EvalSha runs enqueue.lua in place of Asynq's scripts that store a new job.
func (c clientRedis) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	if len(keys) == 2 {
		queue, kind := splitKey(keys[1])
		store := func(id, message, when any) *redis.Cmd {
			ours := []string{keys[0], pending.of(queue), scheduled.of(queue)}
			return c.enqueue.Run(ctx, c.UniversalClient, ours, queue, c.limit, string(kind), id, message, when)
		}
		if kind == pending {
			return store(args[1], args[0], args[2])
		}
		if kind == scheduled {
			return store(args[2], args[0], args[1])
		}
	}
	return c.UniversalClient.EvalSha(ctx, sha, keys, args...)
}

// SAdd is how Asynq lists a queue, before a client's first job for it.
func (c clientRedis) SAdd(ctx context.Context, _ string, queues ...any) *redis.IntCmd {
	listQueues(ctx, c.UniversalClient, queues...)
	return redis.NewIntResult(1, nil)
}

// SIsMember lets Asynq inspect a queue that is not listed, as after a flush.
func (clientRedis) SIsMember(context.Context, string, any) *redis.BoolCmd {
	return redis.NewBoolResult(true, nil)
}

// listQueues shows queues to Asynq's monitors. No job depends on that, and the
// list may be on a dead master, so it waits briefly and ignores a failure.
func listQueues(ctx context.Context, rdb redis.UniversalClient, queues ...any) {
	listed := make(chan struct{})
	go func() {
		defer close(listed)
		rdb.SAdd(context.WithoutCancel(ctx), queueListKey, queues...)
	}()
	select {
	case <-listed:
	case <-time.After(listingWait):
	}
}
