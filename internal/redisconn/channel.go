package redisconn

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Channel returns the pub/sub channel for a name from Key or DatasetKey.
func (c *Conn) Channel(name string) string { return name + c.channelSuffix() }

// ChannelSuffix returns what ends the names of a client's channels: "@1" in database 1, and nothing
// in database 0. A server's databases share their channels, so their fleets would else hear each other.
// It sends nothing to Redis.
func ChannelSuffix(rdb redis.UniversalClient) string {
	if db := database(rdb); db != 0 {
		return "@" + strconv.Itoa(db)
	}
	return ""
}

func database(rdb redis.UniversalClient) (db int) {
	if cluster, ok := rdb.(*redis.ClusterClient); ok {
		return clusterDatabase(cluster.Options())
	}
	// A wrapper hides the client's options, but a transaction describes itself as Redis<address db:1>.
	_ = rdb.Watch(context.Background(), func(tx *redis.Tx) error {
		name := strings.TrimSuffix(tx.String(), ">")
		db = int(ParseInt(name[strings.LastIndex(name, ":")+1:]))
		return nil
	})
	return db
}

// clusterDatabase returns zero for a real Cluster. A Sentinel client that reads from replicas is also a cluster
// client, and has its database only inside NewClient or OnConnect. So those run here, with no server behind them.
func clusterDatabase(options *redis.ClusterOptions) int {
	if options.ClusterSlots == nil {
		return 0
	}
	node := options.NewClient(&redis.Options{})
	defer node.Close()
	spy := &selectSpy{db: node.Options().DB}
	if options.OnConnect != nil {
		conn := node.Conn()
		defer conn.Close()
		conn.AddHook(spy)
		_ = options.OnConnect(context.Background(), conn)
	}
	return spy.db
}

var errNoServer = errors.New("this connection has no server")

// selectSpy is a hook that fails every command, and notes the database of a SELECT.
type selectSpy struct{ db int }

func (s *selectSpy) DialHook(next redis.DialHook) redis.DialHook { return next }

func (s *selectSpy) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(_ context.Context, cmd redis.Cmder) error {
		if args := cmd.Args(); cmd.Name() == "select" && len(args) == 2 {
			s.db, _ = args[1].(int)
		}
		return errNoServer
	}
}

func (s *selectSpy) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(context.Context, []redis.Cmder) error { return errNoServer }
}
