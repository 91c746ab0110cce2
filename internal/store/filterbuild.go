package store

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/bloom"
	"github.com/everwarm/everwarm/internal/redisconn"
)

// BuildFilter replaces the filter by one of the ids that scan adds. If it
// fails or dies, each shard is still either the old one or the new one.
//
//  1. Every shard gets an empty successor. From then on, changes add to both.
//  2. The scan runs. It sees every row that was committed before step 1 ended.
//  3. The loads that are running end. One may have read a row that was deleted
//     before the scan, and must not bring it back after the filter has denied it.
//  4. Each successor is merged with the scan's bits, and takes its shard's place.
func (d *Dataset) BuildFilter(ctx context.Context, stamp string, measure func() (bloom.Shape, error), scan func(*bloom.Filter) error) error {
	const callBytes = 512 << 10 // of shards in one call
	token, shards, successors := NewToken()[:11], allShards(d.shardKey), allShards(d.successorKey)
	defer func() {
		// If this fails too, the next build replaces them.
		_, _ = d.s.evalEach(context.WithoutCancel(ctx), d.s.scripts.filterAbandon, items{keys: successors, shared: []any{token}})
	}()
	begin := func(keys []string, shape bloom.Shape) error {
		tail := token + string([]byte{byte(shape.Probes)}) + pack32(uint32(shape.Blocks))
		_, err := d.s.evalEach(ctx, d.s.scripts.filterBegin, items{keys: keys, shared: []any{stamp, tail, (shape.Blocks+1)*bloom.BlockSize - 1}})
		return err
	}
	// Measuring costs a scan too, so first see that Redis will take a shard at all.
	if err := begin(successors[:1], bloom.Shape{Blocks: 1}); err != nil {
		return err
	}
	shape, err := measure()
	if err != nil {
		return err
	}
	step := max(1, callBytes/(shape.Blocks*bloom.BlockSize))
	for keys := range slices.Chunk(successors, step) {
		if err := begin(keys, shape); err != nil {
			return err
		}
	}
	filter := bloom.New(shape)
	if err := scan(filter); err != nil {
		return err
	}
	if err := d.awaitLoads(ctx); err != nil {
		return err
	}
	header := strings.Repeat("\x00", bloom.BlockSize)
	for first := 0; first < bloom.Shards; first += step {
		end := min(first+step, bloom.Shards)
		in := items{keys: shards[first:end], seconds: successors[first:end], shared: []any{token}}
		for shard := first; shard < end; shard++ {
			in.args = append(in.args, header+string(filter.Shard(shard)))
		}
		replies, err := d.s.evalEach(ctx, d.s.scripts.filterSwap, in)
		if err != nil {
			return err
		}
		if slices.Contains(replies, "") {
			return errors.New("a shard of the new filter was lost or replaced while it was built")
		}
	}
	return nil
}

// RemoveFilter deletes the filter, and any build of one.
func (d *Dataset) RemoveFilter(ctx context.Context) error {
	_, err := redisconn.Call(ctx, func(ctx context.Context) ([]redis.Cmder, error) {
		return d.s.rdb.Pipelined(ctx, func(pipe redis.Pipeliner) error {
			for shard := range bloom.Shards {
				pipe.Unlink(ctx, d.shardKey(shard), d.successorKey(shard))
			}
			return nil
		})
	})
	return err
}

func allShards(key func(shard int) string) []string {
	keys := make([]string, bloom.Shards)
	for shard := range keys {
		keys[shard] = key(shard)
	}
	return keys
}
