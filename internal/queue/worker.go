package queue

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/jobs"
)

const (
	// A worker takes jobs until it holds this many, or this many ids. They share batches.
	maxHeldJobs = 2000
	maxHeldIDs  = 16 * cachekey.MaxBatch
	// drainTimeout is how long running jobs get when a worker stops. Then they go back in the queue.
	drainTimeout = 20 * time.Second
	// workerIdleTime is the least time that a worker outlives its work.
	workerIdleTime = 10 * time.Second
)

// workerConfig is what all workers of a Server share.
type workerConfig struct {
	rdb      redis.UniversalClient
	drop     *redis.Script
	log      *slog.Logger
	tasks    *background.Group
	idleTime time.Duration
	paused   atomic.Pointer[func(dataset string) bool]
}

func (w *worker) paused() bool {
	paused := w.queue.config.paused.Load()
	return paused != nil && (*paused)(w.queue.dataset)
}

// worker runs an Asynq server for one queue.
type worker struct {
	queue   *servedQueue
	wakes   chan struct{} // holds a token if there is reason to look for a job again
	heldIDs atomic.Int64  // in the running jobs; a job with none counts as one
}

func startWorker(q *servedQueue) *worker {
	w := &worker{queue: q, wakes: make(chan struct{}, 1)}
	q.config.tasks.Go(w.run)
	return w
}

func (w *worker) wake() {
	select {
	case w.wakes <- struct{}{}:
	default:
	}
}

// run serves the queue until it has been idle for a while, or the Server drains.
func (w *worker) run() {
	config := w.queue.config
	ctx, stop := context.WithCancel(config.tasks.Context())
	defer stop()
	server := asynq.NewServerFromRedisClient(workerRedis{config.rdb, w, ctx}, asynq.Config{
		Queues:                   map[string]int{w.queue.name: 1},
		Concurrency:              maxHeldJobs,
		TaskCheckInterval:        time.Nanosecond, // workerRedis.dequeue does the waiting.
		DelayedTaskCheckInterval: time.Second,
		RetryDelayFunc:           retryDelay,
		ShutdownTimeout:          drainTimeout,
		Logger:                   asynqLog{config.log},
		LogLevel:                 asynq.ErrorLevel,
	})
	_ = server.Start(w) // It fails only for a nil handler or a used server.

	listQueues(ctx, config.rdb, w.queue.name) // Clients do not list a queue again after a flush.
	for background.Sleep(ctx, config.idleTime) {
		if w.queue.retire() {
			break
		}
	}
	stop()
	server.Stop() // Shutdown alone would go on polling while it waits for a call to Redis.
	server.Shutdown()
}

// ProcessTask runs one job for Asynq.
func (w *worker) ProcessTask(ctx context.Context, task *asynq.Task) error {
	tried, _ := asynq.GetRetryCount(ctx)
	retries, _ := asynq.GetMaxRetry(ctx)
	job := Job{Priority: w.queue.priority, RetriesLeft: max(retries-tried, 0)}
	job.Refresh, job.Err = parseTask(task, w.queue.dataset)

	ids := int64(max(len(job.IDs), 1))
	w.heldIDs.Add(ids)
	defer func() {
		if left := w.heldIDs.Add(-ids); left < maxHeldIDs && left+ids >= maxHeldIDs {
			w.wake()
		}
	}()
	return w.queue.handler(ctx, job)
}

func parseTask(task *asynq.Task, dataset string) (jobs.Refresh, error) {
	if task.Type() != jobs.TypeRefresh {
		return jobs.Refresh{}, fmt.Errorf("malformed job: its type is %.60q, not %s", task.Type(), jobs.TypeRefresh)
	}
	var job jobs.Refresh
	if err := job.Unmarshal(task.Payload()); err != nil {
		return jobs.Refresh{}, err
	}
	if job.Dataset != dataset {
		return jobs.Refresh{}, fmt.Errorf("malformed job: it is for dataset %.60q, in another's queue", job.Dataset)
	}
	return job, nil
}

// retryDelay backs off to seconds at most, so that all is fresh soon after an outage.
func retryDelay(tried int, _ error, _ *asynq.Task) time.Duration {
	return time.Second << min(tried, 2)
}
