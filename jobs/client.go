package jobs

import (
	"context"
	_ "embed" // for wakeScript
	"errors"
	"fmt"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

//go:embed wake.lua
var wakeScript string

// MaxBacklog is the length at which a queue takes no more IfStale jobs. Their
// keys stay stale, so later reads ask again.
const MaxBacklog = 10_000

// ErrFull means that a queue has reached MaxBacklog.
var ErrFull = errors.New("the queue is full")

// Priority picks one of a dataset's two queues.
type Priority string

// The priorities.
const (
	Urgent     Priority = "urgent"     // a reader or a person is waiting
	Background Priority = "background" // stale values, schedules and bulk refreshes
)

// Priorities returns both priorities, the higher first.
func Priorities() [2]Priority { return [2]Priority{Urgent, Background} }

// Delivery says how a job is queued.
type Delivery struct {
	Priority Priority
	Retries  int           // how often a failed job runs again
	Delay    time.Duration // before its first run
}

// Client enqueues jobs and looks at their queues. It is safe for concurrent use.
type Client struct {
	rdb       redis.UniversalClient
	prefix    string
	tasks     *asynq.Client
	inspector *asynq.Inspector
}

// NewClient returns a client for the queues under prefix. It does not own rdb.
func NewClient(rdb redis.UniversalClient, prefix string) *Client {
	return &Client{rdb, prefix, asynq.NewClientFromRedisClient(rdb), asynq.NewInspectorFromRedisClient(rdb)}
}

// Queue returns the name of a dataset's queue. The pub/sub channel of that
// name wakes its idle workers, which otherwise look four times a second.
func (c *Client) Queue(dataset string, priority Priority) string {
	return c.prefix + "everwarm:" + dataset + ":" + string(priority)
}

// Enqueue queues one job. It uses neither a task id nor uniqueness: both would
// drop a job that is enqueued while its twin is running.
func (c *Client) Enqueue(ctx context.Context, job Refresh, how Delivery) error {
	data, err := job.Payload()
	if err != nil {
		return err
	}
	queue := c.Queue(job.Dataset, how.Priority)
	if job.IfStale {
		if waiting, err := c.rdb.LLen(ctx, pendingKey(queue)).Result(); err != nil {
			return err
		} else if waiting >= MaxBacklog {
			return fmt.Errorf("%w: %d jobs wait in %s", ErrFull, waiting, queue)
		}
	}
	return c.enqueue(ctx, queue, data, asynq.MaxRetry(how.Retries), asynq.ProcessIn(how.Delay))
}

func (c *Client) enqueue(ctx context.Context, queue string, data []byte, options ...asynq.Option) error {
	if _, err := c.tasks.EnqueueContext(ctx, asynq.NewTask(TypeRefresh, data, asynq.Queue(queue)), options...); err != nil {
		return err
	}
	c.rdb.Eval(ctx, wakeScript, []string{pendingKey(queue)}, queue) // only a hint
	return nil
}

// pendingKey returns the list in which Asynq keeps a queue's ready jobs.
func pendingKey(queue string) string { return "asynq:{" + queue + "}:pending" }

// Backlog is the work that waits in a queue.
type Backlog struct {
	Waiting  int           // jobs ready to run
	Running  int           // jobs that a worker has taken
	Retrying int           // jobs that failed and will run again
	Age      time.Duration // how long the oldest ready job has waited
}

// Backlog looks at one queue.
func (c *Client) Backlog(ctx context.Context, dataset string, priority Priority) (Backlog, error) {
	queue, err := c.listed(ctx, dataset, priority)
	if err != nil {
		return Backlog{}, err
	}
	info, err := c.inspector.GetQueueInfo(queue)
	if err != nil {
		return Backlog{}, err
	}
	return Backlog{Waiting: info.Pending, Running: info.Active, Retrying: info.Retry + info.Scheduled, Age: max(info.Latency, 0)}, nil
}

// RepeatRunning queues a twin of each job that workers have taken. It is for
// when one of them has died, whose jobs Asynq holds back for a minute or two.
func (c *Client) RepeatRunning(ctx context.Context, dataset string, priority Priority) error {
	queue, err := c.listed(ctx, dataset, priority)
	if err != nil {
		return err
	}
	running, err := c.inspector.ListActiveTasks(queue, asynq.PageSize(10_000))
	for _, task := range running {
		err = errors.Join(err, c.enqueue(ctx, queue, task.Payload, asynq.MaxRetry(task.MaxRetry)))
	}
	return err
}

// listed returns a queue's name, and puts it on Asynq's list. Asynq inspects
// only listed queues, and its clients do not list one again after a flush.
func (c *Client) listed(ctx context.Context, dataset string, priority Priority) (string, error) {
	queue := c.Queue(dataset, priority)
	return queue, c.rdb.SAdd(ctx, "asynq:queues", queue).Err()
}
