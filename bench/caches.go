package main

import (
	"context"
	"strconv"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/redis/go-redis/v9"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

// A setup is what every cache in a row is given.
type setup[V any] struct {
	origin  origin[V]
	ids     int // reads are of the ids below this
	callers int
	local   bool // use the in-process cache, if there is one
	cold    bool // many reads will miss
	ttl     time.Duration
}

// A getter reads an id through a cache. An absent id gives reader.ErrNotFound.
type getter[V any] func(ctx context.Context, id int64, into *V) error

// A client is one process's handle on a cache.
type client[V any] struct {
	get        getter[V]
	invalidate func(ctx context.Context, id int64) error
}

// A cache is a contestant that reads one id at a time.
type cache[V any] struct {
	name string
	role role
	open func(*trial, setup[V]) getter[V]
}

// enter makes contestants of caches that all run the same trial.
func enter[V any](run func(*trial, cache[V]), caches ...cache[V]) []contestant {
	return mapped(caches, func(c cache[V]) contestant {
		return contestant{c.name, c.role, func(t *trial) { run(t, c) }}
	})
}

func formatID(id int64) string { return strconv.FormatInt(id, 10) }

func redisKey(id int64) string { return datasetName + ":" + formatID(id) }

// keys spares the peers the cost of building a key for each read, which everwarm pays.
func (s setup[V]) keys() []string { return mapped(sequence(s.ids), redisKey) }

func everwarm[V any](name string, shared bool) cache[V] {
	return cache[V]{name, ours, func(t *trial, s setup[V]) getter[V] {
		def := dataset.Def[int64, V]{Load: s.origin, TTL: s.ttl, Shared: shared}
		return getterOf(newReader(t, reader.Config{DisableLocal: !s.local}, def))
	}}
}

// otterFloor is a bounded map: no expiry, no copy and no Redis.
func otterFloor[V any]() cache[V] {
	return cache[V]{"otter", floor, func(t *trial, s setup[V]) getter[V] {
		c := otter.Must(&otter.Options[int64, V]{MaximumSize: 2 * s.ids})
		for id, value := range must(s.origin(t.ctx, sequence(s.ids))) {
			c.Set(id, value)
		}
		return func(_ context.Context, id int64, into *V) error {
			*into, _ = c.GetIfPresent(id)
			return nil
		}
	}}
}

// rawValues are msgpack values in plain Redis keys. They are compared, not decoded.
type rawValues[V any] struct {
	values  map[int64]V
	keys    []string
	encoded []string
}

func storeRaw[V any](t *trial, rdb redis.Cmdable, s setup[V]) rawValues[V] {
	raw := rawValues[V]{values: must(s.origin(t.ctx, sequence(s.ids))), keys: s.keys()}
	pipe := rdb.Pipeline()
	for id, key := range raw.keys {
		raw.encoded = append(raw.encoded, string(must(msgpack.Marshal(raw.values[int64(id)]))))
		pipe.Set(t.ctx, key, raw.encoded[id], 0)
	}
	must(pipe.Exec(t.ctx))
	return raw
}

const rawGet = "GET"

// getFloor is one go-redis GET.
func getFloor[V any]() cache[V] {
	return cache[V]{rawGet, floor, func(t *trial, s setup[V]) getter[V] {
		rdb := peerRedis(t, s.callers, false)
		raw := storeRaw(t, rdb, s)
		return func(ctx context.Context, id int64, into *V) error {
			got, err := rdb.Get(ctx, raw.keys[id]).Result()
			if got != raw.encoded[id] {
				misread(id, err)
			}
			*into = raw.values[id]
			return nil
		}
	}}
}
