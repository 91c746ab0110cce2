package fleet

import (
	"cmp"
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// Identity returns the name that all refreshers on a Redis and prefix share, or "" if there is none yet.
func (m *Member) Identity(ctx context.Context) (string, error) {
	return redisconn.Call(ctx, func(ctx context.Context) (string, error) {
		name, err := redisconn.RetryMigrating(ctx, func() *redis.StringCmd {
			return m.conn.Client.GetEx(ctx, m.conn.Key("identity"), 0) // unlike GET, it goes to the master
		}).Result()
		if errors.Is(err, redis.Nil) {
			return "", nil
		}
		return name, err
	})
}

// Identify returns the Identity, which becomes proposal if there is none.
func (m *Member) Identify(ctx context.Context, proposal string) (string, error) {
	setErr := m.conn.Run(ctx, &redisconn.Step{Command: []any{"setnx", m.conn.Key("identity"), proposal}})
	// A full Redis refuses SETNX even if the key is there.
	name, err := m.Identity(ctx)
	if name == "" {
		return "", cmp.Or(err, setErr, errors.New("the identity vanished from Redis"))
	}
	return name, nil
}
