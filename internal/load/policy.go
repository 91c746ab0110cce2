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
	if n := l.dataset.Hot.Copies; n > 0 {
		return uint8(n), nil
	}
	if _, err := l.conn.AwaitTopology(ctx); err != nil {
		return 0, err
	}
	return l.entries.Router.Cover(id), nil
}

// Kept reports whether a key stays in Redis even unread. A schedule touches all
// its keys, so one that its last run passed over is no longer among them.
func (l *Loader) Kept(id string, h *envelope.Header) bool {
	return l.pinned[id] || (l.dataset.Schedule != "" && h.Used >= l.state.State().Done[fleet.Schedule])
}

// Fading reports whether a key is on its way to the sweeper. Changes leave it
// stale for its next read to rebuild, or their loads would keep bringing it back.
func (l *Loader) Fading(id string, h *envelope.Header) bool {
	return l.conn.Clock.Now() > h.Used.Add(h.Retain) && !l.Kept(id, h)
}
