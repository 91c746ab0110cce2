package redisconn

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"

	"github.com/redis/go-redis/v9"
)

// Get is a read of a string key.
type Get struct {
	Key string
	// Limit is the most bytes that the reader has room for.
	Limit int
	// MayBeLong has Redis itself stop at the limit. That is slower than MGET, which would
	// first copy all of a long value into its output buffer, and then send it in vain.
	MayBeLong bool
}

// Value is the reply to a Get. It is zero for a key that is missing or of another type.
type Value struct {
	Raw string
	// Cut says that the value is longer than the limit. Raw is then its start, or empty unless MayBeLong was set.
	Cut bool
}

// Gets is a batcher of string keys.
type Gets = Batcher[Get, Value]

// NewGetBatcher returns a batcher that reads string keys, up to maxKeys at a time. Unless
// fromReplica is set, it reads from masters even if the client prefers replicas.
func (c *Conn) NewGetBatcher(maxKeys int, fromReplica bool) *Gets {
	send := func(ctx context.Context, gets []Get) ([]Value, error) {
		if c.IsCluster() || slices.ContainsFunc(gets, func(g Get) bool { return g.MayBeLong }) {
			return c.getRanges(ctx, gets, c.ReadsReplicas() && !fromReplica)
		}
		return c.mget(ctx, gets)
	}
	return NewBatcher(c, maxKeys, send, func(g Get) Get { return Get{Key: c.probeKey(g.Key)} })
}

// probeKey returns a key that does not exist, in the slot of another.
func (c *Conn) probeKey(key string) string { return c.Key("probe:{" + key + "}") }

func (c *Conn) mget(ctx context.Context, gets []Get) ([]Value, error) {
	args := append(make([]any, 0, 1+len(gets)), "mget")
	for i := range gets {
		args = append(args, &gets[i].Key) // a pointer needs no allocation
	}
	reply := &mgetReply{gets: gets, values: make([]Value, 0, len(gets))}
	cmd := redis.NewRawWriteToCmd(ctx, reply, args...)
	// The client's own cache, if it has one, would hear of a change too late.
	err := c.Client.Process(redis.WithoutCache(ctx), cmd)
	if err == nil {
		err = cmd.Err() // An asynchronous client has only queued the command, and this waits for its reply.
	}
	if err == nil && reply.complete() {
		return reply.values, nil
	}
	// The client neither repeats a streamed command nor reads its errors. Plain commands get its
	// retries, show which keys are refused, and stop at their limits.
	if err == nil || errors.Is(err, errLongReply) || isDisconnect(err) {
		return c.getRanges(ctx, gets, false)
	}
	return nil, err
}

func isDisconnect(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return (ok && !netErr.Timeout()) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// getRanges reads each key up to one byte past its limit, which shows whether it is longer.
func (c *Conn) getRanges(ctx context.Context, gets []Get, avoidReplicas bool) ([]Value, error) {
	pipe, cmds := c.Client.Pipeline(), make([]*redis.StringCmd, len(gets))
	for i, g := range gets {
		cmds[i] = redis.NewStringCmd(ctx, "getrange", g.Key, 0, g.Limit)
		_ = pipe.Process(ctx, cmds[i])
	}
	if avoidReplicas {
		pipe.Do(ctx, "getex", c.probeKey(gets[0].Key)) // It counts as a write, which sends the whole pipeline to masters.
	}
	_, _ = pipe.Exec(ctx) // each command has its own error
	values, refused := make([]Value, len(gets)), Refusals{}
	for i, cmd := range cmds {
		raw, err := cmd.Result()
		switch {
		case err == nil, errors.Is(err, redis.Nil), redis.HasErrorPrefix(err, "WRONGTYPE"):
		case isMigrating(err):
			// Unlike a plain command, a script waits for the slot to settle.
			reply, err := c.Eval(ctx, c.Script(luaFiles, "get").Once([]string{gets[i].Key}, gets[i].Limit))
			if err != nil {
				return nil, err
			}
			raw = reply[0]
		case redis.IsPermissionError(err):
			refused[i] = Failed(err)
		default:
			return nil, err
		}
		values[i] = Value{Raw: raw, Cut: len(raw) > gets[i].Limit}
	}
	if len(refused) > 0 {
		return values, refused
	}
	return values, nil
}
