package store

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// Mark says what a change does to a cached value.
type Mark struct {
	kind    string
	rightAt envelope.Time
}

// Refresh has a value served as stale until it is loaded again.
func Refresh() Mark { return Mark{kind: "r"} }

// Commit is Refresh for a watched commit. If it is the first since the load, it also records
// that the value was right at a time. Zero stands for the start of the load.
func Commit(rightAt envelope.Time) Mark { return Mark{"c", rightAt} }

// ValueOnly makes a Commit spare the load that is running, which has the commit.
func (m Mark) ValueOnly() Mark { return Mark{"v", m.rightAt} }

// Invalidate removes a value.
func Invalidate() Mark { return Mark{kind: "i"} }

// Marked is what marking one id found.
type Marked struct {
	ID     string
	Err    error         // the key is not ours
	Cached bool          // it had an envelope, or a load was running
	At     envelope.Time // loads that begin after this see the change
	Old    string        // the header bytes that it had
}

// Mark marks the envelopes and running loads of ids, and announces that. On one
// server, the step before takes effect first; it may be nil. If only the
// announcement fails, Mark returns the results beside the error.
func (e *Entries) Mark(ctx context.Context, mark Mark, ids []string, before *redisconn.Step) ([]Marked, error) {
	step := e.announcing(e.store.mark, ids, mark.kind, int64(mark.rightAt))
	if err := e.conn.Run(ctx, before, step); err != nil {
		return nil, err
	}
	marked := make([]Marked, len(ids))
	var orphans []string
	for i, reply := range step.Replies {
		if reply == "x" {
			marked[i] = Marked{ID: ids[i], Err: foreign(step.Keys[i])}
			continue
		}
		marked[i] = Marked{ID: ids[i], Cached: reply[0] == 'c', At: redisconn.ReadTime(reply[1:]), Old: reply[9:]}
		if old, _ := envelope.ParseHeader(marked[i].Old); mark == Invalidate() || old.Absent {
			orphans = append(orphans, e.copyKeys(ids[i], 1, old.Copies)...)
		}
	}
	err := e.conn.Run(ctx, e.topic.Deliver(step))
	e.updateCopies(nil, orphans)
	return marked, err
}

// Touch restarts the retention of the ids that are cached.
func (e *Entries) Touch(ctx context.Context, ids []string) error {
	return e.conn.Run(ctx, e.withLeases(e.store.touch, ids))
}

// Ask is a kind of reload that a read asks for.
type Ask string

// An eager reload may be dropped, so it does not stand in for a needed one.
const (
	Needed Ask = "queued"
	Eager  Ask = "eager"
)

// FirstToAsk deduplicates reloads across the fleet. It returns the ids that are not being loaded,
// and for whose seen version nobody has asked in the last LeaseLife. It records that the caller now has.
// It passes over the ids whose master is full, so that neither notes nor jobs take the last of its memory.
func (e *Entries) FirstToAsk(ctx context.Context, ask Ask, ids []string, seen []envelope.Time) ([]string, error) {
	step := &redisconn.Step{Script: e.store.ask, Shared: []any{redisconn.NewToken(), milliseconds(fleet.LeaseLife)}}
	var asked, first []string
	keys := e.keys(ids)
	for i, key := range keys {
		if !e.store.room.IsFull(key) {
			note := e.conn.Key(string(ask) + ":{" + key + "}:" + strconv.FormatInt(int64(seen[i]), 10))
			asked, step.Keys, step.SecondKeys = append(asked, ids[i]), append(step.Keys, note), append(step.SecondKeys, e.LeaseKey(ids[i]))
		}
	}
	if err := e.runWith(ctx, e.store.room.Survey(keys), step); err != nil {
		return nil, err
	}
	if len(asked) == 0 && len(ids) > 0 {
		return nil, ErrNoRoom
	}
	for i, reply := range step.Replies {
		if reply != "" {
			first = append(first, asked[i])
		}
	}
	return first, nil
}

// NoteMismatch records, once per ttl and generation, that an id's value did not fit a reader's
// type. It returns when that was, and whether the caller is the first.
func (e *Entries) NoteMismatch(ctx context.Context, id string, generation uint32, ttl time.Duration) (at envelope.Time, first bool, err error) {
	key := e.conn.Key("reload:{" + e.Key(id) + "}:" + generationTag(generation))
	step, survey := e.store.once.Once([]string{key}, redisconn.NewToken(), milliseconds(ttl)), e.store.room.Survey([]string{key})
	if e.store.room.IsFull(key) {
		return 0, false, cmp.Or(e.runWith(ctx, survey), ErrNoRoom)
	}
	if err := e.runWith(ctx, survey, step); err != nil {
		return 0, false, err
	}
	return redisconn.ReadTime(step.Replies[0][1:]), step.Replies[0][0] == '1', nil
}
