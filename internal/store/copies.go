package store

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/hotkey"
)

// Reason says why a key's number of copies is set.
type Reason string

// The reasons. Traffic changes nothing about a pinned key.
const (
	Traffic Reason = "traffic"
	Pin     Reason = "pin"
	Unpin   Reason = "unpin"
)

// Cover returns how many copies of an id it takes to reach every master.
func (d *Dataset) Cover(ctx context.Context, id string) (uint8, error) {
	t, err := d.s.Topology(ctx)
	if err != nil {
		return 0, err
	}
	return uint8(t.Cover(d.Key(id), envelope.MaxCopies)), nil
}

// SetCopies gives each cached id its number of copies, and writes or removes them.
func (d *Dataset) SetCopies(ctx context.Context, why Reason, ids []string, copies []uint8) error {
	replies, err := d.s.evalEach(ctx, d.s.scripts.setCopies, items{
		keys: mapped(ids, d.Key), shared: []any{string(why)},
		args: mapped(copies, func(n uint8) string { return string([]byte{n}) }),
	})
	var notices []notice
	var surplus []string
	var reads []Read
	for i, reply := range replies {
		if reply == "" {
			continue
		}
		notices = append(notices, notice{ids[i], readTime(reply[1:])})
		surplus = append(surplus, d.copyKeys(ids[i], copies[i]+1, reply[0])...)
		if copies[i] > 0 {
			d.Hear(ids[i], readTime(reply[1:])) // so that Get reads the main key
			reads = append(reads, Read{ID: ids[i]})
		}
	}
	if len(notices) == 0 {
		return err
	}
	d.Get(ctx, reads)
	d.spread(reads, surplus)
	return d.announce(ctx, notices)
}

func (d *Dataset) copyKeys(id string, first, last uint8) []string {
	var keys []string
	for n := int(first); n <= int(last); n++ {
		keys = append(keys, hotkey.CopyKey(d.Key(id), n))
	}
	return keys
}

// copyWait is how long other work waits for copies, which are on every master, dead ones too.
const copyWait = 250 * time.Millisecond

// spread writes the copies of each id whose envelope has any, and removes others.
func (d *Dataset) spread(reads []Read, surplus []string) {
	var tasks []func()
	for _, r := range reads {
		if h, err := envelope.ParseHeader(r.Raw); err == nil && h.Copies > 0 && h.Flags&envelope.Void == 0 {
			tasks = append(tasks, func() { d.writeCopies(d.s.ctx, d.copyKeys(r.ID, 1, h.Copies), r.Raw) })
		}
	}
	if len(surplus) > 0 {
		tasks = append(tasks, func() { d.removeCopies(d.s.ctx, surplus) })
	}
	if len(tasks) == 0 {
		return
	}
	ctx, done := context.WithTimeout(d.s.ctx, copyWait)
	defer done()
	d.s.Go(func() {
		defer done()
		var running sync.WaitGroup
		for _, task := range tasks {
			running.Go(task)
		}
		running.Wait()
	})
	<-ctx.Done()
}

// writeCopies only logs a failure: a reader that finds a wrong copy reads the main key.
func (d *Dataset) writeCopies(ctx context.Context, keys []string, raw string) {
	for chunk := range slices.Chunk(keys, max(1, maxBytes/len(raw))) {
		replies, err := d.s.evalEach(ctx, d.s.scripts.writeCopy, items{keys: chunk, shared: []any{raw}})
		if i := slices.Index(replies, "x"); i >= 0 {
			err = foreign(chunk[i])
		}
		if err != nil && ctx.Err() == nil {
			d.s.log.Warn("could not write a hot key's copy", "dataset", d.name, "error", err)
		}
	}
}

// removeCopies only logs a failure: nobody reads an orphan, and the sweeper removes it.
func (d *Dataset) removeCopies(ctx context.Context, keys []string) {
	if _, err := d.s.evalEach(ctx, d.s.scripts.remove, items{keys: keys, shared: []any{0}, args: make([]string, len(keys))}); err != nil && ctx.Err() == nil {
		d.s.log.Warn("could not remove a hot key's copies", "dataset", d.name, "error", err)
	}
}
