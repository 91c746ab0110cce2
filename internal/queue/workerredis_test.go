package queue

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
)

// failingRedis fails each script with one error, and counts them.
type failingRedis struct {
	redis.UniversalClient
	err   error
	calls int
}

func (f *failingRedis) EvalSha(context.Context, string, []string, ...any) *redis.Cmd {
	f.calls++
	return redis.NewCmdResult(nil, f.err)
}

func TestAWorkerAsksForAJobOnlyWithAReason(t *testing.T) {
	for name, test := range map[string]struct {
		reply   error
		heldIDs int64
		paused  bool
		want    int // calls in a second that has one wake
	}{
		"empty":   {reply: redis.Nil, want: 2},
		"failing": {reply: errors.New("down"), want: 4},
		"full":    {reply: redis.Nil, heldIDs: maxHeldIDs},
		"paused":  {reply: redis.Nil, paused: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := &worker{queue: &servedQueue{server: new(Server)}, wakes: make(chan struct{}, 1)}
			w.heldIDs.Store(test.heldIDs)
			w.queue.server.PauseWhile(func(string) bool { return test.paused })
			running, stop := context.WithTimeout(t.Context(), time.Second-time.Millisecond)
			defer stop()
			time.AfterFunc(time.Second/2, w.wake)
			rdb := &failingRedis{err: test.reply}
			for running.Err() == nil {
				workerRedis{rdb, w, running}.EvalSha(t.Context(), dequeueScript, nil)
			}
			if got := rdb.calls; got != test.want {
				t.Errorf("%s: it asked %d times, want %d", name, got, test.want)
			}
		})
	}
}
