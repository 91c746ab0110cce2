package worker

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/rebuild"
	"github.com/everwarm/everwarm/jobs"
)

const (
	// A worker takes jobs from a queue until it holds this many, or this many ids. They share batches.
	jobsAtOnce = 2000
	idsAtOnce  = 16 * jobs.MaxIDs
	// idlePoll is how often an idle worker looks for jobs that nobody announced.
	idlePoll = 250 * time.Millisecond
	// drainTimeout is how long running jobs get after the context ends. Then they go back in the queue.
	drainTimeout = 20 * time.Second
)

// queues has an Asynq server for each queue, so that neither a slow dataset
// nor background work can occupy the workers that an urgent job needs.
type queues struct {
	servers []*asynq.Server
	stop    context.CancelFunc
}

func startQueues(rdb redis.UniversalClient, process *rebuild.Process, services []*service) (*queues, error) {
	ctx, stop := context.WithCancel(context.Background())
	q := &queues{stop: stop}
	wakes := map[string]chan struct{}{}
	for _, s := range services {
		for _, priority := range jobs.Priorities() {
			name := process.Jobs.Queue(s.Dataset.Name, priority)
			wakes[name] = make(chan struct{}, 1)
			held := new(atomic.Int64)
			server := asynq.NewServerFromRedisClient(queueClient{rdb, held, wakes[name], ctx.Done()}, asynq.Config{
				Queues: map[string]int{name: 1}, Concurrency: jobsAtOnce,
				TaskCheckInterval: time.Millisecond, DelayedTaskCheckInterval: time.Second, RetryDelayFunc: retryDelay,
				ShutdownTimeout: drainTimeout, Logger: asynqLog{process.Log}, LogLevel: asynq.ErrorLevel,
			})
			q.servers = append(q.servers, server)
			err := server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error { return s.handle(ctx, priority, task, held) }))
			if err != nil {
				q.drain()
				return nil, err
			}
		}
	}
	go relayWakes(ctx, rdb, wakes)
	return q, nil
}

func (q *queues) drain() {
	q.stop()
	var stopping sync.WaitGroup
	for _, server := range q.servers {
		stopping.Go(server.Shutdown)
	}
	stopping.Wait()
}

// relayWakes passes on the hints that follow each enqueue. Losing one costs only idlePoll.
func relayWakes(ctx context.Context, rdb redis.UniversalClient, wakes map[string]chan struct{}) {
	pubsub := rdb.Subscribe(ctx, slices.Collect(maps.Keys(wakes))...)
	defer context.AfterFunc(ctx, func() { _ = pubsub.Close() })()
	for message := range pubsub.Channel() {
		select {
		case wakes[message.Channel] <- struct{}{}:
		default:
		}
	}
}

// asynqLog sends Asynq's errors to slog.
type asynqLog struct{ log *slog.Logger }

func (l asynqLog) Debug(...any) {}
func (l asynqLog) Info(...any)  {}
func (l asynqLog) Warn(...any)  {}
func (l asynqLog) Error(args ...any) {
	l.log.Warn("the job queue failed", "error", fmt.Sprint(args...))
}
func (l asynqLog) Fatal(args ...any) { l.Error(args...) }
