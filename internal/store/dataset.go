package store

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// Dataset is the part of the store that belongs to one dataset.
type Dataset struct {
	s         *Store
	name      string
	keyPrefix string

	state      atomic.Pointer[State]
	generation atomic.Uint32
	listeners  atomic.Pointer[[]Listener]
	cutOff     atomic.Bool
	subscribed chan struct{} // closed when the first attempt to subscribe has ended
	routes     routes
	debts      debts
	filterLane *lane

	mu         sync.Mutex
	polls      uint64 // polls begun
	outdated   uint64 // polls up to this one may have missed a new generation
	aloneSince time.Time
}

// State is what the fleet shares about a dataset.
type State struct {
	Generation uint32 // envelopes of any other generation are invalid
	Refreshers int

	// Announced by refreshers.
	Served bool // a refresher has announced Key and Rows
	Key    cachekey.Shape
	Rows   dataset.Rows

	FilterStamp string        // what a shard must be stamped with; empty without a filter
	CaughtUp    envelope.Time // when the change feed was last drained; zero without a feed

	Done map[Chore]envelope.Time // when each chore's last complete run began
}

// Dataset returns the one handle of the dataset with this name.
func (s *Store) Dataset(name string) *Dataset {
	s.mu.Lock()
	d, ok := s.datasets[name]
	if !ok {
		d = &Dataset{s: s, name: name, keyPrefix: s.prefix + name + ":", subscribed: make(chan struct{})}
		d.state.Store(&State{})
		d.listeners.Store(new([]Listener))
		d.filterLane = &lane{s: s, send: d.checkFilter, wake: make(chan struct{}, maxSenders)}
		s.datasets[name], s.lanes = d, append(s.lanes, d.filterLane)
	}
	s.mu.Unlock()
	return d
}

// State returns the state as of the last poll. It must not be changed.
func (d *Dataset) State() *State { return d.state.Load() }

// Generation returns the generation that this process believes current, or zero.
func (d *Dataset) Generation() uint32 { return d.generation.Load() }

// Deserted reports whether polls have found no refresher for long enough that
// a live one would have registered again, as it must after a flush.
func (d *Dataset) Deserted() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.aloneSince.IsZero() && time.Since(d.aloneSince) > 5*Heartbeat/2
}

// Poll reads the dataset's state, and sets the store's clock.
func (d *Dataset) Poll(ctx context.Context) (*State, error) {
	d.mu.Lock()
	d.polls++
	poll := d.polls
	d.mu.Unlock()

	sent := time.Now()
	reply, err := d.s.eval(ctx, d.s.scripts.state, []string{d.stateKey(), d.refreshersKey()}, newGeneration())
	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil {
		d.aloneSince = time.Time{}
		return nil, err
	}
	d.s.clock.sync(sent, envelope.Time(integer(reply[0])))
	state := parseState(reply[1:])
	if poll <= d.outdated {
		return state, nil
	}
	d.outdated = poll
	d.state.Store(state)
	if state.Generation != d.generation.Load() {
		d.setGeneration(state.Generation)
	}
	if state.Refreshers > 0 {
		d.aloneSince = time.Time{}
	} else if d.aloneSince.IsZero() {
		d.aloneSince = time.Now()
	}
	return state, nil
}

// setGeneration needs d.mu.
func (d *Dataset) setGeneration(generation uint32) {
	d.generation.Store(generation)
	d.aloneSince = time.Time{}
	d.reset()
}

// doubtGeneration acts on word of a new generation. Two such words may cross,
// so it trusts neither, and leaves it to the next poll.
func (d *Dataset) doubtGeneration(announced uint32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if announced != d.generation.Load() {
		d.outdated = d.polls
		d.setGeneration(0)
	}
}

// InvalidateAll replaces the generation, which invalidates every envelope at once.
func (d *Dataset) InvalidateAll(ctx context.Context) error {
	generation := newGeneration()
	if err := d.setFields(ctx, "generation", generation); err != nil {
		return err
	}
	d.doubtGeneration(generation)
	return d.broadcast(ctx, d.stateKey(), generationMessage+pack32(generation))
}

func newGeneration() uint32 { return 1 + rand.N[uint32](math.MaxUint32) }

// Register tells the fleet, for LeaseLife, that a refresher serves the dataset.
// It reports whether it found one that died without leaving.
func (d *Dataset) Register(ctx context.Context, refresher string, ds *dataset.Dataset) (foundDead bool, err error) {
	key, err := json.Marshal(ds.Key)
	if err != nil {
		return false, fmt.Errorf("announce the key: %w", err)
	}
	reply, err := d.s.eval(ctx, d.s.scripts.register, []string{d.stateKey(), d.refreshersKey()},
		refresher, LeaseLife.Milliseconds(), "key", key, "rows", int(ds.Rows))
	return err == nil && integer(reply[0]) > 0, err
}

// Leave withdraws a registration.
func (d *Dataset) Leave(ctx context.Context, refresher string) error {
	return redisconn.Do(ctx, func(ctx context.Context) error { return d.s.rdb.ZRem(ctx, d.refreshersKey(), refresher).Err() })
}

// Refreshers returns the names of the live refreshers. Poll first, to set the clock.
func (d *Dataset) Refreshers(ctx context.Context) ([]string, error) {
	return d.s.liveMembers(ctx, d.refreshersKey(), int64(d.s.Now()))
}

func (s *Store) liveMembers(ctx context.Context, key string, now int64) ([]string, error) {
	return redisconn.Call(ctx, func(ctx context.Context) ([]string, error) {
		return s.rdb.ZRangeArgs(ctx, redis.ZRangeArgs{Key: key, ByScore: true, Start: now, Stop: "+inf"}).Result()
	})
}

// Vouch says which filter readers may trust, and when the change feed was
// last drained: zero for a dataset that has none.
func (d *Dataset) Vouch(ctx context.Context, filterStamp string, caughtUp envelope.Time) error {
	return d.setFields(ctx, "filter_stamp", filterStamp, "caught_up", int64(caughtUp))
}

func (d *Dataset) setFields(ctx context.Context, fields ...any) error {
	_, err := d.s.eval(ctx, d.s.scripts.setState, []string{d.stateKey()}, fields...)
	return err
}

func parseState(reply []string) *State {
	state := &State{Refreshers: int(integer(reply[0])), Done: map[Chore]envelope.Time{}}
	for i := 1; i+1 < len(reply); i += 2 {
		switch field, value := reply[i], reply[i+1]; field {
		case "generation":
			state.Generation = uint32(integer(value))
		case "key":
			state.Served = json.Unmarshal([]byte(value), &state.Key) == nil
		case "rows":
			state.Rows = dataset.Rows(integer(value))
		case "filter_stamp":
			state.FilterStamp = value
		case "caught_up":
			state.CaughtUp = envelope.Time(integer(value))
		default:
			state.Done[Chore(field)] = envelope.Time(integer(value))
		}
	}
	return state
}

// integer reads a number that one of our scripts wrote.
func integer(s string) int64 {
	n, _ := strconv.ParseInt(s, 10, 64)
	return n
}
