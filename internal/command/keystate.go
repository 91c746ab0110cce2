package command

import (
	"errors"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// keyState is what a read would make of a key: an envelope.State, missing or damaged.
type keyState string

const (
	fresh   keyState = "fresh"
	stale   keyState = "stale"
	missing keyState = "missing"
	damaged keyState = "damaged"
)

// cached is a key as it stands in Redis.
type cached struct {
	state   keyState
	usable  bool // a read could be given its value
	header  envelope.Header
	payload string
}

// openKey opens a key's bytes. It fails if they are not ours.
func openKey(data *engine.Dataset, raw string) (cached, error) {
	h, payload, err := envelope.Open(raw)
	switch {
	case raw == "":
		return cached{state: missing}, nil
	case errors.Is(err, envelope.ErrForeign):
		return cached{}, err
	case err != nil:
		return cached{state: damaged}, nil
	}
	state, _ := h.State(data.State.Generation(), data.Clock.Now())
	return cached{keyState(state.String()), !state.Dead(), h, payload}, nil
}
