package main

import (
	"context"
	"errors"
	"runtime"
	"time"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
	"github.com/viccon/sturdyc"
	"github.com/vmihailenco/msgpack/v5"
	zerocache "github.com/zeromicro/go-zero/core/stores/cache"
	zeroredis "github.com/zeromicro/go-zero/core/stores/redis"
	"github.com/zeromicro/go-zero/core/syncx"

	"github.com/everwarm/everwarm/pkg/reader"
)

const (
	sturdycName    = "sturdyc"
	redisCacheName = "go-redis/cache"
	rueidisName    = "rueidisaside"
)

func peers[V any]() []cache[V] {
	return []cache[V]{
		sturdycPeer[V](), redisCachePeer[V](redisCacheName, false), redisCachePeer[V](redisCacheName+"+pipelining", true),
		rueidisPeer[V](), goZeroPeer[V](),
	}
}

// localPeers leaves out go-zero, whose Redis cache has no local tier, and pipelining, which a local hit does not use.
func localPeers[V any]() []cache[V] {
	return []cache[V]{sturdycPeer[V](), redisCachePeer[V](redisCacheName, false), rueidisPeer[V]()}
}

// peerRedis has a connection for each caller, so that none waits for the pool.
// Auto-pipelining keeps its defaults, which its manual recommends for loopback.
func peerRedis(t *trial, callers int, pipelining bool) redis.UniversalClient {
	opts := t.redisOptions()
	opts.PoolSize = max(callers, 10*runtime.GOMAXPROCS(0))
	rdb := redis.NewClient(opts)
	if pipelining {
		return must(rdb.AutoPipeline())
	}
	return rdb
}

// roomySturdyc returns a cache in which all the ids fit, so a sweep would only cost time.
func roomySturdyc[V any](ids int, ttl time.Duration, opts ...sturdyc.Option) *sturdyc.Client[V] {
	const shards, evictPercent = 64, 10
	return sturdyc.New[V](max(4*ids, 10_000), shards, ttl, evictPercent, append(opts, sturdyc.WithEvictionInterval(time.Hour))...)
}

func newSturdyc[V any](t *trial, s setup[V]) *sturdyc.Client[V] {
	opts := []sturdyc.Option{
		// The storage is the user's to write. This one pipelines where there are callers to share a
		// round trip, and expires before an early refresh, which would otherwise find the old value.
		sturdyc.WithDistributedStorage(sturdycStorage{peerRedis(t, s.callers, s.callers > 2), s.ttl * 8 / 10}),
		sturdyc.WithMissingRecordStorage(),
	}
	ttl := time.Nanosecond // it has no switch for its local cache
	if s.local {
		// Early refresh is how it keeps reads from waiting, which is everwarm's job too.
		// The long retry delay keeps it from starting a second refresh while the first runs.
		ttl, opts = time.Hour, append(opts, sturdyc.WithEarlyRefreshes(s.ttl*9/10, s.ttl, time.Hour, s.ttl))
	}
	return roomySturdyc[V](s.ids, ttl, opts...)
}

// sturdycPeer shares its local values between callers: it has no private copies.
func sturdycPeer[V any]() cache[V] {
	return cache[V]{sturdycName, peer, func(t *trial, s setup[V]) getter[V] {
		c, keys := newSturdyc(t, s), s.keys()
		return func(ctx context.Context, id int64, into *V) (err error) {
			*into, err = c.GetOrFetch(ctx, keys[id], func(ctx context.Context) (V, error) {
				return s.origin.one(ctx, id, sturdyc.ErrNotFound)
			})
			if err != nil && errors.Is(err, sturdyc.ErrMissingRecord) {
				return reader.ErrNotFound
			}
			return err
		}
	}}
}

// sturdycStorage cannot return errors. A failed read is a miss, which a row sees as a load.
type sturdycStorage struct {
	rdb redis.Cmdable
	ttl time.Duration
}

func (s sturdycStorage) Get(ctx context.Context, key string) ([]byte, bool) {
	value, err := s.rdb.Get(ctx, key).Bytes()
	return value, err == nil
}

func (s sturdycStorage) Set(ctx context.Context, key string, value []byte) {
	s.rdb.Set(ctx, key, value, s.ttl)
}

func (s sturdycStorage) GetBatch(ctx context.Context, keys []string) map[string][]byte {
	found := make(map[string][]byte, len(keys))
	for i, value := range s.rdb.MGet(ctx, keys...).Val() {
		if text, ok := value.(string); ok {
			found[keys[i]] = []byte(text)
		}
	}
	return found
}

func (s sturdycStorage) SetBatch(ctx context.Context, records map[string][]byte) {
	pipe := s.rdb.Pipeline()
	for key, value := range records {
		pipe.Set(ctx, key, value, s.ttl)
	}
	must(pipe.Exec(ctx))
}

func redisCachePeer[V any](name string, pipelining bool) cache[V] {
	return cache[V]{name, peer, func(t *trial, s setup[V]) getter[V] { return openRedisCache(t, s, pipelining).get }}
}

func openRedisCache[V any](t *trial, s setup[V], pipelining bool) client[V] {
	// Plain msgpack skips its default compression, which loopback does not repay.
	opts := &rediscache.Options{Redis: peerRedis(t, s.callers, pipelining), Marshal: msgpack.Marshal, Unmarshal: msgpack.Unmarshal}
	if s.local {
		opts.LocalCache = rediscache.NewTinyLFU(max(4*s.ids, 10_000), s.ttl)
	}
	c, keys := rediscache.New(opts), s.keys()
	get := func(ctx context.Context, id int64, into *V) error {
		*into = *new(V)
		// Get is its cheapest hit. Once, which merges concurrent loads, asks Redis
		// again, so where many reads miss it is faster to call only Once.
		if !s.cold {
			if err := c.Get(ctx, keys[id], into); !errors.Is(err, rediscache.ErrCacheMiss) {
				return err
			}
		}
		return c.Once(&rediscache.Item{Ctx: ctx, Key: keys[id], Value: into, TTL: s.ttl, Do: func(*rediscache.Item) (any, error) {
			return s.origin.one(ctx, id, reader.ErrNotFound)
		}})
	}
	return client[V]{get, func(ctx context.Context, id int64) error { return c.Delete(ctx, keys[id]) }}
}

func rueidisPeer[V any]() cache[V] {
	return cache[V]{rueidisName, peer, func(t *trial, s setup[V]) getter[V] { return openRueidis(t, s).get }}
}

func openRueidis[V any](t *trial, s setup[V]) client[V] {
	c := must(rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: rueidis.ClientOption{
		InitAddress: []string{t.redisOptions().Addr}, ForceSingleClient: true,
		DisableCache:      !s.local,
		PipelineMultiplex: -1, // one connection makes the longest pipelines
	}}))
	keys := s.keys()
	// It stores strings. They hold msgpack, which decodes faster than the JSON of its examples.
	get := func(ctx context.Context, id int64, into *V) error {
		text, err := c.Get(ctx, s.ttl, keys[id], func(ctx context.Context, _ string) (string, error) {
			value, err := s.origin.one(ctx, id, reader.ErrNotFound)
			if err != nil {
				return "", err
			}
			encoded, err := msgpack.Marshal(value)
			return rueidis.BinaryString(encoded), err
		})
		if err != nil {
			return err
		}
		*into = *new(V)
		return msgpack.Unmarshal([]byte(text), into)
	}
	return client[V]{get, func(ctx context.Context, id int64) error { return c.Del(ctx, keys[id]) }}
}

// goZeroPeer offers no choice of codec or client.
func goZeroPeer[V any]() cache[V] {
	return cache[V]{"go-zero", peer, func(t *trial, s setup[V]) getter[V] {
		// Redis 7.0 refuses CLIENT SETINFO, and the refusals would trip go-zero's breaker.
		rds := must(zeroredis.NewRedis(zeroredis.RedisConf{
			Host: t.redisOptions().Addr, Type: zeroredis.NodeType, DisableIdentity: true, Protocol: 3, NonBlock: true,
		}))
		c := zerocache.NewNode(rds, syncx.NewSingleFlight(), zerocache.NewStat(datasetName), reader.ErrNotFound, zerocache.WithExpiry(s.ttl))
		keys := s.keys()
		return func(ctx context.Context, id int64, into *V) error {
			*into = *new(V)
			return c.TakeCtx(ctx, into, keys[id], func(any) (err error) {
				*into, err = s.origin.one(ctx, id, reader.ErrNotFound)
				return err
			})
		}
	}}
}
