package bloom

import (
	"context"
	"embed"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// LabelSize is the length of a filter's label, which names what it was built from.
const LabelSize = 8

//go:embed lua/*.lua
var luaFiles embed.FS

// Filter is one dataset's filter, which may not exist. It is safe for concurrent use.
type Filter struct {
	conn      *redisconn.Conn
	keyPrefix string
	checks    func() *redisconn.Batcher[string, string]
}

// NewFilter returns the filter of a dataset.
func NewFilter(conn *redisconn.Conn, name string) *Filter {
	f := &Filter{conn: conn, keyPrefix: conn.Key("filter:{" + name + ":")}
	f.checks = sync.OnceValue(func() *redisconn.Batcher[string, string] {
		return redisconn.NewBatcher(conn, redisconn.MaxReadBatch, f.readBlocks, func(id string) string { return id })
	})
	return f
}

func (f *Filter) script(name string) *redisconn.Script {
	return f.conn.Script(luaFiles, redisconn.HistoryLua, "prelude", name)
}

func (f *Filter) shardKey(shard int) string     { return f.keyPrefix + strconv.Itoa(shard) + "}" }
func (f *Filter) successorKey(shard int) string { return f.shardKey(shard) + ":next" }

func allShards(key func(shard int) string) []string {
	keys := make([]string, Shards)
	for shard := range keys {
		keys[shard] = key(shard)
	}
	return keys
}

// Rejects returns, for each id, whether the filter is sure that it has no row.
// A shard that is missing, doubtful, out of reach or of another label rejects
// nothing. See SwapDelay for how to combine the answer with a miss.
func (f *Filter) Rejects(ctx context.Context, label string, ids []string) []bool {
	batcher, tickets := f.checks(), make([]redisconn.Ticket[string, string], len(ids))
	for i, id := range ids {
		tickets[i] = batcher.Add(id, true)
	}
	batcher.Flush()
	rejected := make([]bool, len(ids))
	for i, ticket := range tickets {
		reply, _ := ticket.Wait(ctx)
		rejected[i] = len(reply) == LabelSize+1+BlockSize && reply[:LabelSize] == label &&
			!Sum(ids[i]).In(reply[LabelSize+1:], int(reply[LabelSize]))
	}
	return rejected
}

func (f *Filter) readBlocks(ctx context.Context, ids []string) ([]string, error) {
	step := &redisconn.Step{Script: f.script("check"), Keys: make([]string, len(ids)), Args: make([]string, len(ids))}
	for i, id := range ids {
		hash := Sum(id)
		step.Keys[i], step.Args[i] = f.shardKey(hash.Shard()), redisconn.Pack32(hash.Block())
	}
	return f.conn.Eval(ctx, step)
}

// AddStep returns a step that adds up to MaxItems ids to the filter, if there is one.
func (f *Filter) AddStep(ids []string) *redisconn.Step {
	byShard := map[int][]byte{}
	for _, id := range ids {
		hash := Sum(id)
		record := binary.BigEndian.AppendUint32(slices.Grow(byShard[hash.Shard()], 4+2*MaxProbes), hash.Block())
		for _, bit := range hash.Bits() {
			record = binary.BigEndian.AppendUint16(record, bit)
		}
		byShard[hash.Shard()] = record
	}
	step := &redisconn.Step{Script: f.script("add")}
	for shard, records := range byShard {
		step.Keys, step.SecondKeys = append(step.Keys, f.shardKey(shard)), append(step.SecondKeys, f.successorKey(shard))
		step.Args = append(step.Args, string(records))
	}
	return step
}

// ExistsStep returns a step whose Count is zero if adding the ids would do
// nothing. It costs less than AddStep, but does not work on a cluster.
func (f *Filter) ExistsStep(ids []string) *redisconn.Step {
	var asked [Shards]bool
	command := []any{"exists"}
	for _, id := range ids {
		if shard := Sum(id).Shard(); !asked[shard] {
			asked[shard], command = true, append(command, f.shardKey(shard), f.successorKey(shard))
		}
	}
	return &redisconn.Step{Command: command}
}

// Status describes the filter in Redis.
type Status struct {
	Whole bool    // every shard is there, and none is doubtful
	Bytes int64   // the size of those that are
	Rate  float64 // the expected share of absent ids that get through
}

// Status looks at every shard with this label.
func (f *Filter) Status(ctx context.Context, label string) (Status, error) {
	const sampled = 8 // large shards whose bits are counted
	step := &redisconn.Step{Script: f.script("status"), Keys: allShards(f.shardKey), Args: make([]string, Shards)}
	for _, shard := range rand.Perm(Shards)[:sampled] {
		step.Args[shard] = "1"
	}
	replies, err := f.conn.Eval(ctx, step)
	var status Status
	var shape Shape
	var shards int
	var set, counted float64
	for _, reply := range replies {
		if reply == "" || reply[:LabelSize] != label {
			continue
		}
		shape = Shape{Probes: int(reply[LabelSize]), Blocks: int(redisconn.Read32(reply[LabelSize+1:]))}
		shards++
		status.Bytes += int64(shape.Blocks+1) * BlockSize
		if count := reply[LabelSize+5:]; count != "" {
			set, counted = set+float64(redisconn.ReadTime(count)), counted+float64(shape.Blocks*BlockSize*8)
		}
	}
	if status.Whole = shards == Shards; counted > 0 {
		status.Rate = Rate(set/counted, shape)
	}
	return status, err
}

// Remove deletes the filter, and any build of one.
func (f *Filter) Remove(ctx context.Context) error {
	steps := make([]*redisconn.Step, Shards)
	for shard := range steps {
		steps[shard] = &redisconn.Step{Command: []any{"unlink", f.shardKey(shard), f.successorKey(shard)}}
	}
	return f.conn.Run(ctx, steps...)
}
