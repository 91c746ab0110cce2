package command

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"hash/maphash"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/command/result"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/load"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// settleTime is how long a committed change gets to reach the cache.
const settleTime = time.Second

// comparison compares the cache with its loader. The two cannot be read at the same
// instant. So a key is different only if all of this happens:
//
//  1. The row is loaded, and then the key is read. They differ.
//  2. settleTime passes.
//  3. The row is loaded, and then the key is read. Neither has changed.
type comparison struct {
	*bulk
	def       definition
	data      *engine.Dataset
	seed      maphash.Seed
	batchSize atomic.Int64

	// Under mu.
	result   verification
	suspects map[string]snapshot
	listed   map[bool][]difference // by staleness
}

// snapshot is a row and its key, as one comparison found them.
type snapshot struct {
	row     uint64 // a digest of the value
	version envelope.Time
}

func newComparison(b *bulk, def definition, data *engine.Dataset) *comparison {
	c := &comparison{bulk: b, def: def, data: data, seed: maphash.MakeSeed(), suspects: map[string]snapshot{}, listed: map[bool][]difference{}}
	c.batchSize.Store(1)
	return c
}

func (c *comparison) run(ctx context.Context, ids batches, total int) (*verification, error) {
	if done, err := c.each(ctx, ids, total, c.lookWith(c.suspect)); err != nil {
		return nil, stoppedAfter(done, err)
	}
	if len(c.suspects) > 0 {
		background.Sleep(ctx, settleTime)
		if _, err := c.each(ctx, inBatches(slices.Sorted(maps.Keys(c.suspects))), len(c.suspects), c.lookWith(c.confirm)); err != nil {
			return nil, err
		}
	}
	return c.report(), nil
}

func (c *comparison) report() *verification {
	listed := append(append([]difference{}, c.listed[false]...), c.listed[true]...)
	c.result.Dataset, c.result.Differences, c.result.Failures = c.data.Def.Name, listed[:min(len(listed), result.MaxListed)], c.Failures
	return &c.result
}

// mismatch handles a key that differs from its row, which is empty if there is none. It runs under mu.
type mismatch func(id string, seen snapshot, key cached, row string)

func (c *comparison) suspect(id string, seen snapshot, _ cached, _ string) { c.suspects[id] = seen }

func (c *comparison) confirm(id string, seen snapshot, key cached, row string) {
	if seen != c.suspects[id] {
		c.result.Changing++
		return
	}
	c.countDifferent(id, key, difference{Reason: reasonFor(row != "", !key.header.Absent)})
}

// reasonFor says what has happened in the database to a row that differs.
func reasonFor(inDatabase, inCache bool) string {
	switch {
	case !inDatabase:
		return "deleted"
	case !inCache:
		return "inserted"
	}
	return "changed"
}

// countDifferent counts a key that differs, and lists its differences, which need only a reason and any member.
func (c *comparison) countDifferent(id string, key cached, differences ...difference) {
	isStale := key.state != fresh
	if isStale {
		c.result.StaleDifferent++
	} else {
		c.result.FreshDifferent++
	}
	c.result.found += len(differences)
	room := result.MaxListed - len(c.listed[isStale])
	for _, d := range differences[:min(len(differences), room)] {
		d.ID = c.key.Format(id)
		d.Stale = isStale
		d.Age = inSeconds(c.data.Clock.Now().Sub(key.header.Loaded))
		c.listed[isStale] = append(c.listed[isStale], d)
	}
}

// lookWith returns the work of comparing one batch once.
func (c *comparison) lookWith(differs mismatch) func(context.Context, []string) error {
	return func(ctx context.Context, ids []string) error {
		rows, err := c.load(ctx, ids)
		if err != nil {
			return err
		}
		reads := make([]store.Read, 0, len(rows))
		for _, id := range ids {
			if _, loaded := rows[id]; loaded {
				reads = append(reads, store.Read{ID: id})
			}
		}
		c.data.Entries.Get(ctx, reads)
		if _, err := c.data.State.Poll(ctx); err != nil { // for the generation
			return err
		}
		for _, read := range reads {
			if read.Err != nil {
				return read.Err
			}
			if key, err := openKey(c.data, read.Raw); err != nil {
				c.fail(read.ID, err)
			} else {
				c.compare(ctx, read.ID, key, rows[read.ID], differs)
			}
		}
		return nil
	}
}

func (c *comparison) compare(ctx context.Context, id string, key cached, row string, differs mismatch) {
	value := key.payload
	if key.header.Absent {
		value = ""
	}
	same := key.usable && c.same(ctx, id, value, row)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !key.usable:
		c.result.NotCached++
	case same:
		c.result.Same++
	default:
		differs(id, snapshot{c.digest(row), key.header.Version}, key, row)
	}
}

func (c *comparison) same(ctx context.Context, id, cached, loaded string) bool {
	switch {
	case cached == loaded:
		return true
	case c.data.Def.Rows == dataset.Many:
		return c.couldReturn(ctx, id, cached, loaded)
	}
	return c.digest(cached) == c.digest(loaded)
}

// digest is the same for payloads of the same value, whatever the order of their fields or rows, or the width of their numbers.
func (c *comparison) digest(payload string) uint64 {
	if c.data.Def.Rows == dataset.Many {
		rows, _ := c.rowsOf(payload)
		return c.digestOf(rows.sorted())
	}
	value, err := parsePayload(payload)
	if err != nil {
		return maphash.String(c.seed, payload)
	}
	return c.digestOf(value)
}

func (c *comparison) digestOf(value any) uint64 {
	sorted, _ := json.Marshal(value) // it came from JSON
	return maphash.Bytes(c.seed, sorted)
}

func parsePayload(payload string) (value any, err error) {
	text, err := codec.AppendJSON(nil, payload)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err = decoder.Decode(&value)
	return value, err
}

// load returns each id's payload, which is empty if it has no row. It leaves
// out and records the ids that fail. Batches shrink to find a bad id or to fit
// the timeout, and grow again.
func (c *comparison) load(ctx context.Context, ids []string) (map[string]string, error) {
	ds := c.data.Def
	rows := make(map[string]string, len(ids))
	for len(ids) > 0 {
		batch := ids[:min(len(ids), int(c.batchSize.Load()))]
		payloads, failed, took, err := c.query(ctx, ds, batch)
		switch {
		case err == nil:
			if took < ds.Timeout/8 {
				c.batchSize.Store(int64(min(max(2*len(batch), int(c.batchSize.Load())), ds.Batch)))
			}
		case endsComparison(ctx, err):
			return nil, cmp.Or(ctx.Err(), err)
		case len(batch) > 1:
			c.batchSize.Store(int64(len(batch) / 2))
			continue
		default:
			failed = dataset.KeyErrors[string]{batch[0]: err}
		}
		ids = ids[len(batch):]
		for _, id := range batch {
			switch {
			case errors.Is(failed[id], codec.ErrBatchFull):
				ids = append(slices.Clip(ids), id)
			case failed[id] != nil:
				c.fail(id, failed[id])
			case load.IsAbsent(ds.Rows, payloads[id]):
				rows[id] = ""
			default:
				rows[id] = string(payloads[id])
			}
		}
	}
	return rows, nil
}

// endsComparison reports whether an error says nothing of the ids that met it.
func endsComparison(ctx context.Context, err error) bool {
	return ctx.Err() != nil || guard.SourceDown(err) || errors.Is(err, redisconn.ErrRedis)
}

// query calls a loader as background work within the fleet's guard.
func (c *comparison) query(ctx context.Context, ds *spec.Dataset, ids []string) (map[string][]byte, dataset.KeyErrors[string], time.Duration, error) {
	leave, err := c.app.process.Guard.Enter(ctx, ds, guard.Background)
	if err != nil {
		return nil, nil, 0, err
	}
	defer leave()
	ctx, cancel := context.WithTimeout(ctx, ds.Timeout)
	defer cancel()
	began := time.Now()
	payloads, failed, err := ds.LoadBatch(ctx, ids)
	return payloads, failed, time.Since(began), err
}
