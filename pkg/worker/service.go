package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/rebuild"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/jobs"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/postgres"
)

const (
	levelsPeriod = 5 * time.Second
	// chorePause is the wait after a chore has failed.
	chorePause = 3 * time.Second
)

// service is a worker's work on one dataset.
type service struct {
	*rebuild.Loader
	worker  string
	started time.Time
	feed    *postgres.Feed
	unready atomic.Pointer[error]
}

func (w *Worker) newService(process *rebuild.Process, ds *dataset.Dataset) *service {
	s := &service{Loader: process.Loader(ds), worker: w.name, started: time.Now(), feed: w.cfg.Feed}
	s.unready.Store(new(errors.New("it has not reached Redis yet")))
	return s
}

// run does all but the jobs, until ctx ends.
func (s *service) run(ctx context.Context) {
	var tasks sync.WaitGroup
	s.beat(ctx)
	tasks.Go(func() { store.Repeat(ctx, levelsPeriod, func() { s.observeLevels(ctx) }) })
	tasks.Go(func() { s.repeat(ctx, store.Sweep, s.sweepDue, s.sweep) })
	if s.Dataset.Schedule != "" {
		tasks.Go(func() { s.repeat(ctx, store.Schedule, s.scheduleDue(), s.warmAll) })
	}
	if s.Dataset.Bloom != nil {
		tasks.Go(func() { s.repeat(ctx, store.Filter, s.filterDue(), s.buildFilter) })
	}
	if len(s.Dataset.Watch) > 0 {
		tasks.Go(func() { s.followFeed(ctx) })
	}
	store.Repeat(ctx, store.Heartbeat, func() { s.beat(ctx) })
	_ = s.Data.Leave(context.WithoutCancel(ctx), s.worker) // or it expires
	tasks.Wait()
}

// beat says again all that Redis would forget in a flush.
func (s *service) beat(ctx context.Context) {
	foundDead, err := s.Data.Register(ctx, s.worker, s.Dataset)
	var state *store.State
	if err == nil {
		state, err = s.Data.Poll(ctx)
	}
	s.unready.Store(new(err))
	s.ObserveHealth(err == nil)
	if err == nil {
		err = errors.Join(s.vouchUnwatched(ctx, state), s.keepPinned(ctx))
	}
	if foundDead {
		for _, priority := range jobs.Priorities() {
			err = errors.Join(err, s.RepeatRunning(ctx, priority))
		}
	}
	s.warn(ctx, "the heartbeat failed", err)
}

// keepPinned keeps the pinned ids warm, copied and out of the sweeper's reach.
func (s *service) keepPinned(ctx context.Context) error {
	ids := s.Dataset.Hot.IDs
	copies := make([]uint8, len(ids))
	for i, id := range ids {
		var err error
		if copies[i], err = s.PinnedCopies(ctx, id); err != nil {
			return err
		}
	}
	s.Rebuild(ids)
	return s.Data.SetCopies(ctx, store.Pin, ids, copies)
}

// repeat does a chore whenever it is due and no other refresher is at it. due
// gets the start of the last complete run, and returns the time of the next.
// A run that dies is therefore done again, by whoever gets the lock.
func (s *service) repeat(ctx context.Context, chore store.Chore, due func(context.Context, envelope.Time) envelope.Time, work func(context.Context) error) {
	for wait := time.Duration(0); store.Sleep(ctx, wait); {
		last := s.Data.State().Done[chore]
		if wait = min(due(ctx, last).Sub(s.Store.Now()), store.Heartbeat); wait > 0 || *s.unready.Load() != nil {
			wait = cmp.Or(max(wait, 0), store.Heartbeat)
			continue
		}
		err := s.Data.Exclusively(ctx, chore, func(ctx context.Context) error {
			if state, err := s.Data.Poll(ctx); err != nil || state.Done[chore] != last {
				return err
			}
			return s.runChore(ctx, chore, work)
		})
		if errors.Is(err, store.ErrLocked) {
			wait = store.Heartbeat / 4
		} else if err != nil {
			s.warn(ctx, "a chore failed", fmt.Errorf("%s: %w", chore, err))
			wait = chorePause
		}
	}
}

// runChore runs work, which calls a user's code, and records that it is done.
func (s *service) runChore(ctx context.Context, chore store.Chore, work func(context.Context) error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	began := s.Store.Now()
	if err := work(ctx); err != nil {
		return err
	}
	if err := s.Data.Finish(ctx, chore, began); err != nil {
		return err
	}
	_, err = s.Data.Poll(ctx)
	return err
}

// observeLevels reports what only a refresher looks at, and demotes the hot
// keys whose readers have all gone.
func (s *service) observeLevels(ctx context.Context) {
	var waiting int
	var age time.Duration
	for _, priority := range jobs.Priorities() {
		backlog, err := s.Backlog(ctx, priority)
		if err != nil {
			s.warn(ctx, "could not look at the queue", err)
			return
		}
		waiting, age = waiting+backlog.Waiting, max(age, backlog.Age)
	}
	s.Observe(dataset.BacklogJobs, float64(waiting))
	s.Observe(dataset.BacklogAge, age.Seconds())

	_, _ = s.Data.ReportReads(ctx, 0, nil)
	if hot, err := s.Data.HotKeys(ctx); err == nil {
		s.Observe(dataset.HotKeys, float64(len(hot)))
	}
}

func (s *service) warn(ctx context.Context, message string, err error) {
	if err != nil && ctx.Err() == nil {
		s.Log.Warn(message, "dataset", s.Dataset.Name, "error", err)
	}
}
