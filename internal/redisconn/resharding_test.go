package redisconn_test

import (
	"errors"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
)

func TestAScanNoticesMovingKeysWithoutClusterNodes(t *testing.T) {
	t.Parallel()
	f := testbed.New(t, sandboxtest.Redis(t, sandbox.RedisOptions{Topology: sandbox.Cluster, Masters: 2}))
	for _, node := range f.Redis.Nodes() {
		admin := node.Client()
		err := admin.Do(t.Context(), "acl", "setuser", "app", "on", ">secret", "~*", "+@all", "-cluster", "+cluster|slots", "+cluster|shards").Err()
		must(t, errors.Join(err, admin.Close()))
	}
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{f.Redis.Nodes()[0].Addr}, Username: "app", Password: "secret"})
	t.Cleanup(func() { rdb.Close() })
	conn := f.ProcessOn(rdb, engine.Config{}).Conn
	must(t, f.RDB.Set(t.Context(), "key", 1, 0).Err())
	must(t, conn.WithSettledSlots(t.Context(), func() error { return nil }))

	finish, err := f.Redis.BeginMove(t.Context(), redisconn.Slot("key"))
	must(t, err)
	if err := conn.WithSettledSlots(t.Context(), finish); !errors.Is(err, redisconn.ErrRedis) {
		t.Errorf("a key moved, and the scan gave %v", err)
	}
}
