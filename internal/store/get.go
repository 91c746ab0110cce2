package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
)

const (
	// largeBatch is the most large values in one round trip.
	largeBatch = 2
	// roundBytes is the room that the reads of one round fill. Up to ownBytes are their caller's
	// own, so that a small read never waits behind large ones.
	roundBytes = 8 << 20
	ownBytes   = 16 << 10
	// growth is how much more room a read gets after its value has been cut.
	growth = 16

	repairPause = 20 * time.Millisecond
	routeLife   = time.Minute
)

// Read is one id to get, and then its result.
type Read struct {
	ID   string
	Main bool   // no copy will do
	Raw  string // the key's bytes; empty if it is missing or not a string
	Err  error

	done        bool
	mayBeLong   bool
	limit       int // its room in this round
	needs       int // the least room for its next; zero unless it has been cut
	ticket      redisconn.Ticket[redisconn.Get, redisconn.Value]
	routeTicket uint64
	copyKey     string        // the copy that is read, if any
	version     envelope.Time // what that copy must have
}

// Get reads envelopes, sharing round trips with concurrent callers. It reads a hot key from one
// of its copies, when one is known to be current. It charges the values to the account of ctx.
// Once that has refused one, the remaining reads fail too.
func (e *Entries) Get(ctx context.Context, reads []Read) { e.GetEach(ctx, reads, func(int) {}) }

// GetEach is Get, and calls arrived with the index of each read as it ends. A caller
// that then lets go of the value holds no more than one round's.
//
// Sizes are known only afterwards. So it reads in rounds, and each read has room for what the dataset's
// values have taken lately. A longer value is cut off, and is read in a later round with more room.
func (e *Entries) GetEach(ctx context.Context, reads []Read, arrived func(int)) {
	account := memory.AccountOf(ctx)
	var err error
	for first := 0; first < len(reads); {
		switch r := &reads[first]; {
		case r.done:
			first++
		case err != nil:
			r.Err, r.done = err, true
			arrived(first)
		default:
			err = e.round(ctx, account, reads[first:], func(i int) { arrived(first + i) })
		}
	}
}

// round reads some of the first reads that are not done. After an error, no more should be tried.
func (e *Entries) round(ctx context.Context, account *memory.Account, reads []Read, arrived func(int)) error {
	reads, room, err := e.makeRoom(ctx, account, reads)
	if err != nil {
		return err
	}
	e.ask(reads)
	account.Give(room) // Each value is now charged what it really takes.
	largest := 0
	for i := range reads {
		r := &reads[i]
		if r.done {
			continue
		}
		largest = max(largest, e.await(ctx, r))
		if !r.done {
			continue
		}
		if err == nil {
			err = account.Take(envelope.OpenSize(r.Raw))
		}
		if err != nil {
			r.Raw, r.Err = "", err
		}
		arrived(i)
	}
	e.sizes.saw(largest)
	e.leave(ctx, reads, room)
	return cmp.Or(err, ctx.Err())
}

// makeRoom returns the reads of the next round, and the room that it has taken for them, both in the
// account and at the gate for replies. It waits, or fails, only for a value that is known to be long.
func (e *Entries) makeRoom(ctx context.Context, account *memory.Account, reads []Read) (round []Read, room int, err error) {
	gate := e.conn.Memory.Replies
	round, room = allot(reads, max(e.sizes.limit(), ownBytes/len(reads)), roundBytes)
	if room <= ownBytes {
		return round, 0, nil
	}
	if account.Take(room) == nil {
		if gate.TryEnter(room) {
			return round, room, nil
		}
		account.Give(room)
	}
	if reads[0].needs == 0 {
		round, _ = allot(reads, max(minLimit, ownBytes/len(reads)), ownBytes)
		return round, 0, nil
	}
	round, room = allot(reads, e.sizes.limit(), redisconn.MaxBytes)
	err = account.Take(room)
	if err == nil {
		err = gate.Enter(ctx, room)
	}
	return round, room, err
}

// allot gives limits to the first reads for as long as they fit in most, and to one at least.
func allot(reads []Read, limit, most int) (round []Read, room int) {
	for i := range reads {
		r := &reads[i]
		if r.done {
			continue
		}
		r.limit = max(limit, r.needs)
		if i > 0 && room+r.limit > most {
			return reads[:i], room
		}
		room += r.limit
	}
	return reads, room
}

// leave gives a round's room back. If its caller has stopped waiting, the replies still come.
func (e *Entries) leave(ctx context.Context, round []Read, room int) {
	gate, tasks := e.conn.Memory.Replies, e.conn.Tasks
	switch {
	case room == 0:
	case ctx.Err() == nil:
		gate.Leave(room)
	default:
		abandoned := slices.Clone(round)
		tasks.Go(func() {
			defer gate.Leave(room)
			for i := range abandoned {
				if ticket := abandoned[i].ticket; ticket.Batcher != nil {
					_, _ = ticket.Wait(tasks.Context())
				}
			}
		})
	}
	for i := range round {
		round[i].ticket = redisconn.Ticket[redisconn.Get, redisconn.Value]{} // It holds its whole batch's values.
	}
}

// ask queues the reads that are not done.
func (e *Entries) ask(reads []Read) {
	many, mayBeLarge := len(reads) > 1, e.sizes.mayBeLarge(len(reads))
	for i := range reads {
		r := &reads[i]
		if r.done {
			continue
		}
		r.mayBeLong = mayBeLarge || r.needs > 0
		r.copyKey, r.version = e.Router.Pick(r.ID, e.conn.Clock.Now)
		if r.copyKey != "" && !r.Main && !e.topic.CutOff() {
			e.askKey(e.store.copies, r.copyKey, r, many)
		} else {
			r.copyKey = ""
			e.askMain(r, many)
		}
	}
	for i := 0; many && i < len(reads); i++ {
		if b := reads[i].ticket.Batcher; b != nil && (i == 0 || b != reads[i-1].ticket.Batcher) {
			b.Flush()
		}
	}
}

func (e *Entries) askMain(r *Read, more bool) {
	r.routeTicket = e.Router.Ticket()
	e.askKey(e.store.small, e.Key(r.ID), r, more)
}

func (e *Entries) askKey(batchers *redisconn.PerMaster[*redisconn.Gets], key string, r *Read, more bool) {
	if r.limit > largeValue {
		batchers = e.store.large
	}
	r.ticket = batchers.For(key).Add(redisconn.Get{Key: key, Limit: r.limit, MayBeLong: r.mayBeLong}, more)
}

// await ends a read, or else gives it more room for its next round. It returns the size that the value has at least.
func (e *Entries) await(ctx context.Context, r *Read) (size int) {
	value, err := r.ticket.Wait(ctx)
	if r.copyKey != "" && !value.Cut {
		if h, _, err := envelope.Open(value.Raw); err == nil && h.Version == r.version {
			r.Raw, r.done = value.Raw, true
			return len(r.Raw)
		}
		// A caller that has stopped waiting gets that error, even if the copy's reply had come.
		value, err = redisconn.Value{}, ctx.Err()
		if err == nil {
			e.askMain(r, false)
			value, err = r.ticket.Wait(ctx)
		}
	}
	// A key that is longer than any envelope is not ours, or is damaged, and its start shows which.
	if value.Cut && r.needs < maxLimit {
		r.needs = min(r.limit*growth, maxLimit)
		return r.limit
	}
	// The long values of others may have held up the reply.
	if errors.Is(err, redisconn.ErrSlow) && r.needs == 0 {
		r.needs = r.limit
		return 0
	}
	r.Raw, r.Err, r.done = value.Raw, err, true
	if err == nil {
		e.sawMain(r)
	}
	return len(r.Raw)
}

// sawMain tells the router of a read of a main key, and repairs the copy that sent the read there.
func (e *Entries) sawMain(r *Read) {
	h, _ := envelope.ParseHeader(r.Raw)
	clock := e.conn.Clock
	e.Router.Observe(r.ID, &h, r.routeTicket, func() envelope.Time { return clock.Now().Add(notify.RecheckAfter) })
	if h.Copies == 0 {
		return
	}
	now := clock.Now()
	if r.copyKey != "" && h.Version == r.version && elapsed(&e.repairedAt, now, repairPause) {
		key, raw := r.copyKey, r.Raw
		e.conn.Tasks.Go(func() { e.writeCopies([]string{key}, raw) })
	}
	if elapsed(&e.clearedAt, now, routeLife) {
		e.Router.Clear() // so that the routes of keys that are no longer read do not pile up
	}
}

// elapsed reports, to one caller in each period, that a period has passed since last.
func elapsed(last *atomic.Int64, now envelope.Time, period time.Duration) bool {
	seen := last.Load()
	return now.Sub(envelope.Time(seen)).Abs() > period && last.CompareAndSwap(seen, int64(now))
}

// Recheck is Peek for ids of one master that this process has read before. While the
// dataset's values are tiny it reads them whole, which takes Redis a third of the time.
//
// It fails while reads of the ids' master do. Otherwise it could end a local
// entry at the end of an outage, when no read can get its successor yet.
func (e *Entries) Recheck(ctx context.Context, ids []string) ([]string, error) {
	key := e.Key(ids[0])
	if err := cmp.Or(e.store.small.For(key).Err(), e.store.large.For(key).Err()); err != nil {
		return nil, err
	}
	if !e.sizes.areTiny() || e.conn.IsCluster() {
		return e.Peek(ctx, ids)
	}
	reads := mapped(ids, func(id string) Read { return Read{ID: id, Main: true} })
	e.GetEach(ctx, reads, func(i int) {
		if raw := reads[i].Raw; len(raw) > tinyValue {
			reads[i].Raw = strings.Clone(raw[:envelope.HeaderSize])
		}
	})
	for i := range reads {
		if reads[i].Err != nil {
			return nil, reads[i].Err
		}
	}
	return mapped(reads, func(r Read) string { return r.Raw }), nil
}

// Peek returns the header bytes of each id's envelope; empty if there is none.
func (e *Entries) Peek(ctx context.Context, ids []string) ([]string, error) {
	return e.store.Peek(ctx, e.keys(ids))
}

// Peek returns the header bytes at each Redis key; empty if it holds no envelope.
func (s *Store) Peek(ctx context.Context, keys []string) ([]string, error) {
	return s.conn.Eval(ctx, &redisconn.Step{Script: s.peek, Keys: keys})
}
