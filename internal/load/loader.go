// Package load is the one load path, which readers, workers and commands share.
//
// Callers say what they need of an id (call.go). Those who need the same id
// share a flight, and flights wait in queues to be cut into batches (queue.go).
// load.go then takes one batch from its leases to its stored values.
//
// If another process is loading a flight's id, the flight is parked until that load is
// announced (wait.go). A process without the loader asks a refresher (remote.go), and
// one without Redis loads by itself (offline.go).
package load

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/change"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/keyindex"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/store"
)

// defaultTimeout is a read's wait when neither it nor a refresher has given a timeout.
const defaultTimeout = 10 * time.Second

// Config is what a Loader works with.
type Config struct {
	Dataset  *spec.Dataset
	Conn     *redisconn.Conn
	State    *fleet.Dataset
	Entries  *store.Entries
	Index    *keyindex.Index
	Changer  *change.Changer
	Topic    *notify.Topic
	Guard    *guard.Guard
	Jobs     *queue.Client
	Reporter *report.Reporter
}

// Loader loads one dataset's keys, or waits for others to. It is safe for concurrent use.
type Loader struct {
	dataset  *spec.Dataset
	conn     *redisconn.Conn
	state    *fleet.Dataset
	entries  *store.Entries
	index    *keyindex.Index
	changer  *change.Changer
	topic    *notify.Topic
	guard    *guard.Guard
	jobs     *queue.Client
	reporter *report.Reporter

	pinned  map[string]bool
	breaker *guard.Breaker
	history *history
	// offline is a second Loader, which loads without Redis when that has failed. Its own offline is nil.
	offline *Loader
	// serving says that readers in other processes ask this one for loads.
	serving   atomic.Bool
	deadlines background.Deadlines

	mu      sync.Mutex
	flights map[string]*flight
	waiters int
	queues  map[guard.Class]*batchQueue
	// remoteQueues has the Nested queues of queries in other processes, by the last name in their path.
	remoteQueues map[string]*batchQueue
	// rechecks holds the parked flights that must read Redis again. Its batches run no query.
	rechecks  *batchQueue
	dirty     []*batchQueue // those in which a batch may have come due
	postponed map[string]bool
}

// New returns the loader of a checked dataset.
func New(cfg Config) *Loader {
	pinned, shared, past := map[string]bool{}, new(guard.Breaker), newHistory(cfg.Dataset)
	for _, id := range cfg.Dataset.Hot.IDs {
		pinned[id] = true
	}
	create := func() *Loader {
		return &Loader{
			dataset: cfg.Dataset, conn: cfg.Conn, state: cfg.State, entries: cfg.Entries, changer: cfg.Changer, topic: cfg.Topic,
			index: cfg.Index, guard: cfg.Guard, jobs: cfg.Jobs, reporter: cfg.Reporter, pinned: pinned, breaker: shared, history: past,
			flights: map[string]*flight{}, queues: map[guard.Class]*batchQueue{}, remoteQueues: map[string]*batchQueue{},
			rechecks: &batchQueue{class: guard.Urgent}, postponed: map[string]bool{},
		}
	}
	l := create()
	l.offline = create()
	cfg.Topic.Listen(notify.Listener{Changed: l.wake, Reset: l.wakeAll})
	return l
}

// CanLoad reports whether this process has the dataset's loader.
func (l *Loader) CanLoad() bool { return l.dataset.Load != nil }

// Timeout returns how long a read waits for a load.
func (l *Loader) Timeout() time.Duration {
	return cmp.Or(l.dataset.Timeout, l.state.State().Timeout, defaultTimeout)
}

// BreakerOpen reports whether the circuit breaker is stopping queries.
func (l *Loader) BreakerOpen() bool { return l.breaker.Open() }

func (l *Loader) isOffline() bool { return l.offline == nil }
