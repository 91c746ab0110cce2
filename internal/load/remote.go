package load

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/jobs"
)

// ErrNoRefresher means that nobody can load the dataset.
var ErrNoRefresher = errors.New("no refresher that serves this dataset is alive")

// requestLife is how long a refresher keeps a request that has not been repeated.
const requestLife = 3 * pollPeriod

// A reader that waits sends a request over pub/sub, and repeats it at each poll.
// That is quicker than a job, and it lapses by itself once the reader has gone.
//
// Its fields are separated by NUL, which no id holds: the refresher that should
// act, or "" for all; the number of queries that wait for it; their names,
// outermost first; and the ids.
type request struct {
	refresher string
	path, ids []string
}

func (r request) String() string {
	return strings.Join(slices.Concat([]string{r.refresher, strconv.Itoa(len(r.path))}, r.path, r.ids), "\x00")
}

func parseRequest(message string) (request, bool) {
	fields := strings.Split(message, "\x00")
	if len(fields) < 3 {
		return request{}, false
	}
	n, err := strconv.Atoi(fields[1])
	if err != nil || n < 0 || n > len(fields)-2 {
		return request{}, false
	}
	return request{fields[0], fields[2 : 2+n], fields[2+n:]}, true
}

func (l *Loader) requestChannel() string { return l.conn.DatasetKey(l.dataset.Name, "requests") }

// ServeRequests makes this process load for the readers that ask it by name.
func (l *Loader) ServeRequests(bus *notify.Bus, name string) *notify.Subscription {
	l.serving.Store(true)
	return bus.Subscribe(l.requestChannel(), func(message string) {
		if !strings.HasPrefix(message, "\x00") && !strings.HasPrefix(message, name+"\x00") {
			return
		}
		r, _ := parseRequest(message)
		l.submitIDs(&call{class: l.classOf(queue.Urgent, len(r.ids)), parent: remoteChain(r.path), expires: time.Now().Add(requestLife)}, r.ids)
	}, nil)
}

// jobHistory says how a flight has asked refreshers so far.
type jobHistory struct {
	requests int
	jobs     int
	nextJob  time.Time
}

// askRefreshers is the load path of a process without the loader. One round
// trip looks at the ids and sends the request. The flights then park.
func (l *Loader) askRefreshers(ctx context.Context, b *batch) {
	flights := l.fillBatch(b)
	if len(flights) == 0 {
		return
	}
	r := request{refresher: l.state.State().PickRefresher(), path: b.queue.parent.path()}
	for _, f := range flights {
		if slices.ContainsFunc(f.waiters, func(w *waiter) bool { return w.Value }) {
			if r.ids = append(r.ids, f.id); f.jobs.requests > 0 {
				r.refresher = "" // the one that was asked may have died
			}
			f.jobs.requests++
		}
	}
	var send *redisconn.Step
	if len(r.ids) > 0 {
		send = l.conn.Publish(l.entries.Key(r.ids[0]), l.requestChannel(), r.String())
		send.Optional = true
	}
	leases, err := l.acquire(b, "", flights, nil, send)
	if err != nil {
		l.fail(ctx, b, flights, err)
		return
	}
	if send != nil {
		l.reporter.Warn(ctx, "could not send a request to the refreshers, so reads wait for a job", send.Err)
	}
	unclaimed := l.selectToLoad(b, flights, leases)
	if len(unclaimed) > 0 && l.state.HasNoRefresher() {
		_, _ = l.state.Poll(ctx) // one may have started since the last heartbeat
	}
	if len(unclaimed) > 0 && l.state.HasNoRefresher() {
		l.finish(unclaimed, func(int) Result { return Result{Err: ErrNoRefresher} })
		return
	}
	if err := l.enqueueDue(ctx, b, unclaimed); err != nil {
		l.fail(ctx, b, unclaimed, err)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.park(unclaimed)
	l.startBatches()
}

// enqueueDue queues jobs for flights that nobody is loading. A job can be lost, so it
// queues them again, with growing pauses, while they stay that way.
//
// A refresh always takes a job, which outlives its caller. A read takes one only
// when its requests have gone unanswered, as when pub/sub does not get through.
// That job may outlive the reader, so it goes in the background.
func (l *Loader) enqueueDue(ctx context.Context, b *batch, flights []*flight) error {
	const unansweredRequests = 3
	priority, firstPause := queue.Urgent, pollPeriod
	if b.queue.class == guard.Background {
		priority, firstPause = queue.Background, 4*pollPeriod
	}
	var reads, refreshes, forced []string
	now := time.Now()
	for _, f := range flights {
		isRefresh := slices.ContainsFunc(f.waiters, func(w *waiter) bool { return !w.Value })
		switch {
		case now.Before(f.jobs.nextJob) || (!isRefresh && (f.jobs.requests < unansweredRequests || f.jobs.jobs > 0)):
			continue
		case !isRefresh:
			reads = append(reads, f.id)
		case priority == queue.Background && f.jobs.jobs == 0 && f.waiters[0].After != 0:
			forced = append(forced, f.id) // or it would wait out MinInterval
		default:
			refreshes = append(refreshes, f.id)
		}
		f.jobs.nextJob = now.Add(firstPause << min(f.jobs.jobs, 4))
		f.jobs.jobs++
	}
	if len(reads)+len(refreshes)+len(forced) == 0 {
		return nil
	}
	l.stopGathering(b) // the queue's Redis may be slow
	l.reporter.Warn(ctx, "could not queue a job for waiting reads", l.Enqueue(ctx, reads, true, queue.Options{Priority: queue.Background}))
	return errors.Join(
		l.Enqueue(ctx, refreshes, true, queue.Options{Priority: priority}),
		l.Enqueue(ctx, forced, false, queue.Options{Priority: priority}))
}

// Enqueue queues jobs for ids.
func (l *Loader) Enqueue(ctx context.Context, ids []string, ifStale bool, options queue.Options) error {
	if len(ids) == 0 {
		return nil
	}
	job := jobs.Refresh{Dataset: l.dataset.Name, IDs: make([]string, len(ids)), IfStale: ifStale}
	for i, id := range ids {
		job.IDs[i] = l.dataset.Key.Format(id)
	}
	return l.jobs.Enqueue(ctx, job, options)
}
