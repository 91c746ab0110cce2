package rebuild

import (
	"context"

	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// KeepSwept sweeps the dataset twice in each Retain, while mine reports true, until ctx ends.
func (l *Loader) KeepSwept(ctx context.Context, mine func() bool) {
	l.Repeat(ctx, store.Sweep, func(_ context.Context, last envelope.Time) envelope.Time {
		if !mine() {
			return l.Store.Now().Add(store.Heartbeat)
		}
		return last.Add(max(l.Dataset.Retain/2, store.Heartbeat/4))
	}, l.sweep)
}

// sweep removes the keys that nobody has read for their retention, and the
// copies of keys that are neither hot nor pinned.
func (l *Loader) sweep(ctx context.Context) error {
	detected, err := l.Data.HotKeys(ctx)
	if err != nil {
		return err
	}
	hot := make(map[string]bool, len(detected))
	for _, key := range detected {
		hot[key.Key] = true
	}
	now := l.Store.Now()
	removed, err := l.Data.Sweep(ctx, func(id string, h *envelope.Header) store.Verdict {
		switch {
		case now >= h.SweepAt() && !l.kept(id, h):
			return store.Drop
		case h.Copies > 0 && !hot[id] && !l.pinned[id] && h.Version < now:
			return store.DropCopies
		}
		return store.Keep
	})
	l.Count(dataset.KeySwept, removed)
	return err
}

// kept reports whether a key stays in Redis even unread. A schedule touches all
// its keys, so one that its last run passed over is no longer among them.
func (l *Loader) kept(id string, h *envelope.Header) bool {
	return l.pinned[id] || (l.Dataset.Schedule != "" && h.Used >= l.Data.State().Done[store.Schedule])
}

// fading reports whether a key is on its way to the sweeper. Changes leave it
// stale for its next read to rebuild, or their loads would keep bringing it back.
func (l *Loader) fading(id, header string) bool {
	h, err := envelope.ParseHeader(header)
	return err == nil && l.Store.Now() > h.Used.Add(h.Retain) && !l.kept(id, &h)
}
