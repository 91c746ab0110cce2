package fleet

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// Dataset is this process's view of one dataset's shared state. It is safe for concurrent use.
type Dataset struct {
	Name string
	// RemoveFilter deletes the Bloom filter. It must be set before the dataset is changed as a whole.
	RemoveFilter func(context.Context) error

	member                  *Member
	topic                   *notify.Topic
	reporter                *report.Reporter
	stateKey, refreshersKey string

	follow      sync.Once
	role        atomic.Pointer[role]
	left        atomic.Bool // the refresher has withdrawn
	state       atomic.Pointer[State]
	generation  atomic.Pointer[generation]
	vouched     atomic.Pointer[answer] // the last result of AwaitFeed
	foundDead   atomic.Bool
	markAwaited atomic.Bool // a goroutine will poll when the pending mark is due
	removing    atomic.Bool // a goroutine will remove the filter when Redis is back

	mu sync.Mutex
	// Replies can overtake each other, so each read takes a ticket before it is sent.
	tickets             uint64
	stateTicket         uint64 // of the poll that gave state
	generationTicket    uint64 // reads up to this one may have missed the current generation
	failedInvalidations uint64 // calls of InvalidateAll that Redis has not had yet
	pollErr             error
	noRefresherSince    time.Time
}

// Dataset returns the view of a dataset. A process must have only one for each.
func (m *Member) Dataset(name string, topic *notify.Topic, reporter *report.Reporter) *Dataset {
	d := &Dataset{
		Name: name, member: m, topic: topic, reporter: reporter, pollErr: errors.New("it has not reached Redis yet"),
		stateKey: m.conn.DatasetKey(name, "state"), refreshersKey: m.conn.DatasetKey(name, "refreshers"),
	}
	d.role.Store(new(role))
	d.state.Store(new(State))
	d.generation.Store(new(generation))
	d.vouched.Store(new(answer))
	poll, tasks := func(ctx context.Context) { _, _ = d.Poll(ctx) }, m.conn.Tasks
	topic.Listen(notify.Listener{Generation: d.hearGeneration, CatchUp: poll, State: func() { tasks.Go(func() { poll(tasks.Context()) }) }})
	return d
}

// Follow has the heartbeat poll the dataset from now on.
func (d *Dataset) Follow() { d.follow.Do(func() { d.member.follow(d) }) }

// FollowAsLoader is like Follow, for a reader with a loader. While the dataset has no
// refresher, that reader's polls keep it from being retired, and may make the reader's
// definition the current one.
func (d *Dataset) FollowAsLoader(ds *spec.Dataset) {
	d.role.Store(loaderRole(ds))
	d.Follow()
}

// Register is like Follow, for a refresher. Each poll tells the fleet that it serves
// the dataset, and repeats the settings that Redis would lose in a flush. origin names
// the database that it loads from, and is empty if that is unknown.
func (d *Dataset) Register(ds *spec.Dataset, origin string) {
	d.role.Store(refresherRole(ds, origin))
	d.Follow()
}

func (d *Dataset) pollArgument() string {
	if r := d.role.Load(); r.definition != "" && !d.left.Load() {
		return r.argument(d.State())
	}
	return ""
}

// Leave withdraws a refresher's registrations. If that fails, they expire.
func (m *Member) Leave(ctx context.Context, datasets []*Dataset) {
	steps := make([]*redisconn.Step, len(datasets))
	for i, d := range datasets {
		d.left.Store(true)
		steps[i] = &redisconn.Step{Command: []any{"zrem", d.refreshersKey, m.Name}}
	}
	// A poll that is on its way would register them again.
	m.polling.Lock()
	defer m.polling.Unlock()
	_ = m.conn.Run(ctx, steps...)
}

// State returns the state as of the last poll.
func (d *Dataset) State() *State { return d.state.Load() }

// Poll reads the state now, and sets the connection's clock.
func (d *Dataset) Poll(ctx context.Context) (*State, error) {
	states, err := d.member.polls.For(d.stateKey).Do(ctx, d)
	if err != nil {
		return nil, err
	}
	return states[0], nil
}

// PollErr returns the error of the last poll.
func (d *Dataset) PollErr() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.pollErr
}

// HasNoRefresher reports whether polls have found no refresher for long enough that
// a live one would have registered again, as it must after a flush.
func (d *Dataset) HasNoRefresher() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.noRefresherSince.IsZero() && time.Since(d.noRefresherSince) > 5*Heartbeat/2
}

// FoundDead reports, once, that a poll has removed a refresher that died without leaving.
func (d *Dataset) FoundDead() bool { return d.foundDead.Swap(false) }

// SetFilter says which filter readers may trust, for a dataset that has no change
// feed. ReportFeed does that for the others.
func (d *Dataset) SetFilter(ctx context.Context, label string) error {
	return d.set(ctx, "filter_stamp", label, "caught_up", 0)
}

// SetServed records when the dataset was last served. It is retired if nobody serves
// it for its Retain after that.
func (d *Dataset) SetServed(ctx context.Context, at envelope.Time) error {
	return d.set(ctx, "served", int64(at))
}

// Remove deletes the dataset's shared state.
func (d *Dataset) Remove(ctx context.Context) error {
	return d.member.conn.Run(ctx, &redisconn.Step{Command: []any{"unlink", d.stateKey, d.refreshersKey}})
}

func (d *Dataset) set(ctx context.Context, fields ...any) error {
	return d.member.conn.Run(ctx, d.member.conn.Script(luaFiles, "set_state").Once([]string{d.stateKey}, fields...))
}

func (d *Dataset) ticket() uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tickets++
	return d.tickets
}

func (d *Dataset) pollFailed(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pollErr, d.noRefresherSince = err, time.Time{}
}

func (d *Dataset) polled(state *State, ticket uint64) {
	if state.foundDead {
		d.foundDead.Store(true)
	}
	if state.markedFor != "" {
		d.reporter.CountMarks("", state.markedFor, 1)
	}
	d.sawGeneration(state.Generation, state.changes, ticket)
	d.mu.Lock()
	defer d.mu.Unlock()
	if ticket < d.stateTicket {
		return
	}
	last := d.state.Swap(state)
	d.stateTicket, d.pollErr = ticket, nil
	if d.unfollowed(state, state.polledAt) && !d.unfollowed(last, last.polledAt) {
		d.topic.Reset() // Local caches would else trust their values until their next rechecks.
	}
	// An unrelated generation may mean a flush, after which refreshers need time to register again.
	switch {
	case len(state.Refreshers) > 0:
		d.noRefresherSince = time.Time{}
	case d.noRefresherSince.IsZero(), !state.Generation.Includes(last.Generation.Current):
		d.noRefresherSince = time.Now()
	}
}

// LastEviction returns how long ago some of the dataset's keys were evicted, if
// they ever were. Unlike Poll, it writes nothing to Redis.
func (d *Dataset) LastEviction(ctx context.Context) (time.Duration, bool) {
	conn := d.member.conn
	fields, err := conn.Eval(ctx, &redisconn.Step{Command: []any{"hmget", d.stateKey, string(Evict)}})
	if err != nil || fields[0] == "" {
		return 0, false
	}
	return conn.Clock.Now().Sub(envelope.Time(redisconn.ParseInt(fields[0]))), true
}
