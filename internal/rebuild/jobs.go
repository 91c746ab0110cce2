package rebuild

import (
	"context"
	"slices"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/jobs"
)

// Enqueue queues jobs for ids.
func (l *Loader) Enqueue(ctx context.Context, ids []string, ifStale bool, how jobs.Delivery) error {
	for chunk := range slices.Chunk(ids, jobs.MaxIDs) {
		job := jobs.Refresh{Dataset: l.Dataset.Name, IDs: make([]string, len(chunk)), IfStale: ifStale}
		for i, id := range chunk {
			job.IDs[i] = l.Dataset.Key.Format(id)
		}
		if err := redisconn.Do(ctx, func(ctx context.Context) error { return l.Jobs.Enqueue(ctx, job, how) }); err != nil {
			return err
		}
	}
	return nil
}

// Backlog looks at one of the dataset's queues.
func (l *Loader) Backlog(ctx context.Context, priority jobs.Priority) (jobs.Backlog, error) {
	return redisconn.Call(ctx, func(ctx context.Context) (jobs.Backlog, error) { return l.Jobs.Backlog(ctx, l.Dataset.Name, priority) })
}

// RepeatRunning queues a twin of each job that workers have taken from one of the dataset's queues.
func (l *Loader) RepeatRunning(ctx context.Context, priority jobs.Priority) error {
	return redisconn.Do(ctx, func(ctx context.Context) error { return l.Jobs.RepeatRunning(ctx, l.Dataset.Name, priority) })
}
