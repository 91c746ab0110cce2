package rebuild

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// chorePause is the first wait after a chore has failed.
const chorePause = 2 * time.Second

// Repeat does a chore whenever it is due and no other process is at it. due
// gets the start of the last complete run, and returns the time of the next.
// A run that dies is therefore done again, by whoever gets the lock.
func (l *Loader) Repeat(ctx context.Context, chore store.Chore, due func(context.Context, envelope.Time) envelope.Time, work func(context.Context) error) {
	failures := 0
	for wait := time.Duration(0); background.Sleep(ctx, wait); {
		last := l.Data.State().Done[chore]
		if wait = min(due(ctx, last).Sub(l.Store.Now()), store.Heartbeat); wait > 0 {
			continue
		}
		err := l.Data.Exclusively(ctx, chore, func(ctx context.Context) error {
			if state, err := l.Data.Poll(ctx); err != nil || state.Done[chore] != last {
				return err
			}
			return l.RunChore(ctx, chore, work)
		})
		switch {
		case err == nil:
			failures = 0
		case errors.Is(err, store.ErrLocked):
			wait = store.Heartbeat / 4
		default:
			l.Warn(ctx, "a chore failed", fmt.Errorf("%s: %w", chore, err))
			// A run that Redis did not stop has cost the database a scan.
			if wait = chorePause << failures; !errors.Is(err, redisconn.ErrRedis) {
				failures = min(failures+1, 4)
			}
		}
	}
}

// RunChore runs work, which calls a user's code, and records that it is done.
func (l *Loader) RunChore(ctx context.Context, chore store.Chore, work func(context.Context) error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	began := l.Store.Now()
	if err := work(ctx); err != nil {
		return err
	}
	if err := l.Data.Finish(ctx, chore, began); err != nil {
		return err
	}
	_, err = l.Data.Poll(ctx)
	return err
}
