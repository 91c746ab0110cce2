// Package engine puts the cache's parts together, for one reader client, worker
// or command. Its Dataset joins the change path to the load path.
package engine

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/bloom"
	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/change"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/hotset"
	"github.com/everwarm/everwarm/internal/keyindex"
	"github.com/everwarm/everwarm/internal/load"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Config holds the settings that readers and workers have in common.
type Config struct {
	Prefix   string
	Queue    redis.UniversalClient
	Guard    dataset.Guard
	Logger   *slog.Logger
	Observer dataset.Observer
}

// Process has the parts that all datasets share.
type Process struct {
	Conn    *redisconn.Conn
	Bus     *notify.Bus
	Member  *fleet.Member
	Polls   *fleet.Polls
	Store   *store.Store
	Guard   *guard.Guard
	Jobs    *queue.Client
	Traffic *report.Meters
	Log     *slog.Logger

	observer dataset.Observer
	scripts  *board.Scripts
	mu       sync.Mutex
	datasets map[string]Dataset // without the parts that need a definition
}

// Dataset has the parts of one dataset. It is safe for concurrent use.
//
// Its methods have keys loaded again while their old values are still served. They mark
// them stale, and then leave the loads to the refreshers, or to this process if it has
// the loader and no refresher is alive.
type Dataset struct {
	Process  *Process
	Clock    *redisconn.Clock
	Topic    *notify.Topic
	State    *fleet.Dataset
	Entries  *store.Entries
	Filter   *bloom.Filter
	Index    *keyindex.Index
	Boards   *board.Boards
	HotSet   *hotset.Set
	Changer  *change.Changer
	Reporter *report.Reporter

	// These are nil in a dataset that is known only by name.
	Def           *spec.Dataset
	Loader        *load.Loader
	urgentJobs    *redisconn.Merger[string, struct{}]
	budgetSpentAt *atomic.Int64 // when the eager budget was last found spent
}

// Open returns a process on rdb. It does not wait for Redis.
func Open(rdb redis.UniversalClient, cfg Config) (*Process, error) {
	limits, err := spec.CheckGuard(cfg.Guard)
	if err != nil {
		return nil, err
	}
	if err := queue.CheckAsynq(); err != nil {
		return nil, err
	}
	conn, err := redisconn.New(rdb, cfg.Prefix, report.Quiet(cfg.Logger))
	if err != nil {
		return nil, err
	}
	p := &Process{
		Conn: conn, Bus: notify.NewBus(conn), Member: fleet.NewMember(conn), Store: store.New(conn),
		Guard: guard.New(conn, limits), Jobs: queue.NewClient(cmp.Or(cfg.Queue, rdb), cfg.Prefix),
		Traffic: report.NewMeters(conn), Log: conn.Log, observer: cfg.Observer, scripts: board.NewScripts(), datasets: map[string]Dataset{},
	}
	p.Polls, p.Member.OnHeartbeat = fleet.NewPolls(p.Member, p.Bus), p.Traffic.Send
	return p, nil
}

// Close ends the process's background work, and fails the calls that wait. It leaves the Redis clients open.
func (p *Process) Close() { p.Conn.Tasks.Close() }

// Named returns the parts of a dataset that need only its name. They are the same at each call.
func (p *Process) Named(name string) *Dataset {
	p.mu.Lock()
	defer p.mu.Unlock()
	d, ok := p.datasets[name]
	if !ok {
		d = Dataset{Process: p, Clock: p.Conn.Clock, Topic: p.Bus.Topic(name), Reporter: report.New(name, p.observer, p.Log)}
		d.Filter = bloom.NewFilter(p.Conn, name)
		d.State, d.Entries = p.Member.Dataset(name, d.Topic, d.Reporter), p.Store.Dataset(name, d.Topic)
		d.State.RemoveFilter = d.Filter.Remove
		d.Boards = board.New(p.Conn, p.scripts, d.Entries, d.Topic)
		d.HotSet, d.Changer = hotset.New(p.Conn, name, d.Entries), change.New(p.Conn, d.State, d.Entries, d.Filter, d.Boards, d.Topic)
		d.Index = keyindex.New(p.Conn, d.State, d.Entries)
		p.Traffic.Add(name, &d.Reporter.Traffic)
		p.datasets[name] = d
	}
	return &d
}

// Dataset returns all the parts of a checked dataset.
func (p *Process) Dataset(def *spec.Dataset) *Dataset {
	d := p.Named(def.Name)
	d.Def, d.budgetSpentAt = def, new(atomic.Int64)
	d.Loader = load.New(load.Config{
		Dataset: def, Conn: p.Conn, State: d.State, Entries: d.Entries, Changer: d.Changer, Topic: d.Topic,
		Index: d.Index, Boards: d.Boards, Guard: p.Guard, Jobs: p.Jobs, Reporter: d.Reporter,
	})
	d.urgentJobs = redisconn.NewMerger(p.Conn, func(ctx context.Context, ids []string) ([]struct{}, error) {
		return nil, d.dispatch(ctx, ids, queue.Options{Priority: queue.Urgent, Retries: RequestedRetries})
	})
	return d
}

// ReportHealth reports the gauges that readers and workers both know.
func (d *Dataset) ReportHealth(redisUp bool) {
	d.Reporter.ObserveFlag(dataset.RedisUp, redisUp)
	d.Reporter.ObserveFlag(dataset.BreakerOpen, d.Loader.BreakerOpen())
	d.Reporter.Observe(dataset.Refreshers, float64(len(d.State.State().Refreshers)))
}

// PollAll reads the states of many datasets in few round trips. Each dataset records
// its own state or error.
func (p *Process) PollAll(ctx context.Context, datasets []*Dataset) {
	states := make([]*fleet.Dataset, len(datasets))
	for i, d := range datasets {
		states[i] = d.State
	}
	p.Member.PollAll(ctx, states)
}

// HotKeys returns the detected hot keys of each dataset. It costs little for those that have none.
func (p *Process) HotKeys(ctx context.Context, datasets []*Dataset) ([][]hotset.Key, error) {
	sets := make([]*hotset.Set, len(datasets))
	for i, d := range datasets {
		sets[i] = d.HotSet
	}
	return hotset.ListAll(ctx, p.Conn, sets)
}
