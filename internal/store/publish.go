package store

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/room"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// minAbsentLife is the least time for which an absent marker stays in Redis, so
// that those who wait for it can read it. Its header still says when it expires.
const minAbsentLife = time.Second

// An announcement carries a value of up to maxCarried bytes, unless all of its subscribers together
// would be sent over maxBroadcast. It carries none on a cluster, where they cannot be counted.
// An envelope that is not stored has no other way to its readers, and is always carried up to minCarried.
const (
	minCarried   = 256
	maxCarried   = 2 << 10
	maxBroadcast = 16 << 10
)

// A value that must be stored in order to reach its readers waits up to roomWait for an eviction.
const (
	roomWait  = time.Second
	roomPause = 10 * time.Millisecond
)

// Loaded is the result of one query.
type Loaded struct {
	Token   string
	IDs     []string
	Sealed  []string // each id's envelope
	NullTTL time.Duration
	// Replaced has the LoadedAt of what each id's key held when its lease was taken. It may be nil.
	Replaced []envelope.Time
	// Ranking says that the envelopes stand for boards.
	Ranking bool
	// AnnounceAll is for a process that others may wait for before it has taken a lease.
	AnnounceAll bool
	// Carry has the announcement carry small values, for readers who have asked for them.
	Carry bool
	// Provisional says that this process's readers have the values already, and must hear which were stored.
	Provisional bool
	// Then is a step to run once the envelopes are stored. It may be nil.
	Then *redisconn.Step
	// Leaving is told of the ids that Redis will hold for only so long, or not at all. It may be nil.
	Leaving func(ids []string, after time.Duration)
}

// publication is one call of Publish.
type publication struct {
	*Entries
	Loaded
	results []string
}

// Publish stores each envelope whose lease the token still holds, ends that
// lease, and announces the change. It returns the envelopes as they were
// stored, and an empty string for each whose lease was lost or that its error concerns.
//
// An envelope that Redis has no room for is passed on to those who wait, and is returned as
// it is. If it is too large for that, and other processes rely on this one, Publish fails with ErrNoRoom.
func (e *Entries) Publish(ctx context.Context, l Loaded) ([]string, error) {
	p := &publication{e, l, make([]string, len(l.IDs))}
	waiting := make([]int, len(l.IDs))
	for i := range waiting {
		waiting[i] = i
	}
	for began := time.Now(); ; {
		patient := time.Since(began) < roomWait
		var stored, passed []int
		stored, passed, waiting = p.sort(waiting, patient)
		if err := p.send(ctx, stored, passed, waiting); err != nil {
			return p.results, err
		}
		switch {
		case len(waiting) == 0:
			return p.results, nil
		case !patient:
			return p.results, p.giveUp(ctx, pick(l.IDs, waiting))
		case len(stored)+len(passed) == 0:
			background.Sleep(ctx, roomPause)
		}
	}
}

// sort divides envelopes, by their indexes, into those to store, those only to pass on, and those that must wait for room.
func (p *publication) sort(indexes []int, patient bool) (stored, passed, waiting []int) {
	for _, i := range indexes {
		switch verdict := p.admit(&p.Loaded, i); {
		case verdict == room.Admitted:
			stored = append(stored, i)
		case verdict == room.Unsure && patient, p.AnnounceAll && !p.passable(p.Sealed[i]):
			waiting = append(waiting, i)
		default:
			passed = append(passed, i)
		}
	}
	return stored, passed, waiting
}

func (e *Entries) carried() int { return min(maxCarried, maxBroadcast/max(e.topic.Subscribers(), 1)) }

func (e *Entries) passable(sealed string) bool { return len(sealed) <= max(e.carried(), minCarried) }

// send stores some envelopes and passes others on, in one round trip. On a cluster, a second one announces that.
func (p *publication) send(ctx context.Context, stored, passed, waiting []int) error {
	storing, passing, then := p.storeStep(stored), p.passStep(passed), p.Then
	if len(waiting) > 0 {
		then = nil
	}
	survey := p.survey(pick(p.IDs, waiting))
	var err error
	if p.conn.IsCluster() { // Only one server keeps the steps of a round trip in order.
		err = p.conn.Run(ctx, storing, passing)
	} else {
		err = p.runWith(ctx, survey, storing, passing, then)
		survey, then = p.store.room.Survey(nil), nil
	}
	if err != nil {
		return err
	}
	p.afterStoring(stored, storing.Replies)
	p.afterPassing(passed, passing.Replies)
	if err := p.runWith(ctx, survey, p.topic.Deliver(storing), p.topic.Deliver(passing), then); err != nil {
		p.conn.Log.Warn("could not announce new values; other processes learn of them by their recheck", "dataset", p.name, "error", err)
	}
	return nil
}

func (p *publication) storeStep(indexes []int) *redisconn.Step {
	carried := 0
	if p.Carry && !p.conn.IsCluster() {
		carried = p.carried()
	}
	step := p.announcing(p.store.publish, pick(p.IDs, indexes), p.Token,
		max(p.NullTTL, minAbsentLife).Milliseconds(), fleet.LeaseLife.Milliseconds(), p.AnnounceAll, carried)
	step.Args = pick(p.Sealed, indexes)
	return step
}

func (p *publication) passStep(indexes []int) *redisconn.Step {
	if len(indexes) == 0 {
		return &redisconn.Step{Script: p.store.pass}
	}
	step := p.announcing(p.store.pass, pick(p.IDs, indexes), p.Token, p.AnnounceAll)
	step.Args = make([]string, len(indexes))
	for n, i := range indexes {
		if p.passable(p.Sealed[i]) {
			step.Args[n] = p.Sealed[i]
		}
	}
	return step
}

// afterStoring takes the replies of publish.lua, tells this process's readers, and writes the copies of hot keys.
func (p *publication) afterStoring(indexes []int, heads []string) {
	var hot []Read
	var unchanged []notify.Announcement
	var absent, void []string
	for n, head := range heads {
		if head == "" {
			continue
		}
		id, raw := p.IDs[indexes[n]], p.Sealed[indexes[n]]
		asSealed := strings.HasPrefix(raw, head)
		if !asSealed {
			raw = head + raw[len(head):]
		}
		p.results[indexes[n]] = raw
		p.sizes.saw(len(raw))
		h, _ := envelope.ParseHeader(raw)
		if h.Copies > 0 {
			hot = append(hot, Read{ID: id, Raw: raw})
		}
		if h.Void {
			void = append(void, id)
		} else if h.Absent {
			absent = append(absent, id)
		}
		if asSealed && p.Provisional {
			unchanged = append(unchanged, notify.Announcement{Kind: notify.Confirmed, ID: id, Version: h.Version})
		}
	}
	p.topic.Hear(unchanged...)
	p.updateCopies(hot, nil)
	p.leave(absent, max(p.NullTTL, minAbsentLife))
	p.leave(void, fleet.LeaseLife)
}

// afterPassing takes the replies of pass.lua, and keeps the envelopes out of this process's local caches,
// where a commit that is found through the index of keys would not reach them.
func (p *publication) afterPassing(indexes []int, replies []string) {
	var removed []notify.Announcement
	var ids []string
	values := 0
	for n, reply := range replies {
		if reply == "" {
			continue
		}
		id, raw := p.IDs[indexes[n]], p.Sealed[indexes[n]]
		p.results[indexes[n]] = raw
		h, _ := envelope.ParseHeader(raw)
		if !h.Absent {
			p.store.room.TurnAway(p.Key(id))
			values++
		}
		ids, removed = append(ids, id), append(removed, notify.Announcement{Kind: notify.Removed, ID: id, Version: h.Version + 1})
	}
	if values > 0 {
		p.conn.Log.Warn("Redis is near maxmemory, so new values are served without being stored", "dataset", p.name, "keys", values)
	}
	if len(ids) > 0 {
		p.topic.Hear(removed...)
		p.leave(ids, 0)
	}
}

func (p *publication) leave(ids []string, after time.Duration) {
	if len(ids) > 0 && p.Leaving != nil {
		p.Leaving(ids, after)
	}
}

// giveUp fails the ids that have waited for room in vain, also for those who wait for them in other processes.
func (p *publication) giveUp(ctx context.Context, ids []string) error {
	for _, id := range ids {
		p.store.room.TurnAway(p.Key(id))
	}
	p.warn("could not give up leases", p.Release(ctx, p.Token, 0, 0, ids, slices.Repeat([]error{ErrNoRoom}, len(ids))))
	return ErrNoRoom
}

func pick(items []string, indexes []int) []string {
	return mapped(indexes, func(i int) string { return items[i] })
}
