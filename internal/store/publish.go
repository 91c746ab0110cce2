package store

import (
	"context"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// minAbsentLife is the least time for which an absent marker stays in Redis, so
// that those who wait for it can read it. Its header still says when it expires.
const minAbsentLife = time.Second

// An announcement carries a value of up to maxCarried bytes, unless all of its subscribers together
// would be sent over maxBroadcast. It carries none on a cluster, where they cannot be counted.
const (
	maxCarried   = 2 << 10
	maxBroadcast = 16 << 10
)

// Loaded is the result of one query.
type Loaded struct {
	Token   string
	IDs     []string
	Sealed  []string // each id's envelope
	NullTTL time.Duration
	// AnnounceAll is for a process that others may wait for before it has taken a lease.
	AnnounceAll bool
	// Carry has the announcement carry small values, for readers who have asked for them.
	Carry bool
	// Provisional says that this process's readers have the values already, and must hear which were stored.
	Provisional bool
	// Then is a step to run once the envelopes are stored. It may be nil.
	Then *redisconn.Step
}

// Publish stores each envelope whose lease the token still holds, ends that
// lease, and announces the change. It returns the envelopes as they were
// stored, and an empty string for each whose lease was lost.
func (e *Entries) Publish(ctx context.Context, l Loaded) ([]string, error) {
	carried := 0
	if l.Carry && !e.conn.IsCluster() {
		carried = min(maxCarried, maxBroadcast/max(e.topic.Subscribers(), 1))
	}
	step := e.announcing(e.store.publish, l.IDs, l.Token,
		max(l.NullTTL, minAbsentLife).Milliseconds(), fleet.LeaseLife.Milliseconds(), l.AnnounceAll, carried)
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
	var unchanged []notify.Announcement
	for i, head := range stored {
		if head == "" {
			continue
		}
		asSealed := strings.HasPrefix(l.Sealed[i], head)
		stored[i] = l.Sealed[i]
		if !asSealed {
			stored[i] = head + stored[i][len(head):]
		}
		e.sawSize(len(stored[i]))
		h, _ := envelope.ParseHeader(stored[i])
		if h.Copies > 0 {
			hot = append(hot, Read{ID: l.IDs[i], Raw: stored[i]})
		}
		if asSealed && l.Provisional {
			unchanged = append(unchanged, notify.Announcement{Kind: notify.Confirmed, ID: l.IDs[i], Version: h.Version})
		}
	}
	e.topic.Hear(unchanged...)
	e.updateCopies(hot, nil)
	if err := e.conn.Run(ctx, e.topic.Deliver(step), after); err != nil {
		e.conn.Log.Warn("could not announce new values; other processes learn of them by their recheck", "dataset", e.name, "error", err)
	}
	return stored, nil
}
