package cli

import (
	"errors"

	"github.com/everwarm/everwarm/internal/rebuild"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// keyState is what a read would make of a key.
type keyState string

const (
	fresh       keyState = "fresh"
	stale       keyState = "stale"
	retained    keyState = "retained"
	expired     keyState = "expired"
	invalidated keyState = "invalidated"
	missing     keyState = "missing"
	damaged     keyState = "damaged"
)

// cached is a key as it stands in Redis.
type cached struct {
	state   keyState
	header  envelope.Header
	payload string
}

// judge opens a key's bytes. It fails if they are not ours.
func judge(loader *rebuild.Loader, raw string) (cached, error) {
	h, payload, err := envelope.Open(raw)
	phase, _ := h.Phase(loader.Store.Now())
	c := cached{expired, h, payload}
	switch {
	case raw == "":
		c = cached{state: missing}
	case errors.Is(err, envelope.ErrForeign):
		return cached{}, err
	case err != nil:
		c = cached{state: damaged}
	case h.Generation != loader.Data.Generation() || h.Flags&envelope.Void != 0:
		c.state = invalidated
	case phase <= envelope.Due:
		c.state = fresh
	case phase == envelope.Stale:
		c.state = stale
	case phase == envelope.Retained:
		c.state = retained
	}
	return c, nil
}
