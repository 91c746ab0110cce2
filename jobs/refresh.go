// Package jobs defines the Asynq task that asks a refresher to refresh keys. Any Asynq
// client can enqueue it; see docs/redis.md.
package jobs

import (
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/hibiken/asynq"

	"github.com/everwarm/everwarm/internal/cachekey"
)

const (
	// TypeRefresh is the type of the task.
	TypeRefresh = "everwarm:refresh"

	version    = 1
	maxPayload = 4 << 20
)

var errMalformed = errors.New("malformed job")

// Refresh is the payload of the task.
type Refresh struct {
	Dataset string `json:"dataset"`
	// IDs are keys as people write them: "1001", or "eu/de" for several parts.
	// A task holds up to 500. A dataset of one value needs none.
	IDs []string `json:"ids"`
	// IfStale skips the ids that are fresh when the task runs.
	IfStale bool `json:"if_stale,omitempty"`
	// Eager, together with IfStale, also skips the ids for which Guard.MaxEager has no room.
	Eager bool `json:"eager,omitempty"`
}

type payload struct {
	Version int `json:"v"`
	Refresh
}

// Task returns a task for the dataset's urgent queue. The prefix must be the same as
// the refreshers'. To use the other queue, enqueue the task with the option
// asynq.Queue(r.Queue(prefix, "background")).
func (r Refresh) Task(prefix string) (*asynq.Task, error) {
	data, err := r.Marshal()
	if err != nil {
		return nil, err
	}
	return asynq.NewTask(TypeRefresh, data, asynq.Queue(r.Queue(prefix, "urgent"))), nil
}

// Queue returns the name of the dataset's "urgent" or "background" queue. A
// message on the pub/sub channel of that name wakes the refreshers, which
// otherwise look for tasks four times a second. In a Redis database other than 0,
// the channel's name ends in @ and the database's number.
func (r Refresh) Queue(prefix, priority string) string {
	return prefix + "everwarm:" + r.Dataset + ":" + priority
}

// Marshal returns the task's JSON.
func (r Refresh) Marshal() ([]byte, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	return json.Marshal(payload{version, r})
}

// Unmarshal reads a task's JSON. If that is malformed, it leaves r unchanged.
func (r *Refresh) Unmarshal(data []byte) error {
	if len(data) > maxPayload {
		return fmt.Errorf("%w: it takes %d bytes, and the limit is 4 MB", errMalformed, len(data))
	}
	if !utf8.Valid(data) {
		return fmt.Errorf("%w: it is not UTF-8", errMalformed)
	}
	var p payload
	if err := json.Unmarshal(data, &p); err != nil {
		return fmt.Errorf("%w: %w", errMalformed, err)
	}
	if p.Version != version {
		return fmt.Errorf(`%w: "v" is %d, not %d`, errMalformed, p.Version, version)
	}
	if err := p.check(); err != nil {
		return err
	}
	*r = p.Refresh
	return nil
}

func (r Refresh) check() error {
	if r.Dataset == "" {
		return fmt.Errorf("%w: it names no dataset", errMalformed)
	}
	if len(r.IDs) > cachekey.MaxBatch {
		return fmt.Errorf("%w: it has %d ids, and the limit is %d", errMalformed, len(r.IDs), cachekey.MaxBatch)
	}
	for _, id := range r.IDs {
		if !utf8.ValidString(id) {
			return fmt.Errorf("%w: the id %.60q is not UTF-8", errMalformed, id)
		}
	}
	return nil
}
