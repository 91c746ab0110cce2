package flight

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/memory"
)

// A Step works on one batch, in a goroutine of its own. It may first wait for its turn to
// query. It then calls Take, and before it returns leaves each flight queued or parked.
type Step func(*Batch)

// Config is what a Scheduler works with.
type Config struct {
	Step    Step
	History *History
	// Limit, if set, is how long a query may run. It is for a loader that applies the timeout to each of its pieces.
	Limit time.Duration
	// Prefix goes before an id to name it in an error. Ids with the same name are the same key.
	Prefix string
	// Backlog has the room for the waiters of Submit, and of callers with an account.
	Backlog *memory.Pool
	// Life ends when the process closes. Every wait then fails, and no batch starts.
	Life context.Context
	// Go runs a function in a new goroutine, unless Life has ended.
	Go func(func()) bool
}

// Scheduler holds one dataset's flights. It is safe for concurrent use.
type Scheduler struct {
	cfg     Config
	storing atomic.Int64 // how many flights are
	// Each class has its own account, so that bulk work leaves room for small reads.
	backlog [guard.Background + 1]memory.Account

	mu      sync.Mutex
	flights map[string]*Flight
	waiters int
	queues  map[route]*queue // those that have a flight or a batch
	touched []*queue         // those in which a batch may have come due since mu was locked
}

// New returns a scheduler with no flights.
func New(cfg Config) *Scheduler {
	cfg.Limit = cmp.Or(cfg.Limit, cfg.History.timeout)
	s := &Scheduler{cfg: cfg, flights: map[string]*Flight{}, queues: map[route]*queue{}}
	for class := range s.backlog {
		s.backlog[class].Pool = cfg.Backlog
	}
	return s
}

// Storing returns nil unless readers have been given a value of the id that is still on its way
// to Redis. Redis may then hold an older one, so reads must wait until the channel is closed.
func (s *Scheduler) Storing(id string) <-chan struct{} {
	if s.storing.Load() == 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.flights[id]; f != nil && f.state == storing {
		return f.stored
	}
	return nil
}

// WakeAll wakes every flight, since announcements may have been missed.
func (s *Scheduler) WakeAll() {
	s.mu.Lock()
	ids := slices.Collect(maps.Keys(s.flights))
	s.mu.Unlock()
	for _, id := range ids {
		s.Wake(id, nil)
	}
}

// Busy reports whether a batch of the class is running or due.
func (s *Scheduler) Busy(class guard.Class) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queues[route{class: class}] != nil
}

// route names a queue. Queues do not know of each other: the guard decides which goes first.
type route struct {
	class   guard.Class
	parent  string // for the Nested class, the batch whose loader waits
	split   *split // for the pieces of a batch, which must not be mixed with other ids
	purpose purpose
}

// routeOf returns the queue in which a flight waits for a load, and sets class and plain. It needs s.mu.
func (s *Scheduler) routeOf(f *Flight) route {
	r := route{class: guard.Background, split: f.split}
	for _, waiters := range [...][]*Waiter{f.Waiters, f.joined} {
		for _, w := range waiters {
			if w.call.Class <= r.class {
				r.class, r.parent = w.call.Class, w.call.Parent
			}
		}
	}
	f.class = r.class
	switch {
	case r.class == guard.Nested:
	case s.cfg.History.isSlow(f.ID):
		r = route{class: guard.Slow}
	case r.split != nil:
		r.class = max(r.class, guard.Bulk) // so that pieces leave room for other reads
	}
	f.plain = r == route{class: guard.Urgent}
	return r
}

// queue holds flights until a batch takes them.
//
// One batch at a time has its turn, and the next takes whatever has queued meanwhile. So a
// lone read waits for nothing, and batches grow with the traffic. See Batch.unlock.
type queue struct {
	route
	front   []*Flight // those that a batch has given back; the last is taken first
	back    []*Flight // the others; the first is taken first
	turn    *Batch
	batches int // that have not ended
}

// queueAt returns a route's queue, and has unlock look at it. It needs s.mu.
func (s *Scheduler) queueAt(r route) *queue {
	q := s.queues[r]
	if q == nil {
		q = &queue{route: r}
		s.queues[r] = q
	}
	if n := len(s.touched); n == 0 || s.touched[n-1] != q {
		s.touched = append(s.touched, q)
	}
	return q
}

// peek returns the next flight, or nil. It passes over those that have left for another queue.
func (q *queue) peek() *Flight {
	for len(q.front)+len(q.back) > 0 {
		var f *Flight
		if n := len(q.front); n > 0 {
			f = q.front[n-1]
		} else {
			f = q.back[0]
		}
		if f.queue == q {
			return f
		}
		q.pop()
	}
	return nil
}

func (q *queue) pop() {
	if n := len(q.front); n > 0 {
		q.front[n-1], q.front = nil, q.front[:n-1]
	} else {
		q.back[0], q.back = nil, q.back[1:]
	}
}

// unlock starts a batch in each touched queue that has flights and is free, and then unlocks s.mu.
func (s *Scheduler) unlock() {
	for _, q := range s.touched {
		switch {
		case q.turn == nil && q.peek() != nil:
			s.start(q)
		case q.batches == 0:
			delete(s.queues, q.route)
		}
	}
	clear(s.touched)
	s.touched = s.touched[:0]
	s.mu.Unlock()
}

// Batch is the flights that one call of a Step works on together.
type Batch struct {
	// Token is a name that no other batch in the fleet has.
	Token string
	Class guard.Class
	// Parent names the batch whose loader waits for this one, if the class is Nested.
	Parent string
	// Glance says that Redis may hold the flights' answers, so the step must not wait for
	// the guard. It loads only flights that are Plain, and only if it can at once.
	Glance bool

	scheduler        *Scheduler
	queue            *queue
	looking, storing int  // how many of its flights are
	drained          bool // it took all that its queue had
	gathering        bool // it keeps its turn during its query
	waking           int  // callers whom it has answered, and who have not run since
	loading          []*Flight
}

// Plain reports whether a flight of a Glance batch may be loaded together with any other such.
func (f *Flight) Plain() bool { return f.plain }

// start needs s.mu.
func (s *Scheduler) start(q *queue) {
	b := &Batch{Token: rand.Text()[:16], Class: q.class, Parent: q.parent, Glance: q.purpose != toLoad, scheduler: s, queue: q}
	q.turn = b
	q.batches++
	s.cfg.Go(func() {
		background.GrowStack()
		s.cfg.Step(b)
		b.lock()
		defer s.unlock()
		q.batches--
		b.yield()
	})
}

func (b *Batch) lock() { b.scheduler.mu.Lock() }

// unlock passes the queue's turn on, once:
//
//   - Redis has answered for all of the batch's flights.
//   - Its query has ended, or has run for maxGather. If the batch left flights behind,
//     the next has no company to wait for, and starts beside the query.
//   - The callers whom it has answered have run again, since they often miss again at once.
//
// A Nested batch keeps the turn to its end, since a loader has only one place in the guard to lend.
func (b *Batch) unlock() {
	if b.queue.turn == b && b.looking == 0 && !b.gathering && b.waking == 0 && b.Class != guard.Nested {
		b.yield()
	}
	b.scheduler.unlock()
}

// yield needs s.mu.
func (b *Batch) yield() {
	if b.queue.turn == b {
		b.queue.turn = nil
	}
	b.scheduler.queueAt(b.queue.route)
}
