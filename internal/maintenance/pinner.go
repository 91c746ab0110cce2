package maintenance

import (
	"context"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// Pinner keeps a dataset's pinned keys warm and copied.
type Pinner struct {
	Process *engine.Process
	Dataset *engine.Dataset
}

// Run returns when ctx ends.
func (p Pinner) Run(ctx context.Context) {
	pin := func() { p.Dataset.Reporter.Warn(ctx, "could not look after the pinned keys", p.pin(ctx)) }
	pin()
	background.Repeat(ctx, fleet.Heartbeat, pin)
}

func (p Pinner) pin(ctx context.Context) error {
	d := p.Dataset
	if d.State.Outdated() {
		return nil
	}
	heads, err := d.Entries.Peek(ctx, d.Def.Hot.IDs)
	if err != nil {
		return err
	}
	var due []string
	copies := map[string]uint8{}
	for i, id := range d.Def.Hot.IDs {
		h, missing := envelope.ParseHeader(heads[i])
		if state, _ := h.State(d.State.Generation(), p.Process.Conn.Clock.Now()); missing != nil || state.NeedsLoad() {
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
