package redisconn

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// checkClient refuses a client whose keys may be on several servers, unless it is
// a *redis.ClusterClient. Only that type says which master holds a key.
func checkClient(rdb redis.UniversalClient) error {
	switch rdb.(type) {
	case nil:
		return errors.New("the Redis client is nil")
	case *redis.Client, *redis.ClusterClient:
		return nil
	case *redis.Ring, *redis.MultiDBClient:
		return fmt.Errorf("a %T is not supported; use one Redis, Sentinel or Cluster", rdb)
	}
	// Only a client of one server can begin a transaction with no key. It sends nothing for that.
	if rdb.Watch(context.Background(), func(*redis.Tx) error { return nil }) != nil {
		return fmt.Errorf("the %T wraps a client of several servers; pass the *redis.ClusterClient itself, whose hooks still run", rdb)
	}
	return nil
}
