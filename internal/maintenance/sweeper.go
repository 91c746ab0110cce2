package maintenance

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/pkg/envelope"
)

const (
	// registryPeriod is how often the sweeper looks for datasets that nobody serves.
	registryPeriod = 2 * time.Second
	// assumedRetain stands in for the Retain of a dataset whose state does not give one.
	assumedRetain = 24 * time.Hour
)

// Sweeper removes the keys that nobody reads, twice in each Retain. One scan
// serves all datasets that are due.
type Sweeper struct {
	Process *engine.Process
	// Retires makes the sweeper also sweep the datasets that nobody has served for their
	// Retain. When the last key of one has gone, it removes all else that Redis holds of it.
	Retires bool

	mu     sync.Mutex
	served map[string]servedDataset

	registryRead time.Time
	others       map[string]envelope.Time // datasets that it does not serve, and when to look at each again
	abandoned    map[string]*engine.Dataset
}

type servedDataset struct {
	dataset *engine.Dataset
	mine    func() bool
}

// Add has a dataset swept, while mine reports true.
func (s *Sweeper) Add(d *engine.Dataset, mine func() bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.served == nil {
		s.served = map[string]servedDataset{}
	}
	s.served[d.State.Name] = servedDataset{d, mine}
}

// Run returns when ctx ends.
func (s *Sweeper) Run(ctx context.Context) {
	s.others, s.abandoned = map[string]envelope.Time{}, map[string]*engine.Dataset{}
	for wait := time.Duration(0); background.Sleep(ctx, wait); {
		if time.Since(s.registryRead) > registryPeriod {
			s.registryRead = time.Now()
			_ = s.readRegistry(ctx) // it is read again soon, and a sweep reports that Redis fails
		}
		candidates := s.candidates()
		wait = fleet.Heartbeat
		for _, d := range candidates {
			wait = min(wait, s.untilDue(d))
		}
		if wait > 0 {
			continue
		}
		err := s.Process.Member.Exclusively(ctx, fleet.Sweep, func(ctx context.Context) error { return s.sweepDue(ctx, candidates) })
		if errors.Is(err, fleet.ErrLocked) {
			wait = fleet.Heartbeat / 4
		} else if err != nil && ctx.Err() == nil {
			s.Process.Log.Warn("the sweep failed", "error", err)
			wait = retryPause
		}
	}
}

// candidates returns the datasets that are this sweeper's to sweep, and whose state it can read.
func (s *Sweeper) candidates() (all []*engine.Dataset) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, served := range s.served {
		if served.mine() && !served.dataset.State.Outdated() {
			all = append(all, served.dataset)
		}
	}
	for _, d := range s.abandoned {
		all = append(all, d)
	}
	return slices.DeleteFunc(all, func(d *engine.Dataset) bool { return d.State.PollErr() != nil })
}

func retainOf(d *engine.Dataset) time.Duration {
	if d.Def != nil {
		return d.Def.Retain
	}
	return cmp.Or(d.State.State().Retain, assumedRetain)
}

func sweepPeriod(d *engine.Dataset) time.Duration { return max(retainOf(d)/2, fleet.Heartbeat/4) }

func (s *Sweeper) untilDue(d *engine.Dataset) time.Duration {
	return d.State.State().Done[fleet.Sweep].Add(sweepPeriod(d)).Sub(s.Process.Conn.Clock.Now())
}

// sweepDue sweeps the datasets that are due, and with them those that are half
// due, so that datasets come to share their scans.
func (s *Sweeper) sweepDue(ctx context.Context, candidates []*engine.Dataset) error {
	notHalfDue := func(d *engine.Dataset) bool { return d.State.PollErr() != nil || s.untilDue(d) > sweepPeriod(d)/2 }
	due := slices.DeleteFunc(candidates, notHalfDue)
	// Another process may have swept them meanwhile, or begun to serve them.
	s.Process.PollAll(ctx, due)
	due = slices.DeleteFunc(due, func(d *engine.Dataset) bool { return notHalfDue(d) || (d.Def == nil && !s.isAbandoned(d)) })
	if !slices.ContainsFunc(due, func(d *engine.Dataset) bool { return s.untilDue(d) <= 0 }) {
		s.registryRead = time.Time{}
		return nil
	}
	pass, err := newSweep(ctx, s.Process, due)
	if err == nil {
		err = pass.run(ctx)
	}
	for i := 0; err == nil && i < len(due); i++ {
		err = errors.Join(dropUnusedIndex(ctx, due[i]), due[i].State.Finish(ctx, fleet.Sweep, pass.began))
	}
	if err != nil {
		return err
	}
	s.Process.PollAll(ctx, due)
	_ = changeRegistry(ctx, s.Process.Conn, "sadd", pass.found...) // a full Redis refuses, and the next sweep finds them again
	for _, d := range due {
		if d.Def == nil && pass.datasets[d.State.Name].kept == 0 && s.isAbandoned(d) {
			err = errors.Join(err, s.retire(ctx, d))
		}
	}
	return err
}

// abandonedAt returns when a dataset will have gone unserved for its Retain, unless
// somebody serves it first.
func abandonedAt(d *engine.Dataset) envelope.Time {
	return d.State.State().ServedAt.Add(retainOf(d) * 5 / 4).Add(fleet.Heartbeat)
}

func (s *Sweeper) isAbandoned(d *engine.Dataset) bool {
	state := d.State.State()
	return d.State.PollErr() == nil && len(state.Refreshers) == 0 && state.ServedAt != 0 && s.Process.Conn.Clock.Now() > abandonedAt(d)
}

// readRegistry adds this process's datasets to the registry, and polls each other
// dataset in it once that could be abandoned.
func (s *Sweeper) readRegistry(ctx context.Context) error {
	conn := s.Process.Conn
	names, err := Served(ctx, conn)
	if err != nil {
		return err
	}
	s.mu.Lock()
	unlisted := maps.Clone(s.served)
	s.mu.Unlock()
	var suspects []*engine.Dataset
	for _, name := range names {
		if _, served := unlisted[name]; served {
			delete(unlisted, name)
		} else if s.Retires && conn.Clock.Now() >= s.others[name] {
			suspects = append(suspects, s.Process.Named(name))
		}
	}
	s.Process.PollAll(ctx, suspects)
	clear(s.abandoned)
	for _, d := range suspects {
		switch name := d.State.Name; {
		case d.State.PollErr() != nil:
		case d.State.State().ServedAt == 0:
			err = errors.Join(err, d.State.SetServed(ctx, conn.Clock.Now()))
		case s.isAbandoned(d):
			s.abandoned[name] = d
		default:
			s.others[name] = min(abandonedAt(d), conn.Clock.Now().Add(time.Minute))
		}
	}
	return errors.Join(err, changeRegistry(ctx, conn, "sadd", slices.Collect(maps.Keys(unlisted))...))
}

// retire removes all that Redis holds of a dataset, and its state last. If the dataset
// comes back meanwhile, it then gets a new generation, so no change that was dropped
// here can be missed.
func (s *Sweeper) retire(ctx context.Context, d *engine.Dataset) error {
	name := d.State.Name
	if err := errors.Join(d.Filter.Remove(ctx), d.HotSet.Remove(ctx), d.Index.Remove(ctx), s.Process.Jobs.Remove(ctx, name)); err != nil {
		return err
	}
	delete(s.abandoned, name)
	d.Reporter.Log.Info("removed a dataset that nothing has served or read for its retain")
	return errors.Join(changeRegistry(ctx, s.Process.Conn, "srem", name), d.State.Remove(ctx))
}
