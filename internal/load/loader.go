// Package load is the one load path, which readers, workers and commands share.
//
// Package flight decides which ids go together in a batch, and when. What a batch then does is
// one of three steps: it loads here (here.go), asks a refresher (remote.go), or loads without
// Redis (offline.go). The first two begin with the same round trip (look.go), and the first
// and the last run the same query (query.go).
package load

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/change"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/keyindex"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/store"
)

const (
	// defaultTimeout is a read's wait when neither it nor a refresher has given a timeout.
	defaultTimeout = 10 * time.Second
	// smallCall is how many ids a call may have without counting as bulk work, however small the batches are.
	smallCall = 8
)

// ErrOutdated means that the fleet has another definition of the dataset, so this process's loads are not stored.
var ErrOutdated = errors.New("the fleet has another definition of the dataset")

// Config is what a Loader works with.
type Config struct {
	Dataset  *spec.Dataset
	Conn     *redisconn.Conn
	State    *fleet.Dataset
	Entries  *store.Entries
	Index    *keyindex.Index
	Boards   *board.Boards
	Changer  *change.Changer
	Topic    *notify.Topic
	Guard    *guard.Guard
	Jobs     *queue.Client
	Reporter *report.Reporter
}

// Loader loads one dataset's keys, or waits for others to. It is safe for concurrent use.
type Loader struct {
	Config

	// A read for which Redis has failed has flights of its own, so that it waits for none that is stuck there.
	online, offline *flight.Scheduler
	history         *flight.History
	breaker         guard.Breaker
	misses          missRate
	eager           eagerQueue
	demand          demand
	leftovers       leftovers
	gate            *memory.Gate // its share of the gate for loads, so that its slow queries hold up no other dataset
	pinned          map[string]bool
	// crowded says, for each class, that the guard has refused its last batch at first.
	crowded [guard.Background + 1]atomic.Bool
	// serving says that readers in other processes ask this one for loads.
	serving atomic.Bool

	mu        sync.Mutex
	postponed *memory.IDMap[bool] // whether each id's load is only eager
}

// New returns the loader of a checked dataset.
func New(cfg Config) *Loader {
	ds, tasks, backlog := cfg.Dataset, cfg.Conn.Tasks, cfg.Conn.Memory.Backlog
	l := &Loader{
		Config: cfg, history: flight.NewHistory(ds.Timeout, ds.Batch), pinned: map[string]bool{},
		postponed: memory.NewIDMap[bool](backlog), eager: eagerQueue{queued: memory.NewIDMap[struct{}](backlog)},
	}
	l.gate, l.leftovers.account.Pool = cfg.Conn.Memory.Loads.Half(), backlog
	for _, id := range ds.Hot.IDs {
		l.pinned[id] = true
	}
	schedule := func(step flight.Step, limit time.Duration) *flight.Scheduler {
		return flight.New(flight.Config{
			Step: step, History: l.history, Limit: limit, Prefix: cfg.Entries.Key(""), Backlog: backlog, Life: tasks.Context(), Go: tasks.Go,
		})
	}
	switch {
	case ds.Boards != nil:
		l.online = schedule(l.buildHere, spec.MaxBuild)
	case l.CanLoad():
		l.online, l.offline = schedule(l.loadHere, 0), schedule(l.loadOffline, 0)
	default:
		l.online = schedule(l.askRefresher, 0)
	}
	cfg.Topic.Listen(notify.Listener{Changed: l.wake, Reset: l.online.WakeAll})
	return l
}

// CanLoad reports whether this process has the dataset's loader.
func (l *Loader) CanLoad() bool { return l.Dataset.CanLoad() }

// CanLoadOffline reports whether it can also load without Redis. A board exists only there.
func (l *Loader) CanLoadOffline() bool { return l.offline != nil }

// Outdated reports whether this process has a loader whose loads are not stored.
func (l *Loader) Outdated() bool { return l.CanLoad() && l.State.Outdated() }

// Timeout returns how long a read waits for a load.
func (l *Loader) Timeout() time.Duration {
	return cmp.Or(l.Dataset.Timeout, l.State.State().Timeout, defaultTimeout)
}

// BreakerOpen reports whether the circuit breaker is stopping queries.
func (l *Loader) BreakerOpen() bool { return l.breaker.Open() }

// BreakerRefuses reports whether the breaker would refuse a query now. An open one lets a query through each second.
func (l *Loader) BreakerRefuses() bool { return l.breaker.Refusal() != nil }

// Storing returns nil unless reads of an id must wait until the channel is closed; see flight.Scheduler.Storing.
func (l *Loader) Storing(id string) <-chan struct{} { return l.online.Storing(id) }

// Await returns when every request is answered or ctx ends; see flight.Scheduler.Await.
func (l *Loader) Await(ctx context.Context, priority queue.Priority, requests []flight.Request) []flight.Result {
	caller := flight.Caller{Class: guard.Background}
	if priority == queue.Urgent {
		caller.Class = l.classOf(len(requests))
	}
	return l.online.Await(ctx, caller, requests)
}

// AwaitRead is like Await, for a read. It has urgent priority, and stops waiting at a deadline.
func (l *Loader) AwaitRead(ctx context.Context, deadline time.Time, requests []flight.Request) []flight.Result {
	return l.traceWait(ctx, l.online, flight.Caller{Class: l.classOf(len(requests)), Deadline: deadline}, requests)
}

// AwaitOffline is like AwaitRead, for when Redis has failed. It needs CanLoadOffline.
func (l *Loader) AwaitOffline(ctx context.Context, deadline time.Time, requests []flight.Request) []flight.Result {
	return l.traceWait(ctx, l.offline, flight.Caller{Class: guard.Urgent, Deadline: deadline}, requests)
}

// classOf returns the class of a call that somebody waits for. One that needs several
// batches gets a lower class, so that it does not delay small calls.
func (l *Loader) classOf(ids int) guard.Class {
	if ids > smallCall && ids > l.history.BatchSize() {
		return guard.Bulk
	}
	return guard.Urgent
}

// LoadInBackground has this process load the ids that are not fresh. It does not wait.
func (l *Loader) LoadInBackground(ids []string) {
	l.submit(flight.Caller{Class: guard.Background}, ids)
}

// submit takes ids as a request has them.
func (l *Loader) submit(caller flight.Caller, ids []string) {
	requests := make([]flight.Request, len(ids))
	for i, id := range ids {
		id, forced := strings.CutPrefix(id, store.Forced)
		requests[i] = flight.Request{ID: strings.Clone(id), Seen: store.AnyLoad, Force: forced, Latest: forced} // It may be part of a large message.
	}
	if len(requests) > 0 && !l.Outdated() {
		l.online.Submit(caller, requests)
	}
}

// AwaitBackground returns when no background batch is running or due, or ctx ends.
func (l *Loader) AwaitBackground(ctx context.Context) {
	for l.online.Busy(guard.Background) && ctx.Err() == nil {
		background.Sleep(ctx, time.Millisecond)
	}
}

// postpone loads an id in the background after a wait, once for all the calls during that wait.
func (l *Loader) postpone(id string, wait time.Duration, eager bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	onlyEager, waiting := l.postponed.Get(id)
	added := l.postponed.Put(id, eager && (onlyEager || !waiting))
	if waiting || !added {
		return
	}
	time.AfterFunc(wait, func() {
		l.mu.Lock()
		load := l.LoadInBackground
		if onlyEager, _ := l.postponed.Get(id); onlyEager {
			load = l.LoadEagerly
		}
		l.postponed.Delete(id)
		l.mu.Unlock()
		load([]string{id})
	})
}
