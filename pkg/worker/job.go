package worker

import (
	"context"
	"errors"
	"time"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/load"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// jobHandler runs one dataset's refresh jobs.
type jobHandler struct{ dataset *engine.Dataset }

func (h jobHandler) handle(ctx context.Context, job queue.Job) error {
	ids, err := h.parse(job)
	if err != nil {
		h.dataset.Reporter.Count(dataset.JobDropped, 1)
		h.dataset.Reporter.Log.Warn("dropping a malformed job, or the bad ids in one", "error", err)
	}
	if job.IfStale && job.Eager {
		h.dataset.Loader.LoadEagerly(ids)
		return nil
	}
	return h.refresh(ctx, job, ids)
}

// parse returns a job's valid ids, and an error if it holds anything else.
func (h jobHandler) parse(job queue.Job) (ids []string, err error) {
	shape := h.dataset.Def.Key
	switch {
	case job.Err != nil:
		return nil, job.Err
	case len(job.IDs) == 0 && len(shape) > 0:
		return nil, errors.New("malformed job: it has no ids")
	case len(job.IDs) == 0:
		job.IDs = []string{""}
	}
	ids = make([]string, 0, len(job.IDs))
	for _, text := range job.IDs {
		if id, bad := shape.Parse(text); bad == nil {
			ids = append(ids, id)
		} else {
			err = bad
		}
	}
	return ids, err
}

func (h jobHandler) refresh(ctx context.Context, job queue.Job, ids []string) error {
	d := h.dataset
	var err error
	switch {
	case job.IfStale:
	case job.Priority == queue.Urgent:
		_, err = d.Changer.MarkStale(ctx, ids)
	default:
		// Schedules and bulk refreshes do not mark a value stale, so it stays fresh until the
		// new one is stored.
		err = d.Changer.AddToFilter(ctx, ids)
	}
	if err != nil {
		return err
	}
	requests := make([]flight.Request, len(ids))
	for i, id := range ids {
		requests[i] = flight.Request{ID: id, Seen: store.AnyLoad, Force: !job.IfStale}
	}
	var failed, unstored []string
	for i, result := range d.Loader.Await(ctx, job.Priority, requests) {
		if errors.Is(result.Err, load.ErrOutdated) {
			unstored = append(unstored, ids[i])
		} else if result.Err != nil {
			failed, err = append(failed, ids[i]), result.Err
		}
	}
	// Another definition has taken over since the job was taken, so these ids are queued
	// again for its refreshers.
	if err := d.Loader.Enqueue(ctx, unstored, job.IfStale, queue.Options{Priority: job.Priority, Retries: job.RetriesLeft}); err != nil {
		return err
	}
	if err == nil || job.IfStale {
		return err
	}
	if _, markErr := d.Changer.MarkStale(ctx, failed); markErr != nil || job.RetriesLeft <= 0 {
		return err
	}
	// Running this job again would also reload the ids that are done.
	return d.Loader.Enqueue(ctx, failed, true, queue.Options{Priority: job.Priority, Retries: job.RetriesLeft - 1, Delay: time.Second})
}
