package redisconn

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// Gets is a batcher of string keys.
type Gets = Batcher[string, string]

// NewGetBatcher returns a batcher that reads string keys, up to maxKeys at a
// time. A key that is missing or of another type reads as "". Unless
// fromReplica is set, it reads from masters even if the client prefers replicas.
func (c *Conn) NewGetBatcher(maxKeys int, fromReplica bool) *Gets {
	send := c.mget
	if c.ReadsReplicas() && !fromReplica {
		send = c.pipelined("getex") // it counts as a write, which sends it to the master
	} else if c.IsCluster() {
		send = c.pipelined("get")
	}
	return NewBatcher(c, maxKeys, send, func(key string) string { return c.Key("probe:{" + key + "}") })
}

func (c *Conn) mget(ctx context.Context, keys []string) ([]string, error) {
	args := append(make([]any, 0, 1+len(keys)), "mget")
	for i := range keys {
		args = append(args, &keys[i]) // a pointer needs no allocation
	}
	cmd := redis.NewStringSliceCmd(ctx, args...)
	// The client's own cache, if it has one, would hear of a change too late.
	if err := c.Client.Process(redis.WithoutCache(ctx), cmd); redis.IsPermissionError(err) {
		return c.pipelined("get")(ctx, keys) // to learn which keys are refused
	}
	return cmd.Result()
}

func (c *Conn) pipelined(command string) func(context.Context, []string) ([]string, error) {
	return func(ctx context.Context, keys []string) ([]string, error) {
		pipe, cmds := c.Client.Pipeline(), make([]*redis.StringCmd, len(keys))
		for i, key := range keys {
			cmds[i] = redis.NewStringCmd(ctx, command, key)
			_ = pipe.Process(ctx, cmds[i])
		}
		_, _ = pipe.Exec(ctx) // each command has its own error
		replies, refused := make([]string, len(keys)), Refusals{}
		for i, cmd := range cmds {
			var err error
			switch replies[i], err = cmd.Result(); {
			case err == nil, errors.Is(err, redis.Nil), redis.HasErrorPrefix(err, "WRONGTYPE"):
			case isMigrating(err):
				// Unlike a plain command, a script waits for the slot to settle.
				var reply []string
				if reply, err = c.Eval(ctx, c.Script(luaFiles, "get").Once(keys[i:i+1])); err != nil {
					return nil, err
				}
				replies[i] = reply[0]
			case redis.IsPermissionError(err):
				refused[i] = Failed(err)
			default:
				return nil, err
			}
		}
		if len(refused) > 0 {
			return replies, refused
		}
		return replies, nil
	}
}
