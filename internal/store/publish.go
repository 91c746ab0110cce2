package store

import (
	"context"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// minAbsentLife is the least time for which an absent marker stays in Redis, so
// that those who wait for it can read it. Its header still says when it expires.
const minAbsentLife = time.Second

// Loaded is the result of one query.
type Loaded struct {
	Token   string
	IDs     []string
	Sealed  []string // each id's envelope
	NullTTL time.Duration
	// AnnounceAll is for a process that others may wait for before it has taken a lease.
	AnnounceAll bool
	// Then is a step to run once the envelopes are stored. It may be nil.
	Then *redisconn.Step
}

// Publish stores each envelope whose lease the token still holds, ends that
// lease, and announces the change. It returns the envelopes as they were
// stored, and an empty string for each whose lease was lost.
func (e *Entries) Publish(ctx context.Context, l Loaded) ([]string, error) {
	step := e.announcing(e.store.publish, l.IDs, l.Token,
		max(l.NullTTL, minAbsentLife).Milliseconds(), fleet.LeaseLife.Milliseconds(), l.AnnounceAll)
	step.Args = l.Sealed
	// Only one server keeps the steps of a round trip in order.
	with, after := l.Then, (*redisconn.Step)(nil)
	if e.conn.IsCluster() {
		with, after = nil, l.Then
	}
	if err := e.conn.Run(ctx, step, with); err != nil {
		return nil, err
	}
	stored := step.Replies
	var hot []Read
	for i, head := range stored {
		if head == "" {
			continue
		}
		if stored[i] = l.Sealed[i]; !strings.HasPrefix(stored[i], head) {
			stored[i] = head + stored[i][len(head):]
		}
		e.sawSize(len(stored[i]))
		if h, _ := envelope.ParseHeader(stored[i]); h.Copies > 0 {
			hot = append(hot, Read{ID: l.IDs[i], Raw: stored[i]})
		}
	}
	e.updateCopies(hot, nil)
	if err := e.conn.Run(ctx, e.topic.Deliver(step), after); err != nil {
		e.conn.Log.Warn("could not announce new values; other processes learn of them by their recheck", "dataset", e.name, "error", err)
	}
	return stored, nil
}
