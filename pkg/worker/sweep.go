package worker

import (
	"context"

	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

func (s *service) sweepDue(_ context.Context, last envelope.Time) envelope.Time {
	return last.Add(max(s.Dataset.Retain/2, store.Heartbeat/4))
}

// sweep removes the keys that nobody has read for their retention, and the
// copies of keys that are neither hot nor pinned.
func (s *service) sweep(ctx context.Context) error {
	detected, err := s.Data.HotKeys(ctx)
	if err != nil {
		return err
	}
	hot := make(map[string]bool, len(detected))
	for _, key := range detected {
		hot[key.Key] = true
	}
	now := s.Store.Now()
	removed, err := s.Data.Sweep(ctx, func(id string, h *envelope.Header) store.Verdict {
		switch {
		case now >= h.SweepAt() && !s.Kept(id, h):
			return store.Drop
		case h.Copies > 0 && !hot[id] && !s.Pinned(id) && h.Version < now:
			return store.DropCopies
		}
		return store.Keep
	})
	s.Count(dataset.KeySwept, removed)
	return err
}
