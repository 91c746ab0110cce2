// Package jobs defines the Asynq task that asks a refresher to rebuild keys,
// and enqueues it. Any Asynq client can enqueue the same task; see docs/redis.md.
package jobs

import (
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/everwarm/everwarm/internal/cachekey"
)

const (
	// TypeRefresh is the type of the task.
	TypeRefresh = "everwarm:refresh"
	// MaxIDs is the most ids in one task.
	MaxIDs = cachekey.MaxBatch

	version    = 1
	maxPayload = 4 << 20
)

// ErrMalformed means that a payload is not a valid Refresh.
var ErrMalformed = errors.New("malformed job")

// Refresh is the payload of the task.
type Refresh struct {
	Dataset string `json:"dataset"`
	// IDs are keys as people write them: "1001", or "eu/de" for several parts.
	// A dataset of one value needs none.
	IDs []string `json:"ids"`
	// IfStale skips the ids that are fresh when the task runs.
	IfStale bool `json:"if_stale,omitempty"`
}

type payload struct {
	Version int `json:"v"`
	Refresh
}

// Payload returns the task's JSON.
func (r Refresh) Payload() ([]byte, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	return json.Marshal(payload{version, r})
}

// Parse reads a task's JSON, or fails with ErrMalformed.
func Parse(data []byte) (Refresh, error) {
	if len(data) > maxPayload {
		return Refresh{}, fmt.Errorf("%w: it takes %d bytes, and the limit is 4 MB", ErrMalformed, len(data))
	}
	if !utf8.Valid(data) {
		return Refresh{}, fmt.Errorf("%w: it is not UTF-8", ErrMalformed)
	}
	var p payload
	if err := json.Unmarshal(data, &p); err != nil {
		return Refresh{}, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	if p.Version != version {
		return Refresh{}, fmt.Errorf(`%w: "v" is %d, not %d`, ErrMalformed, p.Version, version)
	}
	return p.Refresh, p.check()
}

func (r Refresh) check() error {
	if r.Dataset == "" {
		return fmt.Errorf("%w: it names no dataset", ErrMalformed)
	}
	if len(r.IDs) > MaxIDs {
		return fmt.Errorf("%w: it has %d ids, and the limit is %d", ErrMalformed, len(r.IDs), MaxIDs)
	}
	for _, id := range r.IDs {
		if !utf8.ValidString(id) {
			return fmt.Errorf("%w: the id %.60q is not UTF-8", ErrMalformed, id)
		}
	}
	return nil
}
