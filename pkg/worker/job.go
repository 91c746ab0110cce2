package worker

import (
	"context"
	"errors"
	"time"

	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/rebuild"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// handle runs one job.
func (s *service) handle(ctx context.Context, job queue.Job) error {
	ids, err := s.parse(job)
	if err != nil {
		s.Count(dataset.JobDropped, 1)
		s.Log.Warn("dropping a malformed job, or the bad ids in one", "dataset", s.Dataset.Name, "error", err)
	}
	return s.refresh(ctx, job.Priority, ids, job.IfStale, job.RetriesLeft)
}

// parse returns a job's valid ids, and an error if it holds anything else.
func (s *service) parse(job queue.Job) (ids []string, err error) {
	switch {
	case job.Err != nil:
		return nil, job.Err
	case len(job.IDs) == 0 && len(s.Dataset.Key) > 0:
		return nil, errors.New("malformed job: it has no ids")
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
	return ids, err
}

func (s *service) refresh(ctx context.Context, priority queue.Priority, ids []string, ifStale bool, retriesLeft int) error {
	wants := make([]rebuild.Want, len(ids))
	for i, id := range ids {
		wants[i] = rebuild.Want{ID: id, Eager: true, Force: !ifStale}
	}
	var err error
	switch {
	case ifStale:
	case priority == queue.Urgent:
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
	return s.Enqueue(ctx, failed, true, queue.Options{Priority: priority, Retries: retriesLeft - 1, Delay: time.Second})
}
