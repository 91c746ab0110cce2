package queue

import (
	"context"
	_ "embed" // for the scripts
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/background"
)

//go:embed drop.lua
var dropSource string

// workerRedis is the Redis client that a worker's Asynq server gets. It replaces
// the commands below, and passes all others through. With it, a server sends
// nothing while its queue is empty, and calls only the queue's own master.
type workerRedis struct {
	redis.UniversalClient
	worker  *worker
	running context.Context // ends when the worker stops
}

// EvalSha knows Asynq's scripts by their keys.
func (c workerRedis) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	queue := c.worker.queue
	eval := func() *redis.Cmd { return c.UniversalClient.EvalSha(ctx, sha, keys, args...) }
	_, first := splitKey(keys[0])
	switch {
	case first == pending:
		return c.dequeue(eval)

	case first == scheduled, first == retry: // Move the jobs that are due to the pending list.
		if !queue.has(first) {
			return redis.NewCmdResult(int64(0), nil)
		}
		cmd := eval()
		if moved, _ := cmd.Int(); moved > 0 {
			queue.wake()
		}
		return cmd

	case first == completed && !queue.has(completed): // Delete the retained jobs that have expired.
		return redis.NewCmdResult(int64(0), nil)

	case first == lease && !queue.has(lease): // List the jobs of dead workers.
		return redis.NewCmdResult([]any{}, nil)

	case first == groupSets, isServerListKey(keys[0]):
		return redis.NewCmdResult("OK", nil)

	case len(keys) > 3 && keys[3] == archived.of(queue.name):
		// An archived job would fill Redis for months. Its keys stay stale, so reads bring them back.
		return queue.config.drop.Run(ctx, c.UniversalClient, keys[:3], args[0])
	}
	return eval()
}

// dequeue takes a job. Asynq asks again at once if it gets none, so that answer
// is held back until there is reason to ask. Asynq limits jobs but not their
// size, so the queue looks empty to a worker that holds enough ids.
func (c workerRedis) dequeue(eval func() *redis.Cmd) *redis.Cmd {
	cmd := redis.NewCmdResult(nil, redis.Nil)
	if c.running.Err() == nil && c.worker.heldIDs.Load() < maxHeldIDs && !c.worker.paused() {
		cmd = eval()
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

// ZAdd and ZRem are how a server lists itself for monitors. It starts no job
// meanwhile, and the lists may be on a dead master, so servers are not listed.
func (c workerRedis) ZAdd(ctx context.Context, key string, members ...redis.Z) *redis.IntCmd {
	if isServerListKey(key) {
		return redis.NewIntResult(0, nil)
	}
	return c.UniversalClient.ZAdd(ctx, key, members...)
}

func (c workerRedis) ZRem(ctx context.Context, key string, members ...any) *redis.IntCmd {
	if isServerListKey(key) {
		return redis.NewIntResult(0, nil)
	}
	return c.UniversalClient.ZRem(ctx, key, members...)
}

// Subscribe gives Asynq a closed subscription in place of one to asynq:cancel.
// Nobody cancels our jobs, and the real one takes a connection for each server,
// or leaks one every five seconds if an ACL refuses the channel.
func (c workerRedis) Subscribe(ctx context.Context, _ ...string) *redis.PubSub {
	pubsub := c.UniversalClient.Subscribe(ctx) // With no channel, it does not connect.
	_ = pubsub.Close()
	return pubsub
}
