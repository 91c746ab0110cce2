package bloom

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/redisconn"
)

// SwapDelay is how long a build waits between the last load that may have seen
// an older row and the swap. A reader that asks the filter about a missing key
// may believe a rejection that comes within this time of asking for the key.
// After longer it must see that the key is still missing, or else:
//
//  1. The reader finds the key missing, and stalls.
//  2. A load stores the row. The row is deleted, and a new filter lacks it.
//  3. The reader says "not found", and its next read finds the older row.
const SwapDelay = 100 * time.Millisecond

// Source is what a filter is built from.
type Source struct {
	Label string
	// Measure returns the shape for the number of ids that there are.
	Measure func() (Shape, error)
	// Scan adds every id.
	Scan func(*Bitmap) error
	// AwaitLoads returns when the loads that are running have been stored or have failed.
	AwaitLoads func() error
}

// Build replaces the filter. If it fails or dies, each shard is still either
// the old one or the new one.
//
//  1. Every shard gets an empty successor. From then on, changes add to both.
//  2. The scan runs. It sees every row that was committed before step 1 ended.
//  3. The loads that are running end. One may have read a row that was deleted
//     before the scan, and must not bring it back after the filter has denied it.
//  4. Each successor is merged with the scan's bits, and takes its shard's place.
func (f *Filter) Build(ctx context.Context, source Source) error {
	const callBytes = 512 << 10 // of shards in one call
	conn, token := f.conn, redisconn.NewToken()[:11]
	shards, successors := allShards(f.shardKey), allShards(f.successorKey)
	defer func() {
		// If this fails too, the next build replaces them.
		_ = conn.Run(context.WithoutCancel(ctx), &redisconn.Step{Script: f.script("abandon"), Keys: successors, Shared: []any{token}})
	}()
	begin := func(keys []string, shape Shape) error {
		tail := token + string([]byte{byte(shape.Probes)}) + redisconn.Pack32(uint32(shape.Blocks))
		return conn.Run(ctx, &redisconn.Step{Script: f.script("begin"), Keys: keys, Shared: []any{source.Label, tail, (shape.Blocks+1)*BlockSize - 1}})
	}
	// Measuring costs a scan too, so first see that Redis will take a shard at all.
	if err := begin(successors[:1], Shape{Blocks: 1}); err != nil {
		return err
	}
	shape, err := source.Measure()
	if err != nil {
		return err
	}
	perCall := max(1, callBytes/(shape.Blocks*BlockSize))
	for keys := range slices.Chunk(successors, perCall) {
		if err := begin(keys, shape); err != nil {
			return err
		}
	}
	bitmap := NewBitmap(shape)
	if err := source.Scan(bitmap); err != nil {
		return err
	}
	if err := source.AwaitLoads(); err != nil {
		return err
	}
	background.Sleep(ctx, SwapDelay)
	header := strings.Repeat("\x00", BlockSize)
	for first := 0; first < Shards; first += perCall {
		end := min(first+perCall, Shards)
		step := &redisconn.Step{Script: f.script("swap"), Keys: shards[first:end], SecondKeys: successors[first:end], Shared: []any{token}}
		for shard := first; shard < end; shard++ {
			step.Args = append(step.Args, header+string(bitmap.Shard(shard)))
		}
		if err := conn.Run(ctx, step); err != nil {
			return err
		}
		if slices.Contains(step.Replies, "") {
			return errors.New("a shard of the new filter was lost or replaced while it was built")
		}
	}
	return nil
}
