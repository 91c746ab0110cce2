package main

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

const (
	localHit = "local hit ns"
	redisHit = "Redis hit ns"
	tiers    = ": local hits by 2 callers, Redis hits by 64"
)

func shapeRows() []row {
	type shelf struct {
		Region string
		ID     int64
	}
	uuid := func(id int64) (key [16]byte) {
		binary.BigEndian.PutUint64(key[8:], uint64(id))
		return key
	}
	integers := keysOf(func(id int64) int64 { return id })
	return []row{
		{name: "keys", title: "Kinds of key" + tiers, group: wide, rounds: 3, contestants: []contestant{
			{"integer", ours, integers},
			{"string", ours, keysOf(func(id int64) string { return "trail-running-shoe-" + formatID(id) })},
			{"UUID", ours, keysOf(uuid)},
			{"composite", ours, keysOf(func(id int64) shelf { return shelf{"eu-west", id} })},
		}},
		{name: "values", title: "Sizes and shapes of value" + tiers, group: wide, rounds: 3, contestants: []contestant{
			{"20 B text", ours, textOf(20, localIDs)},
			{"1 KB text", ours, textOf(1000, localIDs)},
			{"32 KB text", ours, textOf(32_000, 500)},
			{"1 MB text", ours, textOf(1_000_000, 20)},
			{"small struct", ours, valuesOf(small(), localIDs)},
			{"100 rows", ours, valuesOf(large(), localIDs)},
			{"nested", ours, valuesOf(nested(), localIDs)},
			{"map", ours, valuesOf(untyped(), localIDs)},
		}},
		{
			name: "states", title: "Fresh, stale and absent ids" + tiers, group: wide,
			contestants: []contestant{{"fresh", ours, valuesOf(small(), localIDs)}, {"stale", ours, staleHits}, {"absent", ours, absentHits}},
			targets: []target{
				atMost("stale", localHit, 2).times("fresh"), atMost("stale", redisHit, 2).times("fresh"),
				atMost("absent", localHit, 2).times("fresh"), atMost("absent", redisHit, 2).times("fresh"),
			},
		},
		{name: "cluster", title: "One server and a cluster" + tiers, group: wide, rounds: 3, contestants: []contestant{
			{"one server", ours, integers},
			{"3 masters", ours, func(t *trial) {
				t.startRedis(sandbox.RedisOptions{Topology: sandbox.Cluster})
				integers(t)
			}},
		}},
	}
}

// bothTiers measures a workload with the local cache, and then without.
func bothTiers[K comparable, V any](t *trial, def dataset.Def[K, V], prepare func(*reader.Reader[K, V]) workload) {
	measure := func(cfg reader.Config, callers int) cost {
		client, r := openReader(t.redis(), cfg, def)
		defer client.Close()
		return t.measure(callers, prepare(r))
	}
	local, remote := measure(reader.Config{}, 2), measure(reader.Config{DisableLocal: true}, 64)
	t.report(localHit, local.ns)
	t.report("local allocs", local.allocs)
	t.report(redisHit, remote.ns)
	t.report("Redis hits/s", 1e9/remote.ns)
	t.report("Redis allocs", remote.allocs)
}

func keysOf[K comparable](keyOf func(id int64) K) func(*trial) {
	return func(t *trial) {
		keys, all := mapped(sequence(localIDs), keyOf), map[K]sku{}
		for id, key := range keys {
			all[key] = small().make(int64(id))
		}
		load := func(_ context.Context, keys []K) (map[K]sku, error) {
			values := map[K]sku{}
			for _, key := range keys {
				values[key] = all[key]
			}
			return values, nil
		}
		bothTiers(t, dataset.Def[K, sku]{Load: load}, func(r *reader.Reader[K, sku]) workload {
			return warmReads(t, small(), localIDs, func(ctx context.Context, id int64, into *sku) (err error) {
				*into, err = r.Get(ctx, keys[id])
				return err
			})
		})
	}
}

func valuesOf[V any](values shape[V], ids int) func(*trial) {
	return func(t *trial) {
		bothTiers(t, dataset.Def[int64, V]{Load: values.load}, func(r *reader.Reader[int64, V]) workload {
			return warmReads(t, values, ids, getterOf(r))
		})
	}
}

func textOf(size, ids int) func(*trial) {
	return func(t *trial) { valuesOf(text(size), ids)(t) }
}

// staleHits has no loader and no refresher, so the values stay stale while reads keep asking for rebuilds.
func staleHits(t *trial) {
	fill(t, small(), localIDs, instant)
	time.Sleep(2 * instant)
	bothTiers(t, dataset.Def[int64, sku]{}, func(r *reader.Reader[int64, sku]) workload {
		if !must(r.Lookup(t.ctx, 0)).Stale {
			misread(0, nil)
		}
		return warmReads(t, small(), localIDs, getterOf(r))
	})
}

func absentHits(t *trial) {
	nothing := func(context.Context, []int64) (map[int64]sku, error) { return map[int64]sku{}, nil }
	bothTiers(t, dataset.Def[int64, sku]{Load: nothing}, func(r *reader.Reader[int64, sku]) workload {
		must(r.GetMany(t.ctx, sequence(localIDs)))
		get := getterOf(r)
		return func(c *caller) func() {
			value := new(sku)
			return func() {
				id := c.pick(localIDs)
				checkAbsent(id, get(c.ctx, id, value))
			}
		}
	})
}
