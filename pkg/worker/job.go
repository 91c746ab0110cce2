package worker

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/everwarm/everwarm/internal/rebuild"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/jobs"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// handle runs one job. It never leaves one in Asynq's archive, where it would
// fill Redis for months: its keys stay stale, so reads bring them back.
func (s *service) handle(ctx context.Context, priority jobs.Priority, task *asynq.Task, held *atomic.Int64) error {
	ids, ifStale, err := s.parse(task)
	held.Add(int64(len(ids)))
	defer held.Add(-int64(len(ids)))
	if err != nil {
		s.Count(dataset.JobDropped, 1)
		s.Log.Warn("dropping a malformed job, or the bad ids in one", "dataset", s.Dataset.Name, "error", err)
	}
	tried, _ := asynq.GetRetryCount(ctx)
	retries, _ := asynq.GetMaxRetry(ctx)
	if err = s.refresh(ctx, priority, ids, ifStale, retries-tried); err != nil && tried >= retries {
		return fmt.Errorf("%w: %w", asynq.RevokeTask, err)
	}
	return err
}

// parse returns a job's valid ids, and an error if it holds anything else.
func (s *service) parse(task *asynq.Task) (ids []string, ifStale bool, err error) {
	if task.Type() != jobs.TypeRefresh {
		return nil, false, fmt.Errorf("%w: its type is %.60q, not %s", jobs.ErrMalformed, task.Type(), jobs.TypeRefresh)
	}
	job, err := jobs.Parse(task.Payload())
	switch {
	case err != nil:
		return nil, false, err
	case job.Dataset != s.Dataset.Name:
		return nil, false, fmt.Errorf("%w: it is for dataset %.60q, in another's queue", jobs.ErrMalformed, job.Dataset)
	case len(job.IDs) == 0 && len(s.Dataset.Key) > 0:
		return nil, false, fmt.Errorf("%w: it has no ids", jobs.ErrMalformed)
	case len(job.IDs) == 0:
		job.IDs = []string{""}
	}
	for _, text := range job.IDs {
		if id, bad := s.Dataset.Key.Parse(text); bad == nil {
			ids = append(ids, id)
		} else {
			err = bad
		}
	}
	return ids, job.IfStale, err
}

func (s *service) refresh(ctx context.Context, priority jobs.Priority, ids []string, ifStale bool, retriesLeft int) error {
	wants := make([]rebuild.Want, len(ids))
	for i, id := range ids {
		wants[i] = rebuild.Want{ID: id, Eager: true, Force: !ifStale}
	}
	var err error
	switch {
	case ifStale:
	case priority == jobs.Urgent:
		_, err = s.Data.Change(ctx, store.Refresh, ids)
	default:
		// Schedules and bulk refreshes leave a value fresh until its successor is there.
		err = s.Data.AddToFilter(ctx, ids)
	}
	if err != nil {
		return err
	}
	var failed []string
	for i, result := range s.Await(ctx, priority, wants) {
		if result.Err != nil {
			failed, err = append(failed, ids[i]), result.Err
		}
	}
	if err == nil || ifStale {
		return err
	}
	if _, markErr := s.Data.Change(ctx, store.Refresh, failed); markErr != nil || retriesLeft <= 0 {
		return err
	}
	// Running this job again would also reload the ids that are done.
	return s.Enqueue(ctx, failed, true, jobs.Delivery{Priority: priority, Retries: retriesLeft - 1, Delay: time.Second})
}

// retryDelay backs off to seconds at most, so that all is fresh soon after an outage.
func retryDelay(tried int, _ error, _ *asynq.Task) time.Duration {
	return time.Second << min(tried, 2)
}
