package queue

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

// slowMover keeps a slot moving until the client has given up on a command.
type slowMover struct {
	recorder
	t      *testing.T
	finish atomic.Pointer[func() error]
}

func (m *slowMover) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		if !redis.IsTryAgainError(err) {
			return err
		}
		if finish := m.finish.Swap(nil); finish != nil {
			if err := (*finish)(); err != nil {
				m.t.Error(err)
			}
		}
		return err
	}
}

func TestCallsWaitWhileTheirQueuesSlotMoves(t *testing.T) {
	t.Parallel()
	cluster := sandboxtest.Redis(t, sandbox.RedisOptions{Topology: sandbox.Cluster})
	r, in := newRig(t, cluster), newInbox()
	mover := &slowMover{t: t}
	r.rdb.AddHook(mover)
	whileMoving := func(what string, call func()) {
		finish, err := cluster.BeginMove(t.Context(), redisconn.Slot(pending.of(queueName(r.prefix, "sku", Urgent))))
		r.must(err)
		mover.finish.Store(&finish)
		call()
		if mover.finish.Load() != nil {
			t.Fatalf("Redis did not refuse %s", what)
		}
	}

	whileMoving("the job", func() { r.enqueue("sku", Options{Priority: Urgent}, "1") })
	whileMoving("the count", func() {
		if got := r.backlog("sku", Urgent); got.Waiting != 1 {
			t.Errorf("the backlog is %+v", got)
		}
	})
	r.serve(map[string]Handler{"sku": in.handle})
	in.next(t)
}
