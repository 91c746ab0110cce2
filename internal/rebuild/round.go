package rebuild

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/guard"
	jobqueue "github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// A round takes a batch of flights one step further. It hands each back
// exactly once, through finish, again or later.
type round struct {
	*Loader
	class     class
	queue     *queue
	gathering bool
	urgent    atomic.Bool

	token      string // empty without a loader
	generation uint32
	leased     map[*flight]envelope.Time // when each lease was won
}

// run is the load path.
func (r *round) run(ctx context.Context, flights []*flight) {
	if r.class == alone {
		began := time.Now()
		r.load(ctx, flights)
		background.Sleep(ctx, guard.AloneGap-time.Since(began)) // so that the next batch gathers before it is cut
		return
	}
	leases, err := r.acquire(ctx, flights)
	if err != nil {
		r.giveUpUnleased(ctx, flights, err)
		return
	}
	r.recheck(ctx, flights, leases)

	var won, needless, busy, unclaimed, moved []*flight
	for i, f := range flights {
		switch status := leases[i].Status; {
		case status == store.Won && len(f.waiters) == 0:
			needless = append(needless, f)
		case status == store.Won:
			won, r.leased[f] = append(won, f), leases[i].Now
		case status == store.Held && len(f.waiters) > 0:
			busy, f.nextAsk = append(busy, f), time.Time{}
		case status == store.Free && len(f.waiters) > 0:
			unclaimed = append(unclaimed, f)
		default:
			moved = append(moved, f)
		}
	}
	r.release(ctx, needless, make([]error, len(needless)))
	r.again(append(moved, needless...))
	r.later(busy)
	r.ask(ctx, unclaimed)

	if len(won) > 0 {
		r.Store.CheckEvictions()
		held := ids(won)
		stop := background.KeepAlive(ctx, store.Heartbeat, func() { _ = r.Data.Renew(ctx, r.token, held) }) // a lost lease shows when publishing
		defer stop()
		r.load(ctx, won)
	}
}

// acquire reads the generation and then takes the leases. A load that raced
// with InvalidateAll therefore carries the old generation.
func (r *round) acquire(ctx context.Context, flights []*flight) ([]store.Lease, error) {
	state, err := r.Data.Poll(ctx)
	if err != nil {
		return nil, err
	}
	r.generation, r.leased = state.Generation, make(map[*flight]envelope.Time, len(flights))
	if r.CanLoad() {
		r.token = store.NewToken()
	}
	claims := make([]store.Claim, len(flights))
	for i, f := range flights {
		claims[i] = store.Claim{ID: f.id, Seen: f.seen, Since: f.waiters[0].since}
	}
	return r.Data.Acquire(ctx, r.token, claims)
}

// recheck answers the waiters whom Redis can already answer.
func (r *round) recheck(ctx context.Context, flights []*flight, leases []store.Lease) {
	// A header is enough to judge by; fetch the envelope where a waiter will take it.
	var reads []store.Read
	var places []int
	for i, f := range flights {
		h, err := envelope.ParseHeader(leases[i].Header)
		if err == nil && slices.ContainsFunc(f.waiters, func(w *waiter) bool { return w.Value && w.satisfiedBy(&h, r.generation, leases[i].Now) }) {
			r.Data.Hear(f.id, h.Version)
			reads, places = append(reads, store.Read{ID: f.id}), append(places, i)
		}
	}
	r.Data.Get(ctx, reads)
	whole := make([]store.Read, len(flights))
	for n, i := range places {
		whole[i] = reads[n]
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	for i, f := range flights {
		lease := &leases[i]
		f.seen = store.Stamp(lease.Header)
		f.waiters = slices.DeleteFunc(f.waiters, func(w *waiter) bool {
			result := r.judge(w, lease, &whole[i])
			if result == (Result{}) {
				w.since = cmp.Or(w.since, lease.Now)
				return false
			}
			r.answer(w, result)
			return true
		})
	}
}

// judge returns a waiter's answer, or the zero Result if it must wait on. It needs r.mu.
func (r *round) judge(w *waiter, lease *store.Lease, whole *store.Read) Result {
	if lease.Status == store.Failed && w.since != 0 {
		return Result{Err: lease.Err}
	}
	found := Result{Raw: lease.Header}
	if w.Value {
		if found = (Result{whole.Raw, whole.Err}); found.Err != nil {
			return found
		}
	}
	h, err := envelope.ParseHeader(found.Raw)
	if err != nil {
		return Result{}
	}
	if w.satisfiedBy(&h, r.generation, lease.Now) {
		return found
	}
	if wait := h.Loaded.Add(r.Dataset.MinInterval).Sub(lease.Now); wait > 0 && wait <= r.Dataset.MinInterval &&
		w.call.class == backgroundClass && w.After == 0 && !w.Force && h.Generation == r.generation {
		r.postpone(w.ID, wait)
		return found
	}
	return Result{}
}

// ask queues a job for flights that nobody is loading. It asks again, ever
// more rarely, while they stay that way, since a job can be lost.
func (r *round) ask(ctx context.Context, flights []*flight) {
	if len(flights) == 0 {
		return
	}
	if r.Data.Deserted() {
		r.fail(flights, ErrNoRefresher)
		return
	}
	how, firstPause := jobqueue.Options{Priority: jobqueue.Urgent}, 250*time.Millisecond
	if r.class == backgroundClass {
		how.Priority, firstPause = jobqueue.Background, 4*firstPause
	}
	var due, forced []string
	for _, f := range flights {
		if now := time.Now(); now.After(f.nextAsk) {
			// A background job that is not forced would wait out MinInterval.
			if r.class == backgroundClass && f.asks == 0 && f.waiters[0].After != 0 {
				forced = append(forced, f.id)
			} else {
				due = append(due, f.id)
			}
			f.nextAsk = now.Add(firstPause << min(f.asks, 4))
			f.asks++
		}
	}
	if err := errors.Join(r.Enqueue(ctx, due, true, how), r.Enqueue(ctx, forced, false, how)); err != nil {
		r.giveUpUnleased(ctx, flights, err)
		return
	}
	r.later(flights)
}

func ids(flights []*flight) []string {
	ids := make([]string, len(flights))
	for i, f := range flights {
		ids[i] = f.id
	}
	return ids
}
