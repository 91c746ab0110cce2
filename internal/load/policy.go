package load

import (
	"context"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// IsAbsent reports whether what a loader gave for an id means that it has no row.
func IsAbsent(rows dataset.Rows, payload []byte) bool {
	return payload == nil || (rows == dataset.Many && (string(payload) == codec.EmptyList || string(payload) == codec.Nil))
}

// AbsentPayload returns what an id with no row holds.
func AbsentPayload(rows dataset.Rows) string {
	if rows == dataset.Many {
		return codec.EmptyList
	}
	return codec.Nil
}

// Pinned reports whether the dataset's settings pin an id.
func (l *Loader) Pinned(id string) bool { return l.pinned[id] }

// PinnedCopies returns how many copies a pinned id has.
func (l *Loader) PinnedCopies(ctx context.Context, id string) (uint8, error) {
	if n := l.Dataset.Hot.Copies; n > 0 {
		return uint8(n), nil
	}
	if _, err := l.Conn.AwaitTopology(ctx); err != nil {
		return 0, err
	}
	return l.Entries.Router.Cover(id), nil
}

// ExemptFromSweep reports whether a key stays in Redis even if nobody reads it,
// because it is pinned or scheduled. Each run of a schedule touches all its keys, so a
// key that the last run did not touch is no longer scheduled. The run's start is
// from a refresher's estimate of Redis's clock, which may be a little ahead.
func (l *Loader) ExemptFromSweep(id string, h *envelope.Header) bool {
	return l.pinned[id] || (l.Dataset.Schedule != "" && h.Used >= l.State.State().Done[fleet.Schedule].Add(-fleet.Heartbeat))
}

// AwaitsSweep reports whether a key has been unread for so long that the sweeper will
// soon remove it. A change only marks such a key stale, and its next read refreshes
// it. Otherwise the loads that changes cause would keep bringing it back.
func (l *Loader) AwaitsSweep(id string, h *envelope.Header) bool {
	return l.Conn.Clock.Now() > h.Used.Add(h.Retain) && !l.ExemptFromSweep(id, h)
}
