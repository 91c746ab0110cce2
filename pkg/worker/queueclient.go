package worker

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// listingWait is how long a queue's jobs may be held up by its server's listing.
const listingWait = 100 * time.Millisecond

// queueClient is the Redis client that an Asynq server gets. It mends three of
// Asynq's habits, and passes all else through.
//
// Asynq limits jobs, not their size. So the queue looks empty to a worker that holds enough ids.
//
// Asynq polls for jobs, and does not pause after an error. So when the dequeue
// script finds nothing or fails, the answer is held back until there is reason
// to look again.
//
// Asynq starts no job while it lists its server for monitors, in keys that may
// be on any master of a cluster. So those calls are not waited for long.
type queueClient struct {
	redis.UniversalClient
	held    *atomic.Int64 // ids in the running jobs
	wake    <-chan struct{}
	stopped <-chan struct{}
}

func (c queueClient) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	eval := func() *redis.Cmd { return c.UniversalClient.EvalSha(ctx, sha, keys, args...) }
	if len(keys) > 0 && isListing(keys[0]) {
		return briefly(eval, redis.NewCmd(ctx))
	}
	isDequeue := len(keys) > 1 && strings.HasSuffix(keys[0], ":pending") && strings.HasSuffix(keys[1], ":paused")
	if isDequeue && c.held.Load() >= idsAtOnce {
		return redis.NewCmdResult(nil, redis.Nil)
	}
	cmd := eval()
	if err := cmd.Err(); isDequeue && err != nil && !redis.HasErrorPrefix(err, "NOSCRIPT") {
		wake := c.wake
		if !errors.Is(err, redis.Nil) {
			wake = nil
		}
		select {
		case <-wake:
		case <-c.stopped:
		case <-time.After(idlePoll):
		}
	}
	return cmd
}

func (c queueClient) ZAdd(ctx context.Context, key string, members ...redis.Z) *redis.IntCmd {
	add := func() *redis.IntCmd { return c.UniversalClient.ZAdd(ctx, key, members...) }
	if isListing(key) {
		return briefly(add, redis.NewIntCmd(ctx))
	}
	return add()
}

func isListing(key string) bool {
	return strings.HasPrefix(key, "asynq:servers") || strings.HasPrefix(key, "asynq:workers")
}

// briefly returns a command's reply, or standIn if that takes long.
func briefly[Cmd redis.Cmder](command func() Cmd, standIn Cmd) Cmd {
	done := make(chan Cmd, 1)
	go func() { done <- command() }()
	select {
	case cmd := <-done:
		return cmd
	case <-time.After(listingWait):
		return standIn
	}
}
