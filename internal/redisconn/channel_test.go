package redisconn_test

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/testbed"
)

func TestEveryKindOfClientNamesItsDatabase(t *testing.T) {
	for db, want := range map[int]string{0: "", 12: "@12"} {
		plain := redis.NewClient(&redis.Options{Addr: "[::1]:1", DB: db})
		sentinel := redis.FailoverOptions{SentinelAddrs: []string{"127.0.0.1:1"}, MasterName: "main", DB: db}
		caching := sentinel
		caching.ClientSideCacheConfig = &redis.ClientSideCacheConfig{MaxEntries: 1}
		for name, rdb := range map[string]redis.UniversalClient{
			"plain":                      plain,
			"wrapped":                    struct{ redis.UniversalClient }{plain},
			"Sentinel":                   redis.NewFailoverClient(&sentinel),
			"Sentinel with its replicas": redis.NewFailoverClusterClient(&sentinel),
			"the same, with a cache":     redis.NewFailoverClusterClient(&caching),
		} {
			testbed.Equal(t, name, redisconn.ChannelSuffix(rdb), want)
			defer rdb.Close()
		}
	}
}
