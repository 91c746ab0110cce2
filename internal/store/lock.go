package store

import (
	"context"
	"errors"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// Chore is work on a dataset that one refresher does at a time.
type Chore string

// The chores. Their names are fields of the dataset's state.
const (
	Schedule Chore = "schedule"
	Sweep    Chore = "sweep"
	Filter   Chore = "filter"
	Feed     Chore = "feed"
)

// ErrLocked means that another process is doing the chore.
var ErrLocked = errors.New("another refresher is doing this")

// Exclusively runs work under the chore's lock, or fails with ErrLocked. The
// work's context ends if the lock cannot be renewed. The lock is the store's,
// not the call's, so one that a late command has taken is not in its way.
func (d *Dataset) Exclusively(ctx context.Context, chore Chore, work func(context.Context) error) error {
	lock := func(ctx context.Context, life int64) error {
		reply, err := d.s.eval(ctx, d.s.scripts.lock, []string{d.lockKey(chore)}, d.s.token, life)
		if err == nil && reply[0] == "" {
			return ErrLocked
		}
		return err
	}
	if err := lock(ctx, LeaseLife.Milliseconds()); err != nil {
		return err
	}
	held, lose := context.WithCancelCause(ctx)
	stop := background.KeepAlive(held, Heartbeat, func() {
		if err := lock(held, LeaseLife.Milliseconds()); err != nil {
			lose(err)
		}
	})
	err := work(held)
	stop()
	if err != nil && held.Err() != nil {
		err = context.Cause(held)
	}
	lose(nil)
	_ = lock(context.WithoutCancel(ctx), 0) // or it expires
	return err
}

// Finish records a complete run of a chore that began at began.
func (d *Dataset) Finish(ctx context.Context, chore Chore, began envelope.Time) error {
	return d.setFields(ctx, string(chore), int64(began))
}
