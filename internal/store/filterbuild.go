package store

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/bloom"
)

// BuildFilter replaces the filter by one of the ids that scan adds. If it
// fails or dies, each shard is still either the old one or the new one.
//
//  1. Every shard gets an empty successor. From then on, changes add to both.
//  2. The scan runs. It sees every row that was committed before step 1 ended.
//  3. The loads that are running end. One may have read a row that was deleted
//     before the scan, and must not bring it back after the filter has denied it.
//  4. Each successor is merged with the scan's bits, and takes its shard's place.
func (d *Dataset) BuildFilter(ctx context.Context, stamp string, shape bloom.Shape, scan func(*bloom.Filter) error) error {
	token := NewToken()[:11]
	defer func() {
		successors := items{keys: allShards(d.successorKey), shared: []any{token}}
		_, _ = d.s.evalEach(context.WithoutCancel(ctx), d.s.scripts.filterAbandon, successors) // or the next build replaces them
	}()
	tail := token + string([]byte{byte(shape.Probes)}) + pack32(uint32(shape.Blocks))
	for shard := range bloom.Shards {
		lastByte := (shape.Blocks+1)*bloom.BlockSize - 1
		if _, err := d.s.eval(ctx, d.s.scripts.filterBegin, []string{d.successorKey(shard)}, stamp, tail, lastByte); err != nil {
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
	bits := make([]byte, (shape.Blocks+1)*bloom.BlockSize)
	for shard := range bloom.Shards {
		copy(bits[bloom.BlockSize:], filter.Shard(shard))
		keys := []string{d.shardKey(shard), d.successorKey(shard), d.scratchKey(shard)}
		reply, err := d.s.eval(ctx, d.s.scripts.filterSwap, keys, token, bits)
		if err != nil {
			return err
		}
		if reply[0] == "" {
			return errors.New("a shard of the new filter was lost or replaced while it was built")
		}
	}
	return nil
}

// RemoveFilter deletes the filter, and any build of one.
func (d *Dataset) RemoveFilter(ctx context.Context) error {
	_, err := Call(ctx, func(ctx context.Context) ([]redis.Cmder, error) {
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
