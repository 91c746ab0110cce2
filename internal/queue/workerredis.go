package queue

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/background"
)

// workerRedis is the Redis client of a worker's Asynq server. It decides when
// the server takes a job, since Asynq by itself can only poll at a fixed rate.
type workerRedis struct {
	redis.UniversalClient
	worker  *worker
	running context.Context // ends when the worker stops
}

// EvalSha paces the script that takes a job. Asynq asks again at once if it
// gets none, so that answer is held back until there is reason to ask. The
// queue looks empty to a worker that has no room.
func (c workerRedis) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	if sha != dequeueScript {
		return c.UniversalClient.EvalSha(ctx, sha, keys, args...)
	}
	cmd := redis.NewCmdResult(nil, redis.Nil)
	if c.running.Err() == nil && c.worker.hasRoom() {
		cmd = c.UniversalClient.EvalSha(ctx, sha, keys, args...)
	}
	switch err := cmd.Err(); {
	case err == nil, redis.HasErrorPrefix(err, "NOSCRIPT"):
	case errors.Is(err, redis.Nil):
		select {
		case <-c.worker.wakes:
		case <-c.running.Done():
		}
	default:
		background.Sleep(c.running, pollPeriod)
	}
	return cmd
}
