package maintenance

import (
	"context"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// RunPinner keeps a dataset's pinned keys warm and copied, until ctx ends.
func RunPinner(ctx context.Context, d *engine.Dataset) {
	pin := func() {
		redisconn.EachMaster(d.Process.Conn, d.Def.Hot.IDs, d.Entries.Key, func(ids []string) {
			d.Reporter.Warn(ctx, "could not look after the pinned keys", pinKeys(ctx, d, ids))
		})
	}
	pin()
	background.Repeat(ctx, fleet.Heartbeat, pin)
}

func pinKeys(ctx context.Context, d *engine.Dataset, ids []string) error {
	if d.State.Outdated() {
		return nil
	}
	heads, err := d.Entries.Peek(ctx, ids)
	if err != nil {
		return err
	}
	var due []string
	copies := map[string]uint8{}
	for i, id := range ids {
		h, missing := envelope.ParseHeader(heads[i])
		if state, _ := h.State(d.State.Generation(), d.Clock.Now()); missing != nil || state.NeedsLoad() {
			due = append(due, id)
		}
		n, err := d.Loader.PinnedCopies(ctx, id)
		if err != nil {
			return err
		}
		if missing == nil && (n != h.Copies || !h.Pinned) {
			copies[id] = n
		}
	}
	d.Loader.LoadInBackground(due)
	return d.Entries.SetCopies(ctx, store.Pin, copies)
}
