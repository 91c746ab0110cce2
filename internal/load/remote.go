package load

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/jobs"
)

// ErrNoRefresher means that nobody can load the dataset.
var ErrNoRefresher = errors.New("no refresher that serves this dataset is alive")

// askRefresher is the step of a process without the loader. One round trip looks at the ids,
// and sends a request for those that reads are missing. The flights then park. A refresh
// takes a job instead, which outlives its caller.
func (l *Loader) askRefresher(b *flight.Batch) {
	ctx, flights := l.Conn.Tasks.Context(), b.Take(cachekey.MaxBatch)
	if len(flights) == 0 {
		return
	}
	isRead := func(f *flight.Flight) bool {
		return (!b.Glance || f.Plain()) && slices.ContainsFunc(f.Waiters, wantsValue)
	}
	r := request{to: l.State.State().PickRefresher(), parent: b.Parent, bulk: b.Class == guard.Bulk}
	if slices.ContainsFunc(flights, func(f *flight.Flight) bool { return f.Notes.Requested }) {
		r.to = everyRefresher // The one that was asked may have died.
	}
	// On a cluster the look runs once for each slot, and each of its messages would go to every node.
	look := store.Look{Channel: l.requestChannel(), Request: r.String()}
	if l.Conn.IsCluster() {
		look = store.Look{}
	}
	sightings, snapshot, err := l.look(flights, look, isRead, len(flights), nil)
	if err != nil {
		l.lookFailed(b, flights, err)
		return
	}
	needed, _ := l.settle(b, sightings, snapshot)
	var asked, later []*flight.Flight
	for _, s := range needed {
		if s.acted {
			s.Notes.Requested = true
			r.ids = append(r.ids, requested(s.Flight))
		}
		if b.Glance && (!s.acted || jobIsDue(s.Flight)) {
			later = append(later, s.Flight)
		} else {
			asked = append(asked, s.Flight)
		}
	}
	b.Requeue(later)
	if len(asked) == 0 {
		return
	}
	if l.State.HasNoRefresher() {
		_, _ = l.State.Poll(ctx) // One may have started since the last heartbeat.
	}
	if l.State.HasNoRefresher() {
		err = ErrNoRefresher
	} else if l.Conn.IsCluster() {
		err = l.send(ctx, r)
	}
	if err != nil {
		for _, f := range asked {
			answerAll(f, flight.Result{Err: err})
		}
		b.Requeue(asked)
		return
	}
	l.parkAndEnqueue(ctx, b, asked)
}

// requested returns a flight's id as a request has it.
func requested(f *flight.Flight) string {
	if needsNewLoad(f) {
		return store.Forced + f.ID
	}
	return f.ID
}

// jobIsDue reports whether a flight waits for a refresh, and it is time to queue a job for that.
func jobIsDue(f *flight.Flight) bool { return awaitsRefresh(f) && !time.Now().Before(f.Notes.NextJob) }

func awaitsRefresh(f *flight.Flight) bool {
	return slices.ContainsFunc(f.Waiters, func(w *flight.Waiter) bool { return !w.Value })
}

// parkAndEnqueue parks flights, and queues jobs for the refreshes among them. A job can be lost,
// so it is queued again, with growing pauses, for as long as nobody loads its id.
func (l *Loader) parkAndEnqueue(ctx context.Context, b *flight.Batch, flights []*flight.Flight) {
	options, firstPause := queue.Options{Priority: queue.Urgent}, flight.PollPeriod
	if b.Class == guard.Background {
		options.Priority, firstPause = queue.Background, 4*flight.PollPeriod
	}
	var ifStale, forced []string
	for _, f := range flights {
		switch {
		case !jobIsDue(f):
			continue
		case b.Class == guard.Background && f.Notes.Jobs == 0 && f.Waiters[0].After != 0:
			forced = append(forced, f.ID) // Otherwise it would wait out MinInterval.
		default:
			ifStale = append(ifStale, f.ID)
		}
		f.Notes.NextJob = time.Now().Add(firstPause << min(f.Notes.Jobs, 4))
		f.Notes.Jobs++
	}
	l.park(b, flights) // This comes first, since the queue's Redis may be slow.
	if err := errors.Join(l.Enqueue(ctx, ifStale, true, options), l.Enqueue(ctx, forced, false, options)); err != nil {
		for _, id := range slices.Concat(ifStale, forced) {
			l.online.Wake(id, func(w *flight.Waiter) {
				if !w.Value {
					w.Answer(flight.Result{Err: err})
				}
			})
		}
	}
}

// Enqueue queues jobs for ids.
func (l *Loader) Enqueue(ctx context.Context, ids []string, ifStale bool, options queue.Options) error {
	return l.enqueue(ctx, ids, jobs.Refresh{IfStale: ifStale}, options)
}

// EnqueueEager queues jobs that a refresher hands to LoadEagerly.
func (l *Loader) EnqueueEager(ctx context.Context, ids []string) error {
	return l.enqueue(ctx, ids, jobs.Refresh{IfStale: true, Eager: true}, queue.Options{Priority: queue.Background})
}

func (l *Loader) enqueue(ctx context.Context, ids []string, job jobs.Refresh, options queue.Options) error {
	if len(ids) == 0 {
		return nil
	}
	job.Dataset, job.IDs = l.Dataset.Name, make([]string, len(ids))
	for i, id := range ids {
		job.IDs[i] = l.Dataset.Key.Format(id)
	}
	return l.Jobs.Enqueue(ctx, job, options)
}
