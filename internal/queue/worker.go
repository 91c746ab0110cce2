package queue

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/jobs"
)

const (
	// A worker takes jobs until it holds this many, or this many ids. They share batches.
	maxHeldJobs = 2000
	maxHeldIDs  = 16 * cachekey.MaxBatch
	// The jobs of all a server's workers take up to maxHeldBytes. Each takes jobBytes, and idBytes beside each id.
	maxHeldBytes = 48 << 20
	jobBytes     = 16 << 10
	idBytes      = 768
	// drainTimeout is how long running jobs get when a worker stops. Then they go back in the queue.
	drainTimeout = 20 * time.Second
	// workerIdleTime is the least time that a worker outlives its work.
	workerIdleTime = 10 * time.Second
)

// worker runs an Asynq server for one queue.
type worker struct {
	queue   *servedQueue
	wakes   chan struct{} // holds a token if there is reason to look for a job again
	heldIDs atomic.Int64  // in the running jobs; a job with none counts as one
	full    atomic.Bool   // it has found no room, so the end of a job must wake it
}

func (w *worker) wake() {
	select {
	case w.wakes <- struct{}{}:
	default:
	}
}

// hasRoom reports whether the worker may take another job. Asynq limits the number of jobs, but not their size.
func (w *worker) hasRoom() bool {
	paused := w.queue.server.paused.Load()
	if paused != nil && (*paused)(w.queue.dataset) {
		return false
	}
	// Setting this first makes sure that a job which ends meanwhile wakes the worker.
	w.full.Store(true)
	// One that holds nothing always has room, so that no dataset's backlog stops another's jobs.
	held := w.heldIDs.Load()
	room := held == 0 || (held < maxHeldIDs && w.queue.server.heldBytes.Load() < maxHeldBytes)
	if room {
		w.full.Store(false)
	}
	return room
}

// run serves the queue until it has been idle for a while, or the Server drains.
func (w *worker) run() {
	s := w.queue.server
	rdb := asynqRedis{s.rdb}
	ctx, stop := context.WithCancel(s.tasks.Context())
	defer stop()
	server := asynq.NewServerFromRedisClient(workerRedis{rdb, w, ctx}, asynq.Config{
		Queues:                   map[string]int{w.queue.name: 1},
		Concurrency:              maxHeldJobs,
		TaskCheckInterval:        time.Nanosecond, // workerRedis does the waiting.
		DelayedTaskCheckInterval: time.Second,
		RetryDelayFunc:           retryDelay,
		ShutdownTimeout:          drainTimeout,
		Logger:                   asynqLog{s.log},
		LogLevel:                 asynq.ErrorLevel,
	})
	_ = server.Start(w) // It fails only for a nil handler or a used server.

	rdb.SAdd(ctx, queueListKey, w.queue.name) // Clients do not list a queue again after a flush.
	for background.Sleep(ctx, s.idleTime) {
		retired := w.queue.retire()
		if retired {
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
	bytes, heldBytes := jobBytes+ids*idBytes+2*int64(len(task.Payload())), &w.queue.server.heldBytes
	w.heldIDs.Add(ids)
	heldBytes.Add(bytes)
	defer func() {
		w.heldIDs.Add(-ids)
		heldBytes.Add(-bytes)
		if w.full.Swap(false) {
			w.wake()
		}
	}()
	err := w.queue.handler(ctx, job)
	if err != nil && job.RetriesLeft == 0 {
		// Asynq would archive the job for months. Its keys stay stale, so reads bring them back.
		return asynq.RevokeTask
	}
	return err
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
