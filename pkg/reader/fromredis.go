package reader

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/bloom"
	"github.com/everwarm/everwarm/internal/load"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// patience is how long a read waits for Redis if it has an old value to serve instead.
const patience = 250 * time.Millisecond

// readBytes is what a read takes beside its values.
const readBytes = 512

var errSlowRedis = fmt.Errorf("%w to answer within %v", redisconn.ErrRedis, patience)

// fromRedisPromptly is fromRedis, but does not wait long if every read has an old value that it
// may serve. Redis can freeze at any moment, and that takes seconds to notice. The reads then
// go on in the background, so that a Redis which is only slow still brings their new values.
func (r *Reader[K, V]) fromRedisPromptly(ctx context.Context, reads []read[K, V], gets []store.Read, asked envelope.Time) (all bool) {
	for i := range reads {
		if rd := &reads[i]; rd.pending() && !r.servesWithoutRedis(rd.lastResort.entry) {
			return r.fromRedis(ctx, ctx, reads, gets, asked)
		}
	}
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	all = r.fromRedis(ctx, limited, reads, gets, asked)
	var late []string
	for i := range reads {
		if rd := &reads[i]; errors.Is(rd.err, context.DeadlineExceeded) && ctx.Err() == nil {
			rd.err, late = errSlowRedis, append(late, rd.request.ID)
		}
	}
	if tasks := r.client.process.Conn.Tasks; len(late) > 0 {
		tasks.Go(func() { r.fetch(tasks.Context(), late) })
	}
	return all
}

// fetch brings the local entries of ids up to date with Redis, a batch at a time. Those
// for which there is no room are left to their next reads.
func (r *Reader[K, V]) fetch(ctx context.Context, ids []string) {
	account := &memory.Account{Pool: r.client.process.Conn.Memory.Backlog}
	ctx = memory.WithAccount(ctx, account)
	for len(ids) > 0 && ctx.Err() == nil {
		ids = r.fetchSome(ctx, account, ids)
		account.Keep(0)
	}
}

// fetchSome fetches the first ids, until their old entries take redisconn.MaxBytes. It returns the others.
func (r *Reader[K, V]) fetchSome(ctx context.Context, account *memory.Account, ids []string) (rest []string) {
	var reads []read[K, V]
	var gets []store.Read
	for ; len(ids) > 0 && account.Held() < redisconn.MaxBytes; ids = ids[1:] {
		id := strings.Clone(ids[0]) // The local cache must not keep the message that it is part of.
		key, _ := r.keys.Parse(id)  // It has an entry, so it is valid.
		if old, ok := r.local.peek(key); ok && account.Take(readBytes+int(old.weight)) == nil {
			rd := read[K, V]{key: key, request: flight.Request{ID: id}, registration: r.local.begin(id), lastResort: answer[V]{entry: old}}
			rd.unasked = true
			defer r.local.end(id, rd.registration)
			reads, gets = append(reads, rd), append(gets, store.Read{ID: id})
		}
	}
	r.fromRedis(ctx, ctx, reads, gets, r.clock.Now())
	return ids
}

// fromRedis reads the keys of the pending reads, waiting for them until wait ends. It reports whether it answered them all.
func (r *Reader[K, V]) fromRedis(ctx, wait context.Context, reads []read[K, V], gets []store.Read, asked envelope.Time) (all bool) {
	r.data.Changer.Get(wait, gets)
	hits, next := 0, gets
	for i := range reads {
		rd := &reads[i]
		if !rd.pending() {
			continue
		}
		rd.err = next[0].Err
		if old := rd.lastResort.entry; rd.err == nil {
			rd.lastResort = answer[V]{} // Redis knows better than the local entry, which may have been invalidated.
			r.accept(ctx, rd, next[0].Raw, FromRedis, asked)
			sameLoad := old != nil && rd.late && rd.lastResort.entry.header.Loaded == old.header.Loaded
			if old != nil && !sameLoad && (rd.entry == nil || !rd.entry.cached) {
				r.local.drop(rd.request.ID, old.header.Version)
			}
		}
		if rd.entry != nil {
			hits++
		} else if rd.err != nil {
			rd.failedAt = time.Now()
		}
		next = next[1:]
	}
	r.data.Loader.CountHits(hits)
	return hits == len(gets)
}

// fromFilter answers for the missing ids that the filter knows to be absent.
// They were asked of Redis at the given time, which is zero if they have not been.
func (r *Reader[K, V]) fromFilter(ctx context.Context, reads []read[K, V], asked envelope.Time) {
	state, now := r.data.State.State(), r.clock.Now()
	if !state.TrustsFilter(now) {
		return
	}
	var places []int
	var ids []string
	for i := range reads {
		if rd := &reads[i]; rd.pending() && rd.request.Seen == 0 && rd.request.After == 0 && !rd.request.Force {
			places, ids = append(places, i), append(ids, rd.request.ID)
		}
	}
	var rejected []*read[K, V]
	var again []store.Read
	for i, isRejected := range r.data.Filter.Rejects(ctx, state.FilterLabel, ids) {
		if isRejected {
			rejected, again = append(rejected, &reads[places[i]]), append(again, store.Read{ID: ids[i], Main: true})
		}
	}
	if r.clock.Now().Sub(asked).Abs() >= bloom.SwapDelay {
		r.data.Changer.Get(ctx, again)
	}
	for i, rd := range rejected {
		if again[i].Raw == "" && again[i].Err == nil {
			e, _ := r.decode(envelope.Header{Absent: true}, load.AbsentPayload(state.Rows))
			r.serveTransient(rd, e, FromFilter, now.Add(rejectionLife))
		}
	}
}
