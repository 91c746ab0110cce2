package worker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/rebuild"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
)

const levelsPeriod = 5 * time.Second

// service is a worker's work on one dataset.
type service struct {
	*rebuild.Loader
	worker  string
	started time.Time
	feed    *postgres.Feed
	unready atomic.Pointer[error]
	ousted  atomic.Bool // another deployment holds the feed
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
	tasks.Go(func() { background.Repeat(ctx, levelsPeriod, func() { s.observeLevels(ctx) }) })
	tasks.Go(func() { s.KeepSwept(ctx, func() bool { return true }) })
	if s.Dataset.Schedule != "" {
		tasks.Go(func() { s.Repeat(ctx, store.Schedule, s.scheduleDue(), s.warmAll) })
	}
	if s.Dataset.Bloom != nil {
		tasks.Go(func() { s.Repeat(ctx, store.Filter, s.filterDue(), s.buildFilter) })
	}
	if len(s.Dataset.Watch) > 0 {
		tasks.Go(func() { s.followFeed(ctx) })
	}
	background.Repeat(ctx, store.Heartbeat, func() { s.beat(ctx) })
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
	if err == nil && s.ousted.Load() && s.feedLag(state) > store.Recheck {
		s.unready.Store(new(feed.ErrClaimed))
	} else {
		s.unready.Store(new(err))
	}
	s.ObserveHealth(err == nil)
	if err == nil {
		err = errors.Join(s.vouchUnwatched(ctx, state), s.keepPinned(ctx))
	}
	if foundDead {
		for _, priority := range queue.Priorities() {
			err = errors.Join(err, s.RepeatRunning(ctx, priority))
		}
	}
	s.Warn(ctx, "the heartbeat failed", err)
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

// observeLevels reports what only a refresher looks at, and demotes the hot
// keys whose readers have all gone.
func (s *service) observeLevels(ctx context.Context) {
	var waiting int
	var age time.Duration
	for _, priority := range queue.Priorities() {
		backlog, err := s.Backlog(ctx, priority)
		if err != nil {
			s.Warn(ctx, "could not look at the queue", err)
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
