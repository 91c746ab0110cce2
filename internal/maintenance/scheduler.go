package maintenance

import (
	"context"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// maxScheduledBacklog is how many jobs a schedule lets wait, so that it
// neither outruns the fleet nor buries the refreshes that reads ask for.
const maxScheduledBacklog = 32

// Scheduler refreshes every key of a dataset on its Schedule.
type Scheduler struct{ Dataset *engine.Dataset }

// Run returns when ctx ends.
func (s Scheduler) Run(ctx context.Context) {
	next := nextTick(s.Dataset.Def.Schedule)
	due := func(_ context.Context, last envelope.Time) envelope.Time { return next(last) }
	task{name: fleet.Schedule, dataset: s.Dataset, due: due, work: s.enqueueAll}.repeat(ctx)
}

// enqueueAll queues a refresh of every key, and extends its retention so that the sweeper leaves it.
func (s Scheduler) enqueueAll(ctx context.Context) error {
	d, queued := s.Dataset, 0
	for ids, err := range d.Def.KeyBatches(ctx) {
		if err == nil && queued%(maxScheduledBacklog/2) == 0 {
			err = s.awaitRoom(ctx)
		}
		if err == nil {
			err = d.Entries.Touch(ctx, ids)
		}
		if err == nil {
			err = d.Loader.Enqueue(ctx, ids, false, queue.Options{Priority: queue.Background, Retries: engine.StaleRetries})
		}
		if err != nil {
			return err
		}
		queued++
	}
	return nil
}

func (s Scheduler) awaitRoom(ctx context.Context) error {
	for {
		backlog, err := s.Dataset.Process.Jobs.Backlog(ctx, s.Dataset.Def.Name, queue.Background)
		if err != nil || backlog.Waiting <= maxScheduledBacklog/2 {
			return err
		}
		if !background.Sleep(ctx, 20*time.Millisecond) {
			return ctx.Err()
		}
	}
}
