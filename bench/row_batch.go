package main

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

func batchRows() []row {
	var sizes []contestant
	for _, size := range []int{1, 10, 100, 1000, 10_000} {
		sizes = append(sizes,
			contestant{strconv.Itoa(size) + " local", ours, batches(size, true, everwarmBatch)},
			contestant{strconv.Itoa(size) + " from Redis", ours, batches(size, false, everwarmBatch)})
	}
	return []row{
		{
			name: "batch", title: "Batch of 100 small values from Redis, 1 caller", group: speed,
			contestants: []contestant{
				{us, ours, batches(100, false, everwarmBatch)},
				{sturdycName, peer, batches(100, false, sturdycBatch)},
				{"MGET", floor, batches(100, false, mgetBatch)},
			},
			targets: []target{atLeast(us, opsPerSecond, 4.5).times(sturdycName)},
		},
		{name: "batch-sizes", title: "GetMany of 1 to 10,000 small values, 1 caller", group: wide, rounds: 3, contestants: sizes},
	}
}

// A batchReader reads and checks the ids in [from, to).
type batchReader func(ctx context.Context, from, to int64)

func batches(size int, local bool, open func(*trial, setup[sku]) batchReader) func(*trial) {
	return func(t *trial) {
		var loaded atomic.Int64
		s := setup[sku]{origin: counted(small().load, &loaded), ids: max(redisIDs, size), callers: 1, local: local, ttl: time.Minute}
		read := open(t, s)
		read(t.ctx, 0, int64(s.ids))
		batch := t.measureHits(1, &loaded, func(c *caller) func() {
			return func() {
				from := c.pick(s.ids - size + 1)
				read(c.ctx, from, from+int64(size))
			}
		})
		t.reportCost(batch)
		t.report("ns/key", batch.ns/float64(size))
	}
}

// checkBatch checks the values of the keys of consecutive ids.
func checkBatch[K comparable](from int64, keys []K, values map[K]sku, err error) {
	check(err)
	for i, key := range keys {
		if id, value := from+int64(i), values[key]; !isSKU(id, &value) {
			misread(id, nil)
		}
	}
}

func everwarmBatch(t *trial, s setup[sku]) batchReader {
	r, ids := newReader(t, reader.Config{DisableLocal: !s.local}, dataset.Def[int64, sku]{Load: s.origin}), sequence(s.ids)
	return func(ctx context.Context, from, to int64) {
		values, err := r.GetMany(ctx, ids[from:to])
		checkBatch(from, ids[from:to], values, err)
	}
}

func sturdycBatch(t *trial, s setup[sku]) batchReader {
	c, keys := newSturdyc(t, s), s.keys()
	// The ids are whole keys already, which spares it from building them.
	keyOf := func(id string) string { return id }
	fetch := func(ctx context.Context, keys []string) (map[string]sku, error) {
		loaded, err := s.origin(ctx, mapped(keys, func(key string) int64 {
			return must(strconv.ParseInt(key[len(datasetName)+1:], 10, 64))
		}))
		values := map[string]sku{}
		for id, value := range loaded {
			values[redisKey(id)] = value
		}
		return values, err
	}
	return func(ctx context.Context, from, to int64) {
		values, err := c.GetOrFetchBatch(ctx, keys[from:to], keyOf, fetch)
		checkBatch(from, keys[from:to], values, err)
	}
}

func mgetBatch(t *trial, s setup[sku]) batchReader {
	rdb := peerRedis(t, 1, false)
	raw := storeRaw(t, rdb, s)
	return func(ctx context.Context, from, to int64) {
		for i, got := range must(rdb.MGet(ctx, raw.keys[from:to]...).Result()) {
			if id := from + int64(i); got != raw.encoded[id] {
				misread(id, nil)
			}
		}
	}
}
