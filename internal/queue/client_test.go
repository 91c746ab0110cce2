package queue

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/jobs"
)

func TestTwinsAreKeptAndCountedInTheirOwnQueue(t *testing.T) {
	r := sharedRig(t)
	for _, delay := range []time.Duration{0, 0, time.Hour} {
		r.enqueue("sku", Options{Priority: Urgent, Delay: delay}, "1")
	}
	if got := r.backlog("sku", Urgent); got.Waiting != 2 || got.Retrying != 1 || got.Running != 0 || got.Age <= 0 || got.Age > time.Hour {
		t.Errorf("the urgent backlog is %+v", got)
	}
	if got := r.backlog("sku", Background); got != (Backlog{}) {
		t.Errorf("the background backlog is %+v", got)
	}
}

func TestAJobIsAnnouncedAndItsQueueListed(t *testing.T) {
	r := sharedRig(t)
	queue := r.prefix + "everwarm:sku:urgent"
	wakes := r.rdb.Subscribe(t.Context(), queue)
	defer wakes.Close()
	_, err := wakes.Receive(t.Context())
	r.must(err)
	r.enqueue("sku", Options{Priority: Urgent}, "1")
	_, err = wakes.ReceiveTimeout(t.Context(), 30*time.Second)
	r.must(err)
	sandboxtest.Eventually(t, "the queue to be listed", func() bool { return r.rdb.SIsMember(t.Context(), queueListKey, queue).Val() })
}

// resender sends each command twice, as go-redis does when it loses a reply.
type resender struct{ recorder }

func (*resender) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		_ = next(ctx, cmd)
		return next(ctx, cmd)
	}
}

func TestAResentJobIsQueuedOnceUpToTheLimit(t *testing.T) {
	r := sharedRig(t)
	r.must(r.rdb.LPush(t.Context(), pending.of(queueName(r.prefix, "sku", Urgent)), slices.Repeat([]string{"filler"}, MaxBacklog-1)).Err())
	r.rdb.AddHook(new(resender))
	job := jobs.Refresh{Dataset: "sku", IDs: []string{"1"}, IfStale: true}
	r.must(r.client.Enqueue(t.Context(), job, Options{Priority: Urgent}))
	if err := r.client.Enqueue(t.Context(), job, Options{Priority: Urgent}); !errors.Is(err, ErrFull) {
		t.Errorf("a full queue gave %v", err)
	}
	r.enqueue("sku", Options{Priority: Urgent}, "forced")
	if got := r.backlog("sku", Urgent).Waiting; got != MaxBacklog+1 {
		t.Errorf("%d jobs wait", got)
	}
}

func TestAFailureOfRedisOrTheContextIsNamed(t *testing.T) {
	r := sharedRig(t)
	job := jobs.Refresh{Dataset: "sku"}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := r.client.Enqueue(ended, job, Options{Priority: Urgent}); !errors.Is(err, context.Canceled) {
		t.Errorf("an ended context gave %v", err)
	}
	r.must(r.rdb.Set(t.Context(), pending.of(queueName(r.prefix, "sku", Urgent)), "not a list", 0).Err())
	if err := r.client.Enqueue(t.Context(), job, Options{Priority: Urgent}); !errors.Is(err, redisconn.ErrRedis) {
		t.Errorf("a refusal gave %v", err)
	}
}
