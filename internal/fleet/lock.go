package fleet

import (
	"context"
	"errors"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// Task is maintenance that one process does at a time.
type Task string

// The tasks. Their names are part of their locks' keys, and fields of a dataset's state.
const (
	Schedule Task = "schedule"
	Sweep    Task = "sweep"
	Filter   Task = "filter"
	Feed     Task = "feed"
	Evict    Task = "evict"
	Index    Task = "prune"
)

// ErrLocked means that another process is doing the task.
var ErrLocked = errors.New("another refresher is doing this")

// Exclusively runs work under the fleet's lock for a task that covers all
// datasets, or fails with ErrLocked. The work's context ends if the lock is lost.
func (m *Member) Exclusively(ctx context.Context, task Task, work func(context.Context) error) error {
	return m.withLock(ctx, m.conn.Key("lock:"+string(task)), func() bool { return false }, work)
}

// Exclusively is like Member.Exclusively, for a task on one dataset. An outdated
// process gets ErrLocked too, and its work ends when it becomes outdated.
func (d *Dataset) Exclusively(ctx context.Context, task Task, work func(context.Context) error) error {
	return d.member.withLock(ctx, d.member.conn.DatasetKey(d.Name, "lock:"+string(task)), d.Outdated, work)
}

// Finish records a complete run of a task that began at began.
func (d *Dataset) Finish(ctx context.Context, task Task, began envelope.Time) error {
	return d.set(ctx, string(task), int64(began))
}

// withLock runs work under a lock. The lock holds the member's name, not a token for
// this call. So if a command times out and still takes the lock, the member's next
// call is not locked out.
func (m *Member) withLock(ctx context.Context, key string, unfit func() bool, work func(context.Context) error) error {
	lock := func(ctx context.Context, life int64) error {
		if life > 0 && unfit() {
			return ErrLocked
		}
		reply, err := m.conn.Eval(ctx, m.conn.Script(luaFiles, "lock").Once([]string{key}, m.Name, life))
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
