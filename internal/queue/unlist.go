package queue

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"
)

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
