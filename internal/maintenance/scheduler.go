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

// RunScheduler refreshes every key of a dataset on its Schedule, until ctx ends.
func RunScheduler(ctx context.Context, d *engine.Dataset) {
	next := nextTick(d.Def.Schedule)
	due := func(_ context.Context, last envelope.Time) envelope.Time { return next(last) }
	work := func(ctx context.Context) error { return enqueueAll(ctx, d) }
	task{name: fleet.Schedule, dataset: d, due: due, work: work}.repeat(ctx)
}

// enqueueAll queues a refresh of every key, and extends its retention so that the sweeper leaves it.
func enqueueAll(ctx context.Context, d *engine.Dataset) error {
	queued := 0
	for ids, err := range d.Def.KeyBatches(ctx) {
		if err == nil && queued%(maxScheduledBacklog/2) == 0 {
			err = awaitRoom(ctx, d)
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

func awaitRoom(ctx context.Context, d *engine.Dataset) error {
	for {
		backlog, err := d.Process.Jobs.Backlog(ctx, d.Def.Name, queue.Background)
		if err != nil || backlog.Waiting <= maxScheduledBacklog/2 {
			return err
		}
		if !background.Sleep(ctx, 20*time.Millisecond) {
			return ctx.Err()
		}
	}
}
