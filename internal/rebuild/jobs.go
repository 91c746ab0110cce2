package rebuild

import (
	"context"

	jobqueue "github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/jobs"
)

// Enqueue queues jobs for ids.
func (l *Loader) Enqueue(ctx context.Context, ids []string, ifStale bool, how jobqueue.Options) error {
	if len(ids) == 0 {
		return nil
	}
	job := jobs.Refresh{Dataset: l.Dataset.Name, IDs: make([]string, len(ids)), IfStale: ifStale}
	for i, id := range ids {
		job.IDs[i] = l.Dataset.Key.Format(id)
	}
	return l.Jobs.Enqueue(ctx, job, how)
}

// Backlog looks at one of the dataset's queues.
func (l *Loader) Backlog(ctx context.Context, priority jobqueue.Priority) (jobqueue.Backlog, error) {
	return l.Jobs.Backlog(ctx, l.Dataset.Name, priority)
}

// RepeatRunning queues a twin of each job that workers have taken from one of the dataset's queues.
func (l *Loader) RepeatRunning(ctx context.Context, priority jobqueue.Priority) error {
	return l.Jobs.RequeueRunning(ctx, l.Dataset.Name, priority)
}
