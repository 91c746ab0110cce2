package reader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// maxWaits is how often one read waits in the load path: to have its key read, for the first
// load, and once each for a result that is damaged or does not fit the type.
const maxWaits = 4

// failureLife is how long a failure of Redis counts for a key, while its call waits for other keys.
const failureLife = time.Second

// maxOldBytes is what a call with an account may hold before it keeps no more old values to fall back on.
const maxOldBytes = 1 << 20

// read is one key on its way through the slow path.
type read[K comparable, V any] struct {
	answer[V] // its entry is nil until there is one

	key          K
	request      flight.Request
	registration registration
	unasked      bool      // no caller waits for it, so it leaves the reload of a stale value to the next read
	offline      bool      // it is loaded without Redis
	provisional  bool      // its load has yet to be stored
	skipped      bool      // the load path has left it to a plain read of Redis
	late         bool      // its lastResort lags by more than MaxLag, and it waits briefly for a newer value
	lastResort   answer[V] // what to serve if nothing better can be had
	err          error     // why the last step failed
	failedAt     time.Time
}

// call is what the reads of one call share.
type call struct {
	recency recency
	// When its waits for loads end, of missing and of late values. The first read that waits sets each.
	deadline, lateDeadline time.Time
}

type answer[V any] struct {
	entry       *entry[V]
	source      Source
	unconfirmed bool // stale, whatever its age
}

// pending reports whether the read has no answer, error or late value yet.
func (rd *read[K, V]) pending() bool { return rd.entry == nil && rd.err == nil && !rd.late }

func (r *Reader[K, V]) readOne(ctx context.Context, key K) answer[V] {
	if r.fake != nil {
		return r.fromFake(ctx, key)
	}
	reads, gets := [1]read[K, V]{{key: key}}, [1]store.Read{}
	r.read(ctx, reads[:], gets[:0], &call{recency: r.recencyOf(ctx)})
	return reads[0].answer
}

// read is the slow path. It gives every read an entry, which may hold an error. gets
// is an empty buffer for their requests to Redis.
func (r *Reader[K, V]) read(ctx context.Context, reads []read[K, V], gets []store.Read, c *call) {
	keyErr, latest := r.checkKey(), c.recency != withinMaxLag
	expectsMisses := len(reads) == 1 && c.deadline.IsZero() && !latest && r.data.Loader.ExpectsMisses(ctx)
	account := memory.AccountOf(ctx)
	unread := false // some request leaves the reading of its key to the load path
	for i := range reads {
		rd := &reads[i]
		rd.err = keyErr
		if rd.pending() {
			rd.request.ID, rd.err = r.keys.ID(rd.key)
		}
		if rd.pending() {
			rd.err = r.awaitStore(ctx, rd.request.ID)
		}
		if !rd.pending() {
			continue
		}
		served := !latest && r.fromLocal(rd)
		// The local cache may drop an entry while the call waits, so each takes room. Old ones must leave room for their successors.
		old := rd.lastResort.entry
		if served && len(reads) > 1 {
			rd.err = account.Take(int(old.weight))
		}
		if rd.err != nil || !served && old != nil && account != nil && (account.Held() > maxOldBytes || account.Take(int(old.weight)) != nil) {
			*rd = read[K, V]{key: rd.key, request: flight.Request{ID: rd.request.ID}, err: rd.err}
		}
		if served {
			continue
		}
		rd.registration, rd.request.Latest = r.local.begin(rd.request.ID), latest
		switch {
		case rd.late:
			unread = true
		case c.recency == newlyLoaded:
			rd.request.Force, rd.request.Seen, unread = true, store.AnyLoad, true
		case expectsMisses && rd.lastResort.entry == nil && !r.data.Changer.Pending(rd.request.ID):
			rd.request.Unread, unread = true, true
		default:
			gets = append(gets, store.Read{ID: rd.request.ID, Main: latest})
		}
	}
	var asked envelope.Time // It stays zero for an Unread request.
	missed := false
	if len(gets) > 0 {
		asked = r.clock.Now()
		missed = !r.fromRedisPromptly(ctx, reads, gets, asked)
	}
	if unread || missed {
		cold := slices.Clone(reads) // so that a hit's reads can stay on the stack
		r.fromFilter(ctx, cold, asked)
		r.fromLoad(ctx, cold, c)
		r.fromLateLoad(ctx, cold, c)
		copy(reads, cold)
	}
	for i := range reads {
		r.local.end(reads[i].request.ID, reads[i].registration)
	}
	for i := range reads {
		rd := &reads[i]
		if rd.entry == nil {
			r.fromLastResort(ctx, rd)
		}
		if rd.entry.cached && rd.source != FromLoad {
			rd.entry.noteRead(r.client.now.Load())
		}
		if !r.ranked && r.counter.count(rd.source) { // A board's read is counted once it has its rows.
			r.sample(rd.key, rd.entry)
		}
	}
}

// awaitStore waits while a value that this process has served is on its way to Redis, which may hold an older one.
func (r *Reader[K, V]) awaitStore(ctx context.Context, id string) error {
	stored := r.data.Loader.Storing(id)
	if stored == nil {
		return nil
	}
	select {
	case <-stored:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// fromLocal serves a local entry that needs some background work.
func (r *Reader[K, V]) fromLocal(rd *read[K, V]) bool {
	if r.local == nil {
		return false
	}
	e, ok := r.local.get(rd.key)
	if !ok || e.transient || e.provisional.Load() {
		return false
	}
	now := r.clock.Now()
	s := r.data.State.Judge(&e.header, now)
	if s.State.Dead() {
		return false
	}
	rd.lastResort = answer[V]{entry: e, source: FromLocal, unconfirmed: e.supersededBy != 0}
	current := s.State.Servable() && e.supersededBy == 0 && e.epoch == r.local.epoch.Load()
	if !current && (!r.data.Topic.CutOff() || !r.servesWithoutRedis(e)) {
		return false
	}
	if s.Late && r.waitsForLate(rd.request.ID, &e.header) {
		if current {
			rd.request, rd.late = replacing(rd.request.ID, &e.header), true
		}
		return false
	}
	rd.answer = rd.lastResort
	if current && int64(now) < e.checkAt.Load() {
		return true // It has been confirmed since the fast path looked.
	}
	if e.supersededBy == 0 && s.Late {
		e.checkAt.Store(int64(now.Add(clockTick))) // Waiting may soon be worth it again.
	} else if e.supersededBy == 0 {
		e.checkAt.Store(int64(min(s.Until, now.Add(revalidatePeriod))))
	}
	r.revalidator.ask(rd.request.ID, &e.header, s)
	return true
}

// servesWithoutRedis reports whether an old entry is better than a load by this
// process alone. An old value is better. An absent marker that has expired is not,
// since it may hide a new row.
func (r *Reader[K, V]) servesWithoutRedis(old *entry[V]) bool {
	if old == nil {
		return false
	}
	state, _ := old.header.State(r.data.State.Generation(), r.clock.Now())
	return !state.Invalidated() && (!old.header.Absent || state.Servable() || !r.data.Loader.CanLoadOffline())
}

// fromLoad waits for loads through Redis. Where Redis fails, it loads without it if
// this process has the loader.
func (r *Reader[K, V]) fromLoad(ctx context.Context, reads []read[K, V], c *call) {
	loader := r.data.Loader
	if c.deadline.IsZero() {
		c.deadline = time.Now().Add(loader.Timeout())
	}
	await := func(needed func(*read[K, V]) bool, wait func(context.Context, time.Time, []flight.Request) []flight.Result) bool {
		waiting := make([]*read[K, V], 0, 1)
		var requests []flight.Request
		for i := range reads {
			if rd := &reads[i]; needed(rd) {
				rd.request.Value = true
				waiting, requests = append(waiting, rd), append(requests, rd.request)
			}
		}
		if len(waiting) == 0 {
			return false
		}
		for i, result := range wait(ctx, c.deadline, requests) {
			rd := waiting[i]
			rd.err, rd.failedAt, rd.skipped, rd.request.Unread = result.Err, result.FailedAt, result.Status == flight.Skipped, false
			if rd.pending() {
				r.acceptResult(ctx, rd, result)
			}
			if rd.err != nil {
				rd.err = r.waitError(ctx, rd.err)
			}
		}
		return true
	}
	for waits := 1; waits <= maxWaits && await((*read[K, V]).pending, loader.AwaitRead); waits++ {
		if waits < maxWaits { // or a key that turns out to be missing would get no load
			r.readAgain(ctx, reads)
		}
	}
	await(func(rd *read[K, V]) bool {
		rd.offline = rd.entry == nil && errors.Is(rd.err, redisconn.ErrRedis) && loader.CanLoadOffline() && !r.servesWithoutRedis(rd.lastResort.entry)
		if rd.offline {
			r.local.goOffline(rd.request.ID, &rd.registration)
		}
		return rd.offline
	}, loader.AwaitOffline)
}

// readAgain asks Redis for the reads that the load path has skipped, and for those that Redis
// failed long ago, while their call waited for other keys. It may be back, and then a load needs a lease.
func (r *Reader[K, V]) readAgain(ctx context.Context, reads []read[K, V]) {
	var places []int
	var retried []read[K, V]
	var gets []store.Read
	for i := range reads {
		rd := &reads[i]
		if rd.skipped || (!rd.failedAt.IsZero() && errors.Is(rd.err, redisconn.ErrRedis) && time.Since(rd.failedAt) > failureLife) {
			rd.err, rd.failedAt, rd.skipped = nil, time.Time{}, false
			places, retried, gets = append(places, i), append(retried, *rd), append(gets, store.Read{ID: rd.request.ID, Main: rd.request.Latest})
		}
	}
	if len(retried) > 0 {
		r.fromRedis(ctx, ctx, retried, gets, r.clock.Now())
	}
	for n, i := range places {
		reads[i] = retried[n]
	}
}

// fromLastResort answers a read that failed: with the old value, Fallback or an error.
func (r *Reader[K, V]) fromLastResort(ctx context.Context, rd *read[K, V]) {
	err := classify(cmp.Or(rd.err, codec.ErrDamaged))
	if errors.Is(err, ErrUnavailable) {
		r.data.Reporter.Count(dataset.ReadShed, 1)
		if e := rd.lastResort.entry; e != nil && !lacksRoom(err) {
			rd.answer = answer[V]{e, rd.lastResort.source, true}
			return
		}
	}
	rd.answer = r.failure(ctx, rd.key, rd.request.ID, err)
}

// failure answers a read that has no value to serve: with Fallback's if that applies, or else with its error.
func (r *Reader[K, V]) failure(ctx context.Context, key K, id string, err error) answer[V] {
	if r.fallback != nil && errors.Is(err, ErrUnavailable) {
		value, fallbackErr := r.fallback(ctx, key)
		if fallbackErr == nil {
			return answer[V]{&entry[V]{value: value}, FromFallback, true}
		}
		err = fmt.Errorf("%w; and Fallback: %s", err, fallbackErr.Error())
	}
	return answer[V]{entry: &entry[V]{err: r.readError(id, err)}, source: fromNowhere}
}
