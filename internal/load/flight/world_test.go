package flight

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/memory"
)

const trip = time.Millisecond

var errBad = errors.New("a bad id")

// world is a scheduler on a fake clock. Its step has no Redis, and its guard is a few channels.
type world struct {
	*Scheduler
	t       *testing.T
	timeout time.Duration
	// source is the database. It returns how long a query takes, and how it ends.
	source func(ids []string) (time.Duration, error)

	needs map[string]string // the id that the loader reads for an id

	places, bulkPlaces chan struct{}

	mu      sync.Mutex
	queries [][]string
	cut     int // queries that were stopped before their end
}

// inWorld runs a test on a fake clock, and then checks that the scheduler keeps nothing.
func inWorld(t *testing.T, timeout time.Duration, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, timeout: timeout, source: costs(trip, 0), places: make(chan struct{}, 8), bulkPlaces: make(chan struct{}, 6)}
		tasks := background.NewGroup()
		defer tasks.Close()
		w.Scheduler = New(Config{Step: w.step, History: NewHistory(timeout, 500), Backlog: memory.NewBudget().Backlog, Prefix: "sku:", Life: tasks.Context(), Go: tasks.Go})
		test(w)
		w.wantEmpty()
	})
}

func (s *Scheduler) leftovers() (flights, queues, waiters, storing int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.flights), len(s.queues), s.waiters, int(s.storing.Load())
}

func (w *world) wantEmpty() {
	w.t.Helper()
	time.Sleep(time.Hour)
	if flights, queues, waiters, storing := w.leftovers(); flights+queues+waiters+storing != 0 {
		w.t.Errorf("%d flights, %d queues and %d waiters are left, and %d count as storing", flights, queues, waiters, storing)
	}
}

// costs returns a source whose queries take a fixed time, and some more for each id.
func costs(fixed, each time.Duration) func([]string) (time.Duration, error) {
	return func(ids []string) (time.Duration, error) { return fixed + each*time.Duration(len(ids)), nil }
}

func (w *world) step(b *Batch) {
	if b.Glance {
		b.Requeue(b.Take(500))
		return
	}
	if b.Class > guard.Urgent {
		w.bulkPlaces <- struct{}{}
		defer func() { <-w.bulkPlaces }()
	}
	if b.Class != guard.Nested {
		w.places <- struct{}{}
		defer func() { <-w.places }()
	}
	flights := b.Take(w.cfg.History.BatchSize())
	if len(flights) == 0 {
		return
	}
	time.Sleep(trip)
	b.Load(flights)
	err := b.Query(w.cfg.Life, w.load, func() {})
	if errors.Is(err, ErrSplit) || (err != nil && b.Splittable()) {
		b.Split()
		return
	}
	for _, f := range flights {
		for _, waiter := range f.Waiters {
			waiter.Answer(Result{Raw: "value", Status: Stored, Err: err})
		}
	}
	b.Requeue(flights)
}

func (w *world) load(ctx context.Context, ids []string) (int, error) {
	w.mu.Lock()
	w.queries = append(w.queries, ids)
	source := w.source
	w.mu.Unlock()
	for _, id := range ids {
		if other := w.needs[id]; other != "" {
			if err := w.readIn(ctx, guard.Urgent, other)[0].Err; err != nil {
				return 0, err
			}
		}
	}
	took, err := source(ids)
	if !background.Sleep(ctx, took) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.cut++
		return 0, ctx.Err()
	}
	return len(ids), err
}

func (w *world) setSource(source func([]string) (time.Duration, error)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.source = source
}

// seen returns the sizes of the queries since the last call, and how many of them were stopped.
func (w *world) seen() (sizes []int, cut int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, ids := range w.queries {
		sizes = append(sizes, len(ids))
	}
	cut, w.queries, w.cut = w.cut, nil, 0
	return sizes, cut
}

func (w *world) readIn(ctx context.Context, class guard.Class, ids ...string) []Result {
	requests := make([]Request, len(ids))
	for i, id := range ids {
		requests[i] = Request{ID: id, Value: true}
	}
	return w.Await(ctx, Caller{Class: class, Deadline: time.Now().Add(w.timeout)}, requests)
}

// read returns the ids that failed, and how long the call took.
func (w *world) read(ids ...string) (failed []string, took time.Duration) {
	began := time.Now()
	for i, result := range w.readIn(w.t.Context(), guard.Urgent, ids...) {
		if result.Err != nil {
			failed = append(failed, ids[i])
		}
	}
	return failed, time.Since(began)
}

func (w *world) wantRead(within time.Duration, ids ...string) {
	w.t.Helper()
	if failed, took := w.read(ids...); len(failed) > 0 || took > within {
		w.t.Errorf("reading %d ids took %v, and these failed: %v; want at most %v, and none", len(ids), took, failed, within)
	}
}

// warm lets quick queries show that batches may be large.
func (w *world) warm() {
	w.t.Helper()
	for range 3 {
		w.wantRead(time.Second, span(-500, -1)...)
	}
	w.seen()
}

// with returns a quick source, but for the queries that hold one of the ids.
func with(took time.Duration, err error, special ...string) func([]string) (time.Duration, error) {
	return func(ids []string) (time.Duration, error) {
		if slices.ContainsFunc(ids, func(id string) bool { return slices.Contains(special, id) }) {
			return took, err
		}
		return trip, nil
	}
}

func span(first, last int) (ids []string) {
	for id := first; id <= last; id++ {
		ids = append(ids, strconv.Itoa(id))
	}
	return ids
}
