package worker

import (
	"context"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/cronspec"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/rebuild"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// maxScheduledBacklog is how many jobs a schedule lets wait, so that it
// neither outruns the fleet nor buries the refreshes that reads ask for.
const maxScheduledBacklog = 32

// afterTick returns when a checked spec next fires after a run. With no run yet, that is now.
func afterTick(spec string) func(last envelope.Time) envelope.Time {
	schedule, _ := cronspec.Parse(spec)
	return func(last envelope.Time) envelope.Time {
		if last == 0 {
			return 0
		}
		return envelope.Time(schedule.Next(time.UnixMicro(int64(last))).UnixMicro())
	}
}

func (s *service) scheduleDue() func(context.Context, envelope.Time) envelope.Time {
	next := afterTick(s.Dataset.Schedule)
	return func(_ context.Context, last envelope.Time) envelope.Time { return next(last) }
}

// warmAll queues a rebuild of every key, and keeps each from the sweeper.
func (s *service) warmAll(ctx context.Context) error {
	queued := 0
	for ids, err := range s.Dataset.KeyBatches(ctx) {
		if err == nil && queued%(maxScheduledBacklog/2) == 0 {
			err = s.awaitRoom(ctx)
		}
		if err == nil {
			err = s.Data.Touch(ctx, ids)
		}
		if err == nil {
			err = s.Enqueue(ctx, ids, false, queue.Options{Priority: queue.Background, Retries: rebuild.StaleRetries})
		}
		if err != nil {
			return err
		}
		queued++
	}
	return nil
}

func (s *service) awaitRoom(ctx context.Context) error {
	for {
		backlog, err := s.Backlog(ctx, queue.Background)
		if err != nil || backlog.Waiting <= maxScheduledBacklog/2 {
			return err
		}
		if !background.Sleep(ctx, 20*time.Millisecond) {
			return ctx.Err()
		}
	}
}
