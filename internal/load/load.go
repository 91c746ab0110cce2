package load

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

const (
	// maxFruitless ends the halving of a failed batch. Once this many random ids have each
	// failed alone, and none has succeeded, the rest of the batch fails too.
	maxFruitless = 12
	// maxLostLeases is how often a flight may lose its lease during a load before it fails
	// with a Redis error.
	maxLostLeases = 3
)

// load is the load path. In the usual case it takes two round trips to Redis:
//
//  1. claim reads the generation, passes the guard and takes the leases.
//  2. The query runs.
//  3. publish stores the values, ends the leases, announces, and leaves the guard.
func (l *Loader) load(ctx context.Context, b *batch) {
	b.place, b.token = l.guard.Place(l.dataset, b.queue.class), redisconn.NewToken()
	defer b.place.Vacate()
	won := l.claim(ctx, b)
	l.stopGathering(b)
	ctx, endSpan := l.startSpan(ctx, won)
	defer endSpan()
	l.queryAndPublish(ctx, b, won)
}

// claim returns the flights whose leases it has won, with a place in the guard.
//
// It asks for both at once. If the guard refuses, it gives the leases back and waits
// with none, so that no other process waits for it in turn. It then fills the batch
// again, since some callers will have come and others gone.
func (l *Loader) claim(ctx context.Context, b *batch) []*flight {
	for crowded := l.isCrowded(b.queue); ctx.Err() == nil; crowded = true {
		var err error
		token := b.token
		if crowded {
			if err = b.place.Await(ctx, pollPeriod); errors.Is(err, guard.ErrBusy) {
				token, err = "", nil // only look whether somebody else has loaded them
			}
		}
		flights := l.fillBatch(b)
		if len(flights) == 0 {
			break
		}
		var admit *redisconn.Step
		var leases []store.Lease
		if err == nil {
			if token != "" {
				admit = b.place.AdmitStep()
			}
			leases, err = l.acquire(b, token, flights, admit, nil)
		}
		if err != nil {
			l.fail(ctx, b, flights, err)
			break
		}
		b.place.Admitted(admit)

		needed := l.selectToLoad(b, flights, leases)
		if b.place.Held() {
			now := time.Now()
			b.leased, b.leasedAt, b.renewedAt = needed, now, now
			return needed
		}
		if token != "" {
			l.release(b, needed, nil)
		}
		l.retry(needed)
	}
	return nil
}

// acquire reads the generation and takes the flights' leases, or only reads their
// state if token is empty. The steps before and after share the round trip.
//
// The generation is read before the query, so a load that races with
// InvalidateAll or MarkStale carries the old one.
func (l *Loader) acquire(b *batch, token string, flights []*flight, before, after *redisconn.Step) ([]store.Lease, error) {
	claims := make([]store.Claim, len(flights))
	for i, f := range flights {
		claims[i] = store.Claim{ID: f.id, Seen: f.seen, Since: f.waiters[0].since}
	}
	// Close must not cut this short, or nobody would know which leases to give back.
	ctx, sent := l.conn.Tasks.CleanupContext(), time.Now()
	read, believed := l.state.ReadGeneration(), l.state.Generation().Current
	step := l.entries.AcquireStep(token, believed, claims)
	indexing := l.beginIndexing(token, flights)
	if err := l.conn.Run(ctx, read.Step, before, step, indexing.step, after); err != nil {
		return nil, err
	}
	snapshot, err := read.Result(ctx)
	if err != nil {
		return nil, err
	}
	generation, leases := snapshot.Generation, store.Leases(step)
	b.generation, b.outdated = generation.Current, snapshot.Outdated
	for i, f := range flights {
		f.observed = observation{generation: generation, at: leases[i].Now, sent: sent}
		if leases[i].Status == store.Refused && believed != generation.Current {
			leases[i] = store.Lease{Status: store.Changed, Now: leases[i].Now} // look again
		}
	}
	return leases, l.finishIndexing(ctx, indexing, snapshot.Index, flights, leases)
}

// selectToLoad returns the flights that this batch must load. It first answers the
// waiters whom Redis can answer already, parks the flights whose leases another
// process holds, and requeues the rest.
func (l *Loader) selectToLoad(b *batch, flights []*flight, leases []store.Lease) (needed []*flight) {
	var held, needless []*flight
	readable := make([]bool, len(flights)) // its waiters need only read the envelope
	l.mu.Lock()
	for i, f := range flights {
		readable[i] = l.answerFromLease(b, f, &leases[i])
		if leases[i].Status == store.Won && (readable[i] || len(f.waiters) == 0) {
			needless = append(needless, f)
		}
	}
	if len(needless) > 0 {
		l.mu.Unlock()
		l.release(b, needless, nil)
		l.mu.Lock()
	}
	defer l.mu.Unlock()
	needed = make([]*flight, 0, len(flights))
	for i, f := range flights {
		switch status := leases[i].Status; {
		case readable[i]:
			f.woken = true
			l.requeue(f, l.rechecks)
		case len(f.waiters) > 0 && (status == store.Won || status == store.Free):
			needed = append(needed, f)
		case len(f.waiters) > 0 && status == store.Held:
			held = append(held, f)
		default:
			l.requeue(f, f.home)
		}
	}
	l.park(held)
	l.startBatches()
	return needed
}

// answerFromLease answers the waiters who need no more than a header, or who must be
// told of a failure. It reports whether some of the others need only read the envelope
// that is in Redis, and this batch has no load to run for the rest. It needs l.mu.
func (l *Loader) answerFromLease(b *batch, f *flight, lease *store.Lease) (readable bool) {
	h, missing := envelope.ParseHeader(lease.Header)
	f.seen, f.observed.used = store.StampOf(lease.Header), h.Used
	unsatisfied := false
	l.answerAll(f, func(w *waiter) Result {
		if b.outdated && !w.Value {
			return Result{Err: ErrOutdated}
		}
		if lease.Status == store.Refused || (lease.Status == store.Failed && w.since != 0) {
			return Result{Err: lease.Err}
		}
		satisfied := missing == nil && w.satisfiedBy(&h, f.observed.generation, lease.Now)
		if w.since == 0 {
			w.since = lease.Now
		}
		switch wait := h.Loaded.Add(l.dataset.MinInterval).Sub(lease.Now); {
		case satisfied && w.Value:
			readable = true
		case satisfied:
			return Result{Raw: lease.Header}
		case wait > 0 && wait <= l.dataset.MinInterval && w.call.class == guard.Background && w.After == 0 && !w.Force &&
			f.observed.generation.Includes(h.Generation):
			l.postpone(w.ID, wait)
			return Result{Raw: lease.Header}
		default:
			unsatisfied = true
		}
		return Result{}
	})
	return readable && (!unsatisfied || lease.Status != store.Won)
}

// queryAndPublish loads flights whose leases the batch holds. If a batch fails with an
// error that one id may have caused, it is halved, so that the bad id fails no other.
func (l *Loader) queryAndPublish(ctx context.Context, b *batch, won []*flight) {
	fruitless, answered := 0, false
	for stack := [][]*flight{won}; len(stack) > 0 && len(won) > 0; {
		flights := stack[len(stack)-1]
		stack = stack[:len(stack)-1]

		began := time.Now()
		payloads, failed, err := l.query(ctx, b, flights)
		switch several := len(flights) > 1 && ctx.Err() == nil; {
		case err == nil:
			answered = true
			l.publish(ctx, b, flights, payloads, failed, len(stack) == 0)
		case errors.Is(err, errGiveWay):
			l.release(b, flights, nil)
			l.setApart(flights[0])
		case several && (errors.Is(err, errSplit) || errors.Is(err, errTimeout)):
			l.release(b, flights, nil)
			l.split(b, flights, began)
		case several && !isGeneral(err) && (answered || fruitless < maxFruitless):
			flights = slices.Clone(flights)
			rand.Shuffle(len(flights), func(i, j int) { flights[i], flights[j] = flights[j], flights[i] })
			stack = append(stack, flights[len(flights)/2:], flights[:len(flights)/2])
		default:
			fruitless++
			l.fail(ctx, b, flights, err)
		}
	}
}

// publish stores what a query found, and answers its flights. After the
// batch's last query it also gives up the place in the guard.
func (l *Loader) publish(ctx context.Context, b *batch, flights []*flight, payloads map[string][]byte, failed map[string]error, last bool) {
	loaded, sealed := make([]*flight, 0, len(flights)), make([]string, 0, len(flights))
	var bad, deferred []*flight
	var errs []error
	held := time.Since(b.leasedAt)
	for _, f := range flights {
		raw, err := "", failed[f.id]
		if err == nil {
			raw, err = l.seal(ctx, b, f, payloads[f.id], held)
		}
		switch {
		case err == nil:
			loaded, sealed = append(loaded, f), append(sealed, raw)
		case errors.Is(err, codec.ErrBatchFull):
			deferred = append(deferred, f)
		default:
			bad, errs = append(bad, f), append(errs, err)
		}
	}
	l.failEach(ctx, b, bad, errs)
	l.release(b, deferred, nil)
	l.retry(deferred)
	if len(loaded) == 0 {
		return
	}

	var err error
	switch {
	case b.outdated:
		l.deliverUnstored(ctx, b, loaded, sealed)
		return
	case l.isOffline():
		err = l.changer.InvalidateLater(ids(loaded), loaded[0].observed.at)
	default:
		result := store.Loaded{Token: b.token, IDs: ids(loaded), Sealed: sealed, NullTTL: l.dataset.NullTTL, AnnounceAll: l.serving.Load()}
		if last {
			result.Then = b.place.VacateStep()
		}
		if sealed, err = l.entries.Publish(l.conn.Tasks.CleanupContext(), result); err == nil && last {
			b.place.Vacated()
		}
	}
	if err != nil {
		l.fail(ctx, b, loaded, err)
		return
	}
	l.deliver(loaded, sealed)
}

// seal returns the envelope of a payload, or an absent marker if the id has no row.
// Its header holds the dataset's TTL and other policy.
func (l *Loader) seal(ctx context.Context, b *batch, f *flight, payload []byte, held time.Duration) (string, error) {
	// Redis's clock has gone on for at least as long as the batch has held its leases.
	ds, now := l.dataset, f.observed.at.Add(held)
	h := envelope.Header{
		Version: now, Begun: f.observed.at, Loaded: now, Used: now, Generation: b.generation,
		TTL: ds.TTL + rand.N(ds.TTL/10), MaxStale: ds.MaxStale, Retain: ds.Retain,
	}
	if l.isOffline() || b.outdated {
		h.Version = h.Begun // It is not stored, so whatever was stored or announced meanwhile must overtake it.
	} else if f.observed.used != 0 {
		h.Used = min(f.observed.used, now) // Only reads extend retention.
	}
	if IsAbsent(ds.Rows, payload) {
		h.Absent, h.TTL, h.MaxStale, payload = true, ds.NullTTL, 0, []byte(AbsentPayload(ds.Rows))
	}
	if l.pinned[f.id] && !l.isOffline() {
		var err error
		if h.Copies, err = l.PinnedCopies(ctx, f.id); err != nil {
			return "", err
		}
		h.Pinned = true
	}
	return h.Seal(payload)
}

// deliver answers the flights that were stored. It loads again those that lost
// their lease, and in the background those that changed while they were loaded.
func (l *Loader) deliver(flights []*flight, stored []string) {
	done, raws := make([]*flight, 0, len(flights)), make([]string, 0, len(flights))
	var lost, hopeless []*flight
	var changed []string
	for i, f := range flights {
		if h, err := envelope.ParseHeader(stored[i]); err == nil {
			done, raws, f.seen = append(done, f), append(raws, stored[i]), ""
			if (h.Marked || h.Void) && !l.AwaitsSweep(f.id, &h) {
				changed, f.seen = append(changed, f.id), store.StampOf(stored[i])
			}
		} else if f.lostLeases++; f.lostLeases < maxLostLeases {
			lost = append(lost, f)
		} else {
			hopeless = append(hopeless, f)
		}
	}
	l.reporter.Count(dataset.KeyLoaded, len(done))
	l.LoadInBackground(changed)
	l.finish(done, func(i int) Result { return Result{Raw: raws[i]} })
	l.retry(lost)
	if len(hopeless) > 0 {
		l.reporter.Log.Warn("leases keep vanishing from Redis; is it evicting keys at maxmemory?")
		l.finish(hopeless, func(int) Result { return Result{Err: fmt.Errorf("%w to keep the lease", redisconn.ErrRedis)} })
	}
}

func (l *Loader) fail(ctx context.Context, b *batch, flights []*flight, err error) {
	l.failEach(ctx, b, flights, slices.Repeat([]error{err}, len(flights)))
}

// failEach fails flights, here and for those who wait in other processes.
func (l *Loader) failEach(ctx context.Context, b *batch, flights []*flight, errs []error) {
	if len(flights) == 0 {
		return
	}
	if ctx.Err() == nil {
		failSpan(ctx, errs[0])
		l.reporter.Count(dataset.KeyFailed, len(flights))
		l.reporter.Log.Warn("could not load", "ids", len(flights), "first_id", flights[0].id, "error", errs[0])
	}
	finish := func() { l.finish(flights, func(i int) Result { return Result{Err: errs[i]} }) }
	ownFault := b.outdated || (errors.Is(errs[0], redisconn.ErrRedis) && (!l.serving.Load() || !redisconn.IsFull(errs[0])))
	if ctx.Err() == nil && !ownFault {
		l.release(b, flights, errs)
		finish()
		return
	}
	// The fault is this process's own, so it records no failure, and other processes try
	// for themselves. Its callers are answered first, since releasing may wait for Redis
	// to fail again.
	finish()
	l.release(b, flights, nil)
}

// release gives up the flights' leases. If that fails, they expire. errs may be nil.
func (l *Loader) release(b *batch, flights []*flight, errs []error) {
	if b.token == "" || len(flights) == 0 {
		return
	}
	if errs == nil {
		errs = make([]error, len(flights))
	}
	_ = l.entries.Release(l.conn.Tasks.CleanupContext(), b.token, b.generation, l.dataset.TTL, ids(flights), errs)
}
