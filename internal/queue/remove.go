package queue

import (
	"context"
	_ "embed" // for the script
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/redisconn"
)

//go:embed discard.lua
var discardSource string

// Remove deletes a dataset's queues with their jobs. Asynq's own DeleteQueue would hold Redis for all
// the jobs at once, and would refuse for ever a queue that has a job of a dead worker.
func (c *Client) Remove(ctx context.Context, dataset string) error {
	for _, priority := range Priorities() {
		queue := queueName(c.prefix, dataset, priority)
		var keys []string
		for _, kind := range []keyKind{pending, active, lease, scheduled, retry, completed, archived, processed, failed} {
			keys = append(keys, kind.of(queue))
		}
		for more := true; more; {
			deleted, err := redisconn.Call(ctx, func(ctx context.Context) (int, error) {
				return c.rdb.Eval(ctx, discardSource, keys, taskStem.of(queue), redisconn.MaxItems).Int()
			})
			if err != nil {
				return err
			}
			more = deleted > 0
		}
		// Only monitors read this list, and it may be on a dead master.
		_ = redisconn.Do(ctx, func(ctx context.Context) error { return c.rdb.SRem(ctx, queueListKey, queue).Err() })
	}
	return nil
}

// Unlist takes the queues under a prefix off the list that all users of Asynq
// share. It is for a deployment that has gone, and leaves the queues' keys alone.
func Unlist(ctx context.Context, rdb redis.UniversalClient, prefix string) error {
	_, nameStart := NameStarts(prefix)
	queues, err := rdb.SMembers(ctx, queueListKey).Result()
	for _, queue := range queues {
		if err == nil && strings.HasPrefix(queue, nameStart) {
			err = rdb.SRem(ctx, queueListKey, queue).Err()
		}
	}
	return err
}
