// Package maintenance holds the work that the fleet does on its own, with no read or
// job to ask for it. Every refresher runs each service here. Except for the pinner, a
// lock in Redis makes sure that only one of them does each run.
package maintenance

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/spec/setting"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// retryPause is the first wait after a task has failed.
const retryPause = 2 * time.Second

// task is work on one dataset that falls due again and again.
type task struct {
	name    fleet.Task
	dataset *engine.Dataset
	// due gets the start of the last complete run, and returns the time of the next.
	due  func(ctx context.Context, last envelope.Time) envelope.Time
	work func(context.Context) error
}

// repeat runs the task whenever it is due and no other process is at it, until
// ctx ends. A run that dies is therefore done again, by whoever gets the lock.
func (t task) repeat(ctx context.Context) {
	failures := 0
	for wait := time.Duration(0); background.Sleep(ctx, wait); {
		if wait = fleet.Heartbeat / 4; t.dataset.State.Outdated() {
			continue
		}
		last := t.dataset.State.State().Done[t.name]
		if wait = min(t.due(ctx, last).Sub(t.dataset.Clock.Now()), fleet.Heartbeat); wait > 0 {
			continue
		}
		err := t.dataset.State.Exclusively(ctx, t.name, func(ctx context.Context) error {
			if state, err := t.dataset.State.Poll(ctx); err != nil || state.Done[t.name] != last {
				return err
			}
			return t.run(ctx)
		})
		switch {
		case err == nil:
			failures = 0
		case errors.Is(err, fleet.ErrLocked):
			wait = fleet.Heartbeat / 4
		default:
			t.dataset.Reporter.Warn(ctx, "a maintenance task failed", fmt.Errorf("%s: %w", t.name, err))
			// A run that Redis did not stop has cost the database a scan.
			if wait = retryPause << failures; !errors.Is(err, redisconn.ErrRedis) {
				failures = min(failures+1, 4)
			}
		}
	}
}

// run does the work, which calls a user's code, and records that it is done.
func (t task) run(ctx context.Context) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	began := t.dataset.Clock.Now()
	if err := t.work(ctx); err != nil {
		return err
	}
	if err := t.dataset.State.Finish(ctx, t.name, began); err != nil {
		return err
	}
	_, err = t.dataset.State.Poll(ctx)
	return err
}

// nextTick returns when a checked cron spec next fires after a run. With no run yet, that is now.
func nextTick(spec string) func(last envelope.Time) envelope.Time {
	schedule, _ := setting.ParseSchedule(spec)
	return func(last envelope.Time) envelope.Time {
		if last == 0 {
			return 0
		}
		return envelope.Time(schedule.Next(time.UnixMicro(int64(last))).UnixMicro())
	}
}
