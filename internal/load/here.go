package load

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// maxLostLeases is how often a flight may lose its lease during a load before it fails.
const maxLostLeases = 3

var errLostLease = fmt.Errorf("%w to keep the lease; is it evicting keys at maxmemory?", redisconn.ErrRedis)

// localLoad is one batch of a process that has the loader.
type localLoad struct {
	*Loader
	batch *flight.Batch
	place *guard.Place

	snapshot           fleet.Snapshot
	askedAt, renewedAt time.Time // when it asked for its leases, and when it last renewed them
	leasedAt           time.Time // when it had them
}

// loadHere is the step of a process that has the loader. A read waits for the first two of its parts:
//
//  1. One round trip reads the keys and the generation, passes the guard and takes the leases.
//  2. The query runs.
//  3. One round trip stores the values, ends the leases, announces, and leaves the guard.
func (l *Loader) loadHere(b *flight.Batch) {
	h := &localLoad{Loader: l, batch: b, place: l.Guard.Place(l.Dataset, b.Class)}
	defer h.place.Vacate()
	if b.Class == guard.Background && l.State.Unfollowed() {
		h.place.Narrow() // Every key that is read falls due, and that must not become an avalanche.
	}
	size, refusal := l.nextQuery()
	won := h.lease(size)
	if len(won) == 0 {
		return
	}
	flights := flightsOf(won)
	if h.snapshot.Outdated && l.Dataset.Boards != nil { // See buildHere.
		h.release(flights, nil)
		b.Requeue(flights)
		return
	}
	ctx, endSpan := l.traceLoad(l.Conn.Tasks.Context(), len(won), won)
	defer endSpan()
	ctx, leave := h.makeRoom(codec.WithGeneration(ctx, h.snapshot.Generation.Current), flights)
	defer leave()
	query := h.queryLeased
	if l.Dataset.Boards != nil {
		query = h.build
	}
	o := query(ctx, won, refusal)
	h.giveUp(ctx, o.failed, o.errs)
	switch {
	case o.split:
		h.release(flights, nil)
		b.Split()
	case len(o.loaded) == 0:
	case h.snapshot.Outdated:
		h.keepUnstored(ctx, o.loaded, o.sealed)
	default:
		h.publish(ctx, o.loaded, o.sealed)
	}
}

// queryLeased runs the query for the flights whose leases the batch has won, and keeps those meanwhile.
func (h *localLoad) queryLeased(ctx context.Context, won []sighting, refusal error) outcome {
	flights := flightsOf(won)
	return h.query(ctx, h.batch, flights, refusal, func() { h.renew(flights) }, func(i int) (envelope.Header, error) { return h.header(ctx, &won[i]) })
}

// lease takes the batch's flights, and returns up to size whose leases it has won, with a place in the guard.
//
// It asks for both at once. If the guard refuses, it gives the leases back, so that no other
// process waits for this one in turn. The class's next batches then get their places first.
func (h *localLoad) lease(size int) []sighting {
	b, crowded := h.batch, &h.crowded[h.batch.Class]
	mayLease := !crowded.Load() && !h.Guard.LimitsRate()
	var err error
	if !mayLease && !b.Glance {
		err = h.place.Await(h.Conn.Tasks.Context(), flight.PollPeriod)
		mayLease = err == nil // Otherwise it only looks whether somebody else has loaded them.
		crowded.Store(h.place.Waited())
	}
	take := size
	if b.Glance {
		take = cachekey.MaxBatch
	}
	flights := b.Take(take)
	if len(flights) == 0 {
		return nil
	} else if err != nil && !errors.Is(err, guard.ErrBusy) {
		h.lookFailed(b, flights, err)
		return nil
	}

	// At a glance, an id that has been looked at before has most likely been loaded since.
	wanted := func(f *flight.Flight) bool { return mayLease && (!b.Glance || (f.Plain() && f.Waiters[0].Unread)) }
	var look store.Look
	var admit *redisconn.Step
	if slices.ContainsFunc(flights, wanted) {
		look.Token, admit = h.batch.Token, h.place.AdmitStep()
	}
	h.askedAt = time.Now()
	sightings, snapshot, err := h.look(flights, look, wanted, size, admit)
	if err != nil {
		h.lookFailed(b, flights, err)
		if look.Token != "" {
			h.release(flights, nil)
		}
		return nil
	}
	h.snapshot, h.leasedAt, h.renewedAt = snapshot, time.Now(), time.Now()
	h.place.Admitted(admit)

	needed, giveBack := h.settle(b, sightings, snapshot)
	var won []sighting
	var later []*flight.Flight
	for _, s := range needed {
		if s.Status == store.Won && h.place.Held() {
			won = append(won, s)
		} else {
			later = append(later, s.Flight)
		}
	}
	if admit != nil && !h.place.Held() {
		crowded.Store(true)
		giveBack = append(giveBack, later...)
	}
	h.release(giveBack, nil)
	b.Requeue(later)
	return won
}

// renew extends the batch's leases and its place in the guard. It ignores errors,
// since the store finds out if a lease was lost.
func (h *localLoad) renew(flights []*flight.Flight) {
	if time.Since(h.renewedAt) < fleet.Heartbeat {
		return
	}
	h.renewedAt = time.Now()
	// Each goes by itself, since on a cluster one master may be down.
	ctx, place := h.Conn.Tasks.Context(), h.place.RenewStep()
	var both sync.WaitGroup
	both.Go(func() { _ = h.Conn.Run(ctx, place) })
	_ = h.Conn.Run(ctx, h.Entries.RenewStep(h.batch.Token, flight.IDs(flights)))
	both.Wait()
}

// header returns the header of an id whose query has just ended.
func (h *localLoad) header(ctx context.Context, s *sighting) (header envelope.Header, err error) {
	// Redis's clock has gone on for at least as long as the batch has held its leases.
	header = h.newHeader(h.snapshot.Generation.Current, s.Now, time.Since(h.leasedAt))
	if old, missing := envelope.ParseHeader(s.Raw); missing == nil {
		header.Used = min(old.Used, header.Used) // Only reads extend retention.
	}
	if !h.snapshot.Outdated {
		header.Version = header.Loaded
	}
	if h.pinned[s.ID] {
		header.Pinned = true
		header.Copies, err = h.PinnedCopies(ctx, s.ID)
	}
	return header, err
}

// keepUnstored ends an outdated batch. It has loaded for its own reads, and still under a
// lease. Otherwise a load that began before it could be stored afterwards, and the next read
// would go back to an older row. Live refreshers are asked too, so that later reads find the ids.
func (h *localLoad) keepUnstored(ctx context.Context, flights []*flight.Flight, sealed []string) {
	ids := flight.IDs(flights)
	// A read that has passed over a value in Redis must not get that older value afterwards.
	var overtaken []string
	for _, f := range flights {
		if slices.ContainsFunc(f.Waiters, func(w *flight.Waiter) bool { return w.Latest || w.After != 0 }) {
			overtaken = append(overtaken, f.ID)
		}
	}
	_, err := h.Changer.Invalidate(ctx, overtaken)
	h.Reporter.Warn(ctx, "could not remove older values", err)
	h.release(flights, nil)
	for i, f := range flights {
		answerAll(f, flight.Result{Raw: sealed[i], Status: flight.Unstored})
	}
	h.batch.Requeue(flights)
	if len(h.State.State().Refreshers) > 0 {
		h.Conn.Tasks.Go(func() {
			h.Reporter.Warn(ctx, "could not queue a job", h.Enqueue(ctx, ids, true, queue.Options{Priority: queue.Background}))
		})
	}
}

// publish stores envelopes, and gives up the place in the guard. It loads again the flights that
// have lost their lease, and in the background those that were refreshed or invalidated while they
// were loaded. One that a commit changed stays marked.
//
// A flight that only reads wait for is answered first, unless its lease is so old that it may have run
// out. Should Redis not take such a value, it may hold an older one, which this process must invalidate.
func (h *localLoad) publish(ctx context.Context, flights []*flight.Flight, sealed []string) {
	result := store.Loaded{
		Token: h.batch.Token, IDs: flight.IDs(flights), Sealed: sealed, NullTTL: h.Dataset.NullTTL, AnnounceAll: h.serving.Load(),
		Then: h.place.VacateStep(),
	}
	h.describeLeftovers(&result, flights)
	result.Carry = result.AnnounceAll && h.batch.Class <= guard.Urgent
	var storing []*flight.Flight
	for i, f := range flights {
		if !awaitsRefresh(f) && time.Since(h.askedAt) < fleet.Heartbeat {
			answerAll(f, flight.Result{Raw: sealed[i], Status: flight.Provisional})
			storing = append(storing, f)
		}
	}
	h.batch.Store(storing)
	result.Provisional = len(storing) > 0
	stored, err := h.Entries.Publish(h.Conn.Tasks.CleanupContext(), result)
	if err == nil {
		h.place.Vacated()
	}

	var changed, doubtful []string
	var unstored, hopeless []*flight.Flight
	for i, f := range flights {
		if stored[i] != "" {
			h.Reporter.Count(dataset.KeyLoaded, 1)
			answerAll(f, flight.Result{Raw: stored[i], Status: flight.Stored})
			f.Notes.Seen = 0
			header, _ := envelope.ParseHeader(stored[i])
			if (header.Marked || header.Void) && header.LagFrom == 0 && !h.AwaitsSweep(f.ID, &header) {
				changed, f.Notes.Seen = append(changed, f.ID), header.Loaded
			}
			continue
		}
		unstored = append(unstored, f)
		if slices.Contains(storing, f) {
			doubtful = append(doubtful, f.ID)
		}
		f.Notes.LostLeases++
		if err == nil && f.Notes.LostLeases == maxLostLeases {
			hopeless = append(hopeless, f)
		}
	}
	if len(doubtful) > 0 {
		h.Reporter.Warn(ctx, "could not note that a value was not stored", h.Changer.InvalidateLater(doubtful, h.Conn.Clock.Now()))
	}
	if err != nil {
		h.giveUp(ctx, unstored, slices.Repeat([]error{err}, len(unstored)))
		flights = slices.DeleteFunc(slices.Clone(flights), func(f *flight.Flight) bool { return slices.Contains(unstored, f) })
	}
	h.fail(ctx, hopeless, errLostLease)
	h.LoadInBackground(changed)
	h.batch.Requeue(flights)
}

// giveUp fails flights, each with its error, here and for those who wait in other processes. It ends their leases.
func (h *localLoad) giveUp(ctx context.Context, flights []*flight.Flight, errs []error) {
	if len(flights) == 0 {
		return
	}
	h.failEach(ctx, flights, errs)
	redisFailed := errors.Is(errs[0], redisconn.ErrRedis) && !isReadError(errs[0])
	if ctx.Err() == nil && !h.snapshot.Outdated && (!redisFailed || (h.serving.Load() && redisconn.IsFull(errs[0]))) {
		h.release(flights, errs)
		h.batch.Requeue(flights)
		return
	}
	// The fault is this process's own, so it records no failure, and other processes try
	// for themselves. Its callers are answered first, since releasing may wait for Redis
	// to fail again.
	h.batch.Requeue(flights)
	h.release(flights, nil)
}

// release gives up the flights' leases, and records each one's error if errs is not nil. If that fails, they expire.
func (h *localLoad) release(flights []*flight.Flight, errs []error) {
	if len(flights) == 0 {
		return
	}
	recorded := make([]error, len(flights))
	for i, err := range errs {
		switch {
		case isDeferred(err):
		case isReadError(err): // What keeps another key from loading may be mended with no change to this one.
			recorded[i] = errors.New(err.Error())
		default:
			recorded[i] = err
		}
	}
	_ = h.Entries.Release(h.Conn.Tasks.CleanupContext(), h.batch.Token, h.snapshot.Generation.Current, h.failureLife(), flight.IDs(flights), recorded)
	h.forget(flight.IDs(flights), 0)
	if errs != nil { // A failure stays where the lease was.
		h.forget(flight.IDs(flights), max(h.failureLife(), fleet.LeaseLife))
	}
}

// failureLife returns how long a failure that would only happen again stands in for the next load, unless the key is
// marked. The commit that mends a board may not mark it, so its build is tried again as often as a rebuild could run.
func (h *localLoad) failureLife() time.Duration {
	if h.Dataset.Boards != nil && !h.leasedAt.IsZero() {
		return max(fleet.RebuildRatio*time.Since(h.leasedAt), time.Second)
	}
	return min(h.Dataset.TTL, time.Minute)
}

func flightsOf(sightings []sighting) []*flight.Flight {
	flights := make([]*flight.Flight, len(sightings))
	for i := range sightings {
		flights[i] = sightings[i].Flight
	}
	return flights
}
