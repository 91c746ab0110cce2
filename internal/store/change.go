package store

import (
	"context"
	"errors"
	"time"

	"github.com/everwarm/everwarm/pkg/envelope"
)

// Mark says what a change does to a cached value.
type Mark string

// The marks.
const (
	Refresh    Mark = "r" // it is served as stale until it is rebuilt
	Invalidate Mark = "i" // it is removed
)

// Change is what marking one id found.
type Change struct {
	ID     string
	Err    error         // the key is not ours
	Cached bool          // it had an envelope, or a load was running
	At     envelope.Time // loads that begin after this see the change
	Old    string        // the header bytes that it had
}

// Change is the one way to say that rows have changed. It adds the ids to the
// filter, then marks their envelopes and running loads, then announces them.
// In any other order, a reader woken by the announcement could still be told
// that a new row is absent.
func (d *Dataset) Change(ctx context.Context, mark Mark, ids []string) ([]Change, error) {
	// On a cluster, the filter's master may be down while the key's is not.
	addErr := d.AddToFilter(ctx, ids)
	if addErr != nil && d.s.cluster == nil {
		return nil, addErr
	}
	in := d.withLeases(ids, string(mark))
	replies, err := d.s.evalEach(ctx, d.s.scripts.change, in)
	if err != nil {
		return nil, err
	}
	changes := make([]Change, len(ids))
	notices := make([]notice, 0, len(ids))
	var orphans []string
	for i, reply := range replies {
		if reply == "x" {
			changes[i] = Change{ID: ids[i], Err: foreign(in.keys[i])}
			continue
		}
		c := Change{ID: ids[i], Cached: reply[0] == 'c', At: readTime(reply[1:]), Old: reply[17:]}
		changes[i], notices = c, append(notices, notice{c.ID, readTime(reply[9:])})
		if old, err := envelope.ParseHeader(c.Old); err == nil && (mark == Invalidate || old.Flags&envelope.Absent != 0) {
			orphans = append(orphans, d.copyKeys(c.ID, 1, old.Copies)...)
		}
	}
	err = d.announce(ctx, notices)
	d.spread(nil, orphans)
	if addErr != nil {
		if state, err := d.Poll(ctx); err == nil && state.FilterStamp == "" {
			addErr = nil // there is no filter
		}
	}
	return changes, errors.Join(addErr, err)
}

// Touch restarts the retention of the ids that are cached.
func (d *Dataset) Touch(ctx context.Context, ids []string) error {
	_, err := d.s.evalEach(ctx, d.s.scripts.touch, d.withLeases(ids))
	return err
}

// Discard removes a damaged envelope, unless it has been replaced.
func (d *Dataset) Discard(ctx context.Context, id, raw string) error {
	_, err := d.s.evalEach(ctx, d.s.scripts.remove, items{keys: []string{d.Key(id)}, shared: []any{stampAt}, args: []string{Stamp(raw)}})
	return err
}

// ClaimStale returns the ids whose version nobody has asked to have rebuilt in
// the last LeaseLife, and records that the caller now does.
func (d *Dataset) ClaimStale(ctx context.Context, ids []string, versions []envelope.Time) ([]string, error) {
	in := items{shared: []any{NewToken()}}
	for i, id := range ids {
		in.keys, in.args = append(in.keys, d.queuedKey(id, versions[i])), append(in.args, milliseconds(LeaseLife))
	}
	replies, err := d.s.evalEach(ctx, d.s.scripts.once, in)
	var claimed []string
	for i, reply := range replies {
		if reply[0] == '1' {
			claimed = append(claimed, ids[i])
		}
	}
	return claimed, err
}

// ClaimReload records, once per ttl, that an id's value did not fit a reader's
// type. It returns when that was, and whether the caller is the first.
func (d *Dataset) ClaimReload(ctx context.Context, id string, ttl time.Duration) (at envelope.Time, first bool, err error) {
	replies, err := d.s.evalEach(ctx, d.s.scripts.once,
		items{keys: []string{d.reloadKey(id)}, shared: []any{NewToken()}, args: []string{milliseconds(ttl)}})
	if err != nil {
		return 0, false, err
	}
	return readTime(replies[0][1:]), replies[0][0] == '1', nil
}
