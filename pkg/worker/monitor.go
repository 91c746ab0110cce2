package worker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/maintenance"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// gaugePeriod is how often the gauges that cost Redis commands are measured.
const gaugePeriod = 5 * time.Second

// monitor reports a worker's gauges, and acts on what its heartbeat finds.
type monitor struct {
	*running
	queues   *queue.Server
	outdated map[*engine.Dataset]bool // as of the last beat
}

// run returns when ctx ends.
func (m monitor) run(ctx context.Context) {
	var gauges sync.WaitGroup
	defer gauges.Wait()
	gauges.Go(func() { background.Repeat(ctx, gaugePeriod, func() { m.reportGauges(ctx) }) })
	m.beat(ctx)
	background.Repeat(ctx, fleet.Heartbeat, func() { m.beat(ctx) })
}

func (m monitor) beat(ctx context.Context) {
	if err := refusal(m.datasets); err != nil {
		m.stop(err)
		return
	}
	for _, d := range m.datasets {
		m.logTakeover(d)
		err := d.State.PollErr()
		if d.ReportHealth(err == nil); err == nil {
			err = errors.Join(m.checkFeedAndFilter(ctx, d), m.requeueAfterDeath(ctx, d))
		}
		d.Reporter.Warn(ctx, "the heartbeat failed", err)
	}
}

func (m monitor) logTakeover(d *engine.Dataset) {
	was, is := m.outdated[d], d.State.Outdated()
	if m.outdated[d] = is; is && !was {
		d.Reporter.Log.Warn("other refreshers have another definition of the dataset, so this one stands by until they have gone")
	} else if was && !is {
		d.Reporter.Log.Info("this refresher's definition of the dataset has taken over")
	}
}

// checkFeedAndFilter reports the change feed's lag, and settles the filter if this refresher's definition is the fleet's.
func (m monitor) checkFeedAndFilter(ctx context.Context, d *engine.Dataset) error {
	if d.Def.Watched() {
		d.Reporter.Observe(dataset.FeedLag, feedLag(d, m.started).Seconds())
	}
	if d.State.Outdated() {
		return nil
	}
	return maintenance.SettleFilter(ctx, d)
}

// requeueAfterDeath repeats the jobs of a refresher that has died, which Asynq would hold back for a minute or two.
func (m monitor) requeueAfterDeath(ctx context.Context, d *engine.Dataset) (err error) {
	if d.State.FoundDead() {
		for _, priority := range queue.Priorities() {
			err = errors.Join(err, m.process.Jobs.RequeueRunning(ctx, d.Def.Name, priority))
		}
	}
	return err
}

func (m monitor) reportGauges(ctx context.Context) {
	hot, hotErr := m.process.HotKeys(ctx, m.datasets)
	for i, d := range m.datasets {
		if hotErr == nil {
			d.Reporter.Observe(dataset.HotKeys, float64(len(hot[i])))
		}
		if d.State.PollErr() == nil {
			d.Reporter.Warn(ctx, "could not look at the queue", m.reportBacklog(ctx, d))
		}
	}
}

func (m monitor) reportBacklog(ctx context.Context, d *engine.Dataset) error {
	var waiting int
	var age time.Duration
	for _, priority := range queue.Priorities() {
		if m.queues.Idle(d.Def.Name) {
			break
		}
		backlog, err := m.process.Jobs.Backlog(ctx, d.Def.Name, priority)
		if err != nil {
			return err
		}
		waiting, age = waiting+backlog.Waiting, max(age, backlog.Age)
	}
	d.Reporter.Observe(dataset.BacklogJobs, float64(waiting))
	d.Reporter.Observe(dataset.BacklogAge, age.Seconds())
	return nil
}
