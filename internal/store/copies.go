package store

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// Reason says why a key's number of copies is set.
type Reason string

// The reasons. Traffic changes nothing about a pinned key.
const (
	Traffic Reason = "traffic"
	Pin     Reason = "pin"
	Unpin   Reason = "unpin"
)

// copyWait is how long other work waits for copies, which are on every master, dead ones too.
const copyWait = 250 * time.Millisecond

// SetCopies gives each cached id its number of copies, and writes or removes them.
func (e *Entries) SetCopies(ctx context.Context, why Reason, copies map[string]uint8) error {
	ids := slices.Collect(maps.Keys(copies))
	step := &redisconn.Step{
		Script: e.store.setCopies, Keys: e.keys(ids),
		Shared: []any{"", len(e.keyPrefix), string(why)}, // the announcement waits for the copies
		Args:   mapped(ids, func(id string) string { return string([]byte{copies[id]}) }),
	}
	if err := e.conn.Run(ctx, step); err != nil {
		return err
	}
	var surplus []string
	var reads []Read
	for i, old := range step.Replies {
		if id := ids[i]; old != "" {
			surplus = append(surplus, e.copyKeys(id, copies[id]+1, old[0])...)
			if copies[id] > 0 {
				reads = append(reads, Read{ID: id, Main: true})
			}
		}
	}
	announcement := e.topic.Deliver(step)
	e.Get(ctx, reads)
	e.updateCopies(reads, surplus)
	return e.conn.Run(ctx, announcement)
}

// Copy is one copy of a hot key.
type Copy struct {
	Key     string
	Current bool // it has the main key's version, so readers may use it
}

// Copies looks at the copies that an id's header counts.
func (e *Entries) Copies(ctx context.Context, id string, main *envelope.Header) ([]Copy, error) {
	keys := e.copyKeys(id, 1, main.Copies)
	heads, err := e.store.Peek(ctx, keys)
	copies := make([]Copy, len(heads))
	for i, head := range heads {
		h, missing := envelope.ParseHeader(head)
		copies[i] = Copy{keys[i], missing == nil && h.Version == main.Version}
	}
	return copies, err
}

func (e *Entries) copyKeys(id string, first, last uint8) []string {
	var keys []string
	for n := int(first); n <= int(last); n++ {
		keys = append(keys, cachekey.Copy(e.Key(id), n))
	}
	return keys
}

// updateCopies writes the copies of each envelope that has any, and removes the surplus keys.
func (e *Entries) updateCopies(mains []Read, surplus []string) {
	var tasks []func()
	for _, r := range mains {
		if h, _ := envelope.ParseHeader(r.Raw); h.Copies > 0 && !h.Void {
			tasks = append(tasks, func() { e.writeCopies(e.copyKeys(r.ID, 1, h.Copies), r.Raw) })
		}
	}
	if len(surplus) > 0 {
		tasks = append(tasks, func() {
			// Nobody reads an orphan, and the sweeper removes it.
			_, err := e.store.Remove(e.conn.Tasks.Context(), surplus, make([]string, len(surplus)))
			e.warn("could not remove a hot key's copies", err)
		})
	}
	if len(tasks) == 0 {
		return
	}
	ctx, done := context.WithTimeout(e.conn.Tasks.Context(), copyWait)
	defer done()
	e.conn.Tasks.Go(func() {
		defer done()
		var running sync.WaitGroup
		for _, task := range tasks {
			running.Go(task)
		}
		running.Wait()
	})
	<-ctx.Done()
}

// writeCopies only logs a failure, since a reader that finds a wrong copy reads the main key.
func (e *Entries) writeCopies(keys []string, raw string) {
	life := ""
	if h, _ := envelope.ParseHeader(raw); h.Absent {
		life = milliseconds(max(h.TTL, minAbsentLife))
	}
	for chunk := range slices.Chunk(keys, max(1, redisconn.MaxBytes/len(raw))) {
		replies, err := e.conn.Eval(e.conn.Tasks.Context(), &redisconn.Step{Script: e.store.writeCopy, Keys: chunk, Shared: []any{raw, life}})
		if i := slices.Index(replies, "x"); i >= 0 {
			err = foreign(chunk[i])
		}
		e.warn("could not write a hot key's copy", err)
	}
}

func (e *Entries) warn(message string, err error) {
	if err != nil && e.conn.Tasks.Context().Err() == nil {
		e.conn.Log.Warn(message, "dataset", e.name, "error", err)
	}
}
