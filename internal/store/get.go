package store

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
)

const (
	// tinyValue is the largest envelope that is as cheap to read as its header alone.
	tinyValue = 512
	// largeValue is the size from which a dataset's reads are kept apart from others.
	largeValue = 128 << 10
	// largeBatch is the most of them in one command, and largeWindow the most that one call has open.
	largeBatch  = 2
	largeWindow = 4

	repairPause = 20 * time.Millisecond
	routeLife   = time.Minute
)

// Read is one id to get, and then its result.
type Read struct {
	ID   string
	Main bool   // no copy will do
	Raw  string // the key's bytes; empty if it is missing or not a string
	Err  error

	ticket      redisconn.Ticket[string, string]
	routeTicket uint64
	copyKey     string        // the copy that is read, if any
	version     envelope.Time // what that copy must have
}

// Get reads envelopes, sharing round trips with concurrent callers. It reads a
// hot key from one of its copies, when one is known to be current.
//
// Sizes are known only afterwards. So while a dataset's values are large, it reads a few
// at a time. Until it has seen a small one, a call of many ids tries a few first.
func (e *Entries) Get(ctx context.Context, reads []Read) {
	for first := true; len(reads) > 0; first = false {
		window, large := reads, e.largeSize.Load() > 0 || (first && len(reads) > largeWindow && !e.sawSmall.Load())
		if large {
			window = reads[:min(len(reads), largeWindow)]
		}
		slow := e.get(ctx, window, large)
		if slow && !large {
			e.largeSize.Store(codec.MaxValue)
			for i := range window {
				if errors.Is(window[i].Err, redisconn.ErrSlow) {
					e.Get(ctx, window[i:i+1])
				}
			}
		}
		reads = reads[len(window):]
	}
}

// get reports whether some reply was too slow.
func (e *Entries) get(ctx context.Context, reads []Read, large bool) (slow bool) {
	mains, copies := e.store.small, e.store.copies
	if large {
		mains, copies = e.store.large, e.store.large
	}
	many := len(reads) > 1
	for i := range reads {
		r := &reads[i]
		r.copyKey, r.version = e.Router.Pick(r.ID, e.conn.Clock.Now)
		if r.copyKey != "" && !r.Main && !e.topic.CutOff() {
			r.ticket = copies.For(r.copyKey).Add(r.copyKey, many)
		} else {
			r.copyKey = ""
			e.askMain(mains, r, many)
		}
	}
	for i := 0; many && i < len(reads); i++ {
		if b := reads[i].ticket.Batcher; b != nil && (i == 0 || b != reads[i-1].ticket.Batcher) {
			b.Flush()
		}
	}
	largest := 0
	for i := range reads {
		r := &reads[i]
		r.Raw, r.Err = r.ticket.Wait(ctx)
		if r.copyKey != "" {
			if h, _, err := envelope.Open(r.Raw); err == nil && h.Version == r.version {
				largest = max(largest, len(r.Raw))
				continue
			}
			e.askMain(mains, r, false)
			r.Raw, r.Err = r.ticket.Wait(ctx)
		}
		if r.Err == nil {
			largest = max(largest, len(r.Raw))
			e.sawMain(r)
		} else if errors.Is(r.Err, redisconn.ErrSlow) {
			slow = true
		}
	}
	if !slow {
		e.sawSize(largest)
	}
	return slow
}

func (e *Entries) askMain(batchers *redisconn.PerMaster[*redisconn.Gets], r *Read, more bool) {
	key := e.Key(r.ID)
	r.routeTicket = e.Router.Ticket()
	r.ticket = batchers.For(key).Add(key, more)
}

// sawSize remembers a large value, and forgets it after a few small ones or misses, whose size is zero.
func (e *Entries) sawSize(size int) {
	if size > tinyValue && !e.notTiny.Load() {
		e.notTiny.Store(true)
	}
	if small := size < largeValue; size > 0 && e.sawSmall.Load() != small {
		e.sawSmall.Store(small)
	}
	if last := e.largeSize.Load(); size >= largeValue || last > 0 {
		next := max(int64(size), last/2)
		if next < largeValue {
			next = 0
		}
		e.largeSize.Store(next)
	}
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
	if e.notTiny.Load() || e.conn.IsCluster() {
		return e.Peek(ctx, ids)
	}
	reads := mapped(ids, func(id string) Read { return Read{ID: id, Main: true} })
	e.Get(ctx, reads)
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
