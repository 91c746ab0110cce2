// Package fleet keeps what the processes on one Redis and prefix share about a
// dataset: its generation, its live refreshers, and the locks and records of
// its maintenance. One heartbeat polls all of a process's datasets together.
package fleet

import (
	"context"
	"embed"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/redisconn"
)

const (
	// Heartbeat is how often a process renews what it holds and polls what it follows.
	Heartbeat = time.Second
	// LeaseLife is how long a lease, lock or registration outlives its holder.
	LeaseLife = 5 * time.Second
)

//go:embed lua/*.lua
var luaFiles embed.FS

// Member is one process in the fleet. It is safe for concurrent use.
type Member struct {
	// Name is the host, the process id and a random token.
	Name string
	// OnHeartbeat, if it is set before any dataset is followed, runs in the background with each heartbeat.
	OnHeartbeat func(context.Context)

	conn          *redisconn.Conn
	polls         *redisconn.Mergers[*Dataset, *State]
	feedReports   *redisconn.Mergers[FeedReport, struct{}]
	confirmations *redisconn.Merger[struct{}, *history]
	history       atomic.Pointer[history]
	polling       sync.RWMutex // read-locked by each poll that is on its way

	mu       sync.Mutex
	followed []*Dataset
}

// NewMember returns a member that follows no dataset yet.
func NewMember(conn *redisconn.Conn) *Member {
	host, _ := os.Hostname()
	name := fmt.Sprintf("%s/%d/%s", strings.Join(strings.Fields(host), "_"), os.Getpid(), redisconn.NewToken()[:6])
	m := &Member{Name: name, conn: conn}
	m.polls = redisconn.NewMergers(conn, m.sendPolls)
	m.feedReports = redisconn.NewMergers(conn, m.sendFeedReports)
	m.confirmations = redisconn.NewMerger(conn, func(ctx context.Context, callers []struct{}) ([]*history, error) {
		return slices.Repeat([]*history{m.confirmHistory(ctx)}, len(callers)), nil
	})
	m.history.Store(new(history))
	return m
}

// follow adds a dataset to the heartbeat, which starts with the first.
func (m *Member) follow(d *Dataset) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.followed = append(m.followed, d); len(m.followed) > 1 {
		return
	}
	tasks := m.conn.Tasks
	tasks.Go(func() {
		background.Repeat(tasks.Context(), Heartbeat, func() {
			if m.beat(); m.OnHeartbeat != nil {
				tasks.Go(func() { m.OnHeartbeat(tasks.Context()) })
			}
		})
	})
	period := Heartbeat
	if m.conn.IsCluster() {
		period *= 3
	}
	tasks.Every(period, m.checkHistory)
}

// beat polls in the background, so that a master that is down delays no other's next poll.
func (m *Member) beat() {
	m.mu.Lock()
	followed := slices.Clip(m.followed)
	m.mu.Unlock()
	m.conn.Tasks.Go(func() { m.PollAll(m.conn.Tasks.Context(), followed) })
}

// PollAll polls many datasets in few round trips. Each dataset records its own state or error.
func (m *Member) PollAll(ctx context.Context, datasets []*Dataset) {
	redisconn.EachMaster(m.conn, datasets, func(d *Dataset) string { return d.stateKey }, func(group []*Dataset) {
		for chunk := range slices.Chunk(group, redisconn.MaxItems/4) {
			_, _ = m.sendPolls(ctx, chunk)
		}
	})
}

func (m *Member) sendPolls(ctx context.Context, datasets []*Dataset) ([]*State, error) {
	m.polling.RLock()
	defer m.polling.RUnlock()
	poll := m.conn.Script(luaFiles, "announce", "generation", "definition", "poll")
	h := m.history.Load()
	step := &redisconn.Step{Script: poll, Shared: []any{randomGeneration(), h.digest, m.Name, LeaseLife.Milliseconds(), m.conn.IsCluster(), h.masters}}
	tickets := make([]uint64, len(datasets))
	var err error
	for i, d := range datasets {
		if err == nil {
			err = d.retryInvalidateAll(ctx)
		}
		step.Keys, step.SecondKeys = append(step.Keys, d.stateKey), append(step.SecondKeys, d.refreshersKey)
		step.Args, tickets[i] = append(step.Args, d.pollArgument()), d.ticket()
	}
	sent := time.Now()
	if err == nil {
		err = m.conn.Run(ctx, step)
	}
	if err != nil {
		for _, d := range datasets {
			d.pollFailed(err)
		}
		return nil, err
	}
	states := make([]*State, len(datasets))
	for i, reply := range step.Replies {
		if states[i] = parseState(reply); i == 0 {
			m.conn.Clock.Sync(sent, states[i].polledAt)
		}
		datasets[i].polled(states[i], tickets[i])
	}
	return states, nil
}

func randomGeneration() uint32 { return 1 + rand.N[uint32](math.MaxUint32) }
