package queue

import (
	"context"
	_ "embed" // for the scripts
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/jobs"
)

//go:embed backlog.lua
var backlogSource string

//go:embed wake.lua
var wakeSource string

// MaxBacklog is the length at which a queue takes no more IfStale jobs. Their
// keys stay stale, so later reads ask again. Calls that run at the same moment
// can each pass it by one job.
const MaxBacklog = 10_000

// ErrFull means that a queue has reached MaxBacklog.
var ErrFull = errors.New("the queue is full")

// Options says how a job is queued.
type Options struct {
	Priority Priority
	Retries  int           // how often a failed job runs again
	Delay    time.Duration // before its first run
}

// Client enqueues jobs and looks at their queues. Its methods return when their
// context ends, give each call to Redis redisconn.CallTimeout, and wrap its
// failure in redisconn.ErrRedis. It is safe for concurrent use.
type Client struct {
	rdb           redis.UniversalClient
	prefix        string
	channelSuffix string
	asynq         *asynq.Client
	inspector     *asynq.Inspector
	backlog, wake *redis.Script
}

// NewClient returns a client for the queues under prefix. It does not own rdb.
func NewClient(rdb redis.UniversalClient, prefix string) *Client {
	channelSuffix := redisconn.ChannelSuffix(rdb)
	rdb = asynqRedis{rdb}
	return &Client{
		rdb:           rdb,
		prefix:        prefix,
		channelSuffix: channelSuffix,
		asynq:         asynq.NewClientFromRedisClient(rdb),
		inspector:     asynq.NewInspectorFromRedisClient(rdb),
		backlog:       redis.NewScript(backlogSource),
		wake:          redis.NewScript(wakeSource),
	}
}

// Enqueue queues a job, or several if it has more ids than one may hold. It
// uses neither a task id nor uniqueness: both would drop a job that is enqueued
// while its twin is running.
func (c *Client) Enqueue(ctx context.Context, job jobs.Refresh, options Options) error {
	queue := queueName(c.prefix, job.Dataset, options.Priority)
	chunks := [][]string{job.IDs}
	if len(job.IDs) > cachekey.MaxBatch {
		chunks = slices.Collect(slices.Chunk(job.IDs, cachekey.MaxBatch))
	}
	for _, ids := range chunks {
		job.IDs = ids
		payload, err := job.Marshal()
		if err != nil {
			return err
		}
		if job.IfStale {
			if err := c.checkRoom(ctx, queue); err != nil {
				return err
			}
		}
		if err := c.enqueue(ctx, queue, payload, options); err != nil {
			return err
		}
	}
	return nil
}

// checkRoom returns ErrFull if a queue has reached MaxBacklog.
func (c *Client) checkRoom(ctx context.Context, queue string) error {
	return redisconn.Do(ctx, func(ctx context.Context) error {
		waiting, err := redisconn.RetryMigrating(ctx, func() *redis.IntCmd { return c.rdb.LLen(ctx, pending.of(queue)) }).Result()
		if waiting >= MaxBacklog {
			return fmt.Errorf("%w: %d jobs wait in %s", ErrFull, waiting, queue)
		}
		return err
	})
}

// enqueue stores one job, and wakes the queue's workers if it is ready.
func (c *Client) enqueue(ctx context.Context, queue string, payload []byte, options Options) error {
	err := redisconn.Do(ctx, func(ctx context.Context) error {
		_, err := c.asynq.EnqueueContext(ctx, asynq.NewTask(jobs.TypeRefresh, payload),
			asynq.Queue(queue), asynq.MaxRetry(options.Retries), asynq.ProcessIn(options.Delay))
		if errors.Is(err, asynq.ErrTaskIDConflict) { // Ids are random, so go-redis lost a reply and sent the job again.
			return nil
		}
		return err
	})
	if err != nil || options.Delay > 0 {
		return err
	}
	// If this fails, workers still find the job by polling.
	_ = redisconn.Do(ctx, func(ctx context.Context) error {
		return c.wake.Run(ctx, c.rdb, []string{pending.of(queue)}, queue+c.channelSuffix).Err()
	})
	return nil
}

// Backlog is the work that waits in a queue.
type Backlog struct {
	Waiting  int           // jobs ready to run
	Running  int           // jobs that a worker has taken
	Retrying int           // jobs that failed and will run again
	Age      time.Duration // how long the oldest ready job has waited
}

// Backlog looks at one queue, in one round trip.
func (c *Client) Backlog(ctx context.Context, dataset string, priority Priority) (Backlog, error) {
	queue := queueName(c.prefix, dataset, priority)
	keys := []string{pending.of(queue), active.of(queue), scheduled.of(queue), retry.of(queue)}
	reply, err := redisconn.Call(ctx, func(ctx context.Context) ([]int64, error) {
		return c.backlog.Run(ctx, c.rdb, keys, taskStem.of(queue)).Int64Slice()
	})
	if err != nil {
		return Backlog{}, err
	}
	backlog := Backlog{Waiting: int(reply[0]), Running: int(reply[1]), Retrying: int(reply[2])}
	if since := reply[3]; since > 0 {
		backlog.Age = max(time.Since(time.UnixMilli(since)), 0)
	}
	return backlog, nil
}

// RequeueRunning queues a twin of each job that workers have taken. It is for
// when one of them has died, whose jobs Asynq holds back for a minute or two.
func (c *Client) RequeueRunning(ctx context.Context, dataset string, priority Priority) error {
	queue := queueName(c.prefix, dataset, priority)
	running, err := redisconn.Call(ctx, func(context.Context) ([]*asynq.TaskInfo, error) {
		return c.inspector.ListActiveTasks(queue, asynq.PageSize(MaxBacklog))
	})
	if err != nil {
		return err
	}
	for _, task := range running {
		if err := c.enqueue(ctx, queue, task.Payload, Options{Retries: task.MaxRetry}); err != nil {
			return err
		}
	}
	return nil
}
