package store

import (
	"cmp"
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// Identity returns the name that all refreshers on a Redis and prefix share, or "" if there is none yet.
func Identity(ctx context.Context, rdb redis.UniversalClient, prefix string) (string, error) {
	return redisconn.Call(ctx, func(ctx context.Context) (string, error) {
		name, err := rdb.GetEx(ctx, identityKey(prefix), 0).Result() // unlike GET, it goes to the master
		if errors.Is(err, redis.Nil) {
			return "", nil
		}
		return name, err
	})
}

// Identify returns the Identity, which becomes proposal if there is none.
func (s *Store) Identify(ctx context.Context, proposal string) (string, error) {
	setErr := redisconn.Do(ctx, func(ctx context.Context) error { return s.rdb.SetNX(ctx, identityKey(s.prefix), proposal, 0).Err() })
	// A full Redis refuses SETNX even if the key is there.
	name, err := Identity(ctx, s.rdb, s.prefix)
	if name == "" {
		return "", cmp.Or(err, setErr, errors.New("the identity vanished from Redis"))
	}
	return name, nil
}
