package store

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"

	"github.com/everwarm/everwarm/internal/bloom"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// StampSize is the length of a filter's stamp, which names what it was built from.
const StampSize = 8

// TrustsFilter reports whether there is a filter that misses no row as of now.
func (s *State) TrustsFilter(now envelope.Time) bool {
	return s.FilterStamp != "" && (s.CaughtUp == 0 || now.Sub(s.CaughtUp).Abs() < Recheck)
}

// Rejected returns, for each id, whether the filter is sure that it has no
// row. A filter that is missing, doubtful or out of reach rejects nothing.
func (d *Dataset) Rejected(ctx context.Context, ids []string) []bool {
	rejected := make([]bool, len(ids))
	state := d.State()
	if !state.TrustsFilter(d.s.Now()) {
		return rejected
	}
	tickets := mapped(ids, func(id string) ticket { return d.filterLane.add(id, true) })
	d.filterLane.flush()
	for i, t := range tickets {
		reply, _ := t.wait(ctx)
		rejected[i] = len(reply) == StampSize+1+bloom.BlockSize && reply[:StampSize] == state.FilterStamp &&
			!bloom.Sum(ids[i]).In(reply[StampSize+1:], int(reply[StampSize]))
	}
	return rejected
}

func (d *Dataset) checkFilter(ctx context.Context, ids []string) ([]string, error) {
	in, chunk := items{keys: make([]string, len(ids)), args: make([]string, len(ids))}, make([]int, len(ids))
	for i, id := range ids {
		hash := bloom.Sum(id)
		in.keys[i], in.args[i], chunk[i] = d.shardKey(hash.Shard()), pack32(hash.Block()), i
	}
	return d.s.evalChunk(ctx, d.s.scripts.filterCheck, in, chunk)
}

// AddToFilter adds ids to the filter, if there is one. It does not ask first:
// one may be starting its first build.
func (d *Dataset) AddToFilter(ctx context.Context, ids []string) error {
	for chunk := range slices.Chunk(ids, maxItems) {
		byShard := map[int][]byte{}
		for _, id := range chunk {
			hash := bloom.Sum(id)
			record := binary.BigEndian.AppendUint32(slices.Grow(byShard[hash.Shard()], 4+2*bloom.MaxProbes), hash.Block())
			for _, bit := range hash.Bits() {
				record = binary.BigEndian.AppendUint16(record, bit)
			}
			byShard[hash.Shard()] = record
		}
		var in items
		for shard, records := range byShard {
			in.keys, in.seconds = append(in.keys, d.shardKey(shard)), append(in.seconds, d.successorKey(shard))
			in.args = append(in.args, string(records))
		}
		if _, err := d.s.evalEach(ctx, d.s.scripts.filterAdd, in); err != nil {
			return err
		}
	}
	return nil
}

// FilterStatus describes the filter in Redis.
type FilterStatus struct {
	Shards int     // those that are there, and not doubtful; bloom.Shards if it is whole
	Bytes  int64   // their size
	Rate   float64 // the expected share of absent ids that get through
}

// FilterStatus looks at every shard with this stamp.
func (d *Dataset) FilterStatus(ctx context.Context, stamp string) (FilterStatus, error) {
	const sampled = 8 // large shards whose bits are counted
	in := items{keys: allShards(d.shardKey), args: make([]string, bloom.Shards)}
	for _, shard := range rand.Perm(bloom.Shards)[:sampled] {
		in.args[shard] = "1"
	}
	replies, err := d.s.evalEach(ctx, d.s.scripts.filterStatus, in)
	var status FilterStatus
	var shape bloom.Shape
	var set, counted float64
	for _, reply := range replies {
		if reply == "" || reply[:StampSize] != stamp {
			continue
		}
		shape = bloom.Shape{Probes: int(reply[StampSize]), Blocks: int(read32(reply[StampSize+1:]))}
		status.Shards++
		status.Bytes += int64(shape.Blocks+1) * bloom.BlockSize
		if count := reply[StampSize+5:]; count != "" {
			set, counted = set+float64(readTime(count)), counted+float64(shape.Blocks*bloom.BlockSize*8)
		}
	}
	if counted > 0 {
		status.Rate = bloom.Rate(set/counted, shape)
	}
	return status, err
}
