package consistency

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

const (
	// callers is how many goroutines of a reader share its Rate.
	callers = 64
	// burst is how many reads a caller makes between two pauses.
	burst = 16
	// impatience bounds a burst of most churning callers, so that they read on through an outage.
	impatience = 300 * time.Millisecond
	// unanswered stands in a survey for a read that failed.
	unanswered = math.MaxUint32
)

// begin returns the event of a read that starts now, as lookup and getMany take it.
func begin() event { return event{span: span{start: now()}} }

func (a *actor) read(ctx context.Context, key uint32) event { return a.lookup(ctx, begin(), key) }

func (a *actor) lookup(ctx context.Context, e event, key uint32) event {
	if a.Table.dataset(key) == ranked {
		return a.askBoard(ctx, e, key)
	}
	entry, err := a.readers[a.Table.dataset(key)].Lookup(ctx, key)
	e.end, e.key, e.source, e.stale = now(), key, entry.Source, entry.Stale
	return a.recordRead(ctx, e, entry.Value, err)
}

// getMany reads keys of one dataset in one call.
func (a *actor) getMany(ctx context.Context, e event, keys []uint32) {
	rows, err := a.readers[a.Table.dataset(keys[0])].GetMany(ctx, keys)
	e.end, e.source, e.stale = now(), inBatch, true
	failed, _ := errors.AsType[dataset.KeyErrors[uint32]](err)
	for _, key := range keys {
		value, ok := rows[key]
		keyErr := failed[key]
		if !ok && keyErr == nil {
			keyErr = reader.ErrNotFound
		}
		e.key = key
		a.recordRead(ctx, e, value, keyErr)
	}
}

// recordRead completes a read's event with its outcome.
func (a *actor) recordRead(ctx context.Context, e event, value row, err error) event {
	e.version, e.shape = value.Version, value.Shape
	deadline, limited := ctx.Deadline()
	e.hurried = limited && !time.Now().Before(deadline)
	switch {
	case err == nil && value.ID == e.key:
		e.kind = found
	case errors.Is(err, reader.ErrNotFound):
		e.kind = notFound
	case !errors.Is(err, reader.ErrUnavailable):
		e.kind = broken
	case e.hurried:
		e.kind = gaveUp
	default:
		e.kind = unavailable
	}
	a.journal.recordRead(e)
	return e
}

func (a *actor) random(stream int) *rand.Rand {
	return rand.New(rand.NewPCG(a.Seed, a.Life<<32|uint64(stream)))
}

// startCallers runs bursts of reads at the workload's Rate, or as near as they can get.
func (a *actor) startCallers(ctx context.Context, run func(caller int, random *rand.Rand)) {
	period := callers * burst * time.Second / time.Duration(a.Rate)
	for caller := range callers {
		go func() {
			time.Sleep(period * time.Duration(caller) / callers)
			random := a.random(caller)
			background.Repeat(ctx, period, func() { run(caller, random) })
		}()
	}
}

func (a *actor) startChurn(ctx context.Context) {
	if a.Table.Costly > 0 {
		go a.readCostly(ctx)
	}
	if a.Table.Ranked > 0 {
		go a.readBoards(ctx)
	}
	names := a.Table.datasets(costly, ranked)
	a.startCallers(ctx, func(caller int, random *rand.Rand) {
		patience := impatience
		if caller%8 == 0 {
			patience = time.Hour
		}
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if random.IntN(4) == 0 {
			a.getMany(ctx, begin(), a.Table.pickMany(random, pickOne(random, names), burst))
			return
		}
		for i := 0; i < burst && ctx.Err() == nil; i++ {
			a.read(ctx, a.Table.pick(random, names[i%len(names)]))
		}
	})
}

// readCostly has every costly key cached, and then reads half of them steadily. The fleet reads each of the
// others only every few seconds, so those are mostly late, and reads explain few of their loads.
func (a *actor) readCostly(ctx context.Context) {
	first, count := a.Table.keys(costly)
	random, half, reads := a.random(callers+1), count/2, 0
	a.survey(ctx, first, count)
	background.Repeat(ctx, 25*time.Millisecond, func() {
		key := first + random.Uint32N(half)
		reads++
		if reads%40 == 0 {
			key += half
		}
		a.read(ctx, key)
	})
}

// keepReadingLatest reads with reader.Latest until writing ends. Half of the time it reads a commit that
// it has just made and has not announced. It leaves out the costly keys, whose lag its loads would hide.
func (a *actor) keepReadingLatest(writing context.Context) {
	ctx, random := context.WithoutCancel(writing), a.random(callers+2)
	for background.Sleep(writing, time.Duration(random.Int64N(int64(300*time.Millisecond)))) {
		keys := a.Table.pickMany(random, pickOne(random, a.Table.datasets(costly, ranked)), 3)
		if random.IntN(2) == 0 {
			_, _ = a.Table.write(ctx, a.db, a.journal, keys[0]) // The history shows whether it was committed.
		}
		e := begin()
		e.latest = true
		latest := reader.Latest(ctx)
		if random.IntN(4) == 0 {
			a.getMany(latest, e, keys)
			continue
		}
		for _, key := range keys {
			a.lookup(latest, e, key)
		}
	}
}

// startWalk reads keys in an order of this process's own, each once in a lap.
func (a *actor) startWalk(ctx context.Context, first, keys uint32) {
	lap := a.random(callers).Perm(int(keys))
	var step atomic.Uint32
	a.startCallers(ctx, func(int, *rand.Rand) {
		for range burst {
			a.read(ctx, first+uint32(lap[step.Add(1)%keys]))
		}
	})
}

// survey returns each key's version, or 0 if it is not found.
func (a *actor) survey(ctx context.Context, first, keys uint32) []uint32 {
	versions := make([]uint32, keys)
	var reading sync.WaitGroup
	for caller := range uint32(callers) {
		reading.Go(func() {
			for i := caller; i < keys; i += callers {
				versions[i] = unanswered
				if e := a.read(ctx, first+i); e.answered() {
					versions[i] = e.version
				}
			}
		})
	}
	reading.Wait()
	return versions
}

// keepWriting commits a version, announces it and reads it back, until writing
// ends. Nobody repeats an announcement that failed: the key's TTL covers it.
func (a *actor) keepWriting(writing context.Context) {
	ctx, random := context.WithoutCancel(writing), a.random(callers)
	for background.Sleep(writing, time.Duration(random.Int64N(int64(50*time.Millisecond)))) {
		name := announced
		if random.IntN(4) == 0 {
			name = pickOne(random, a.Table.datasets(announced, costly, ranked))
		}
		c, err := a.Table.write(ctx, a.db, a.journal, a.Table.pick(random, name))
		if err != nil {
			continue
		}
		r, e := a.readers[name], c.events[0]
		e.kind, e.start = invalidated+kind(random.IntN(3)), now()
		if random.IntN(500) == 0 {
			e.kind = invalidatedAll
		}
		announce := map[kind]func(context.Context, ...uint32) error{
			invalidated: r.Invalidate, awaited: r.RefreshAndWait, refreshed: r.Refresh,
			invalidatedAll: func(ctx context.Context, _ ...uint32) error { return r.InvalidateAll(ctx) },
		}
		if announce[e.kind](ctx, e.key) == nil {
			e.end = now()
			a.journal.record(e)
			a.read(ctx, e.key)
		}
	}
}

// writeWatched changes watched rows with SQL alone, and records when the feed has taken each change.
func (f *fleet) writeWatched(writing context.Context) {
	ctx, random := context.WithoutCancel(writing), rand.New(rand.NewPCG(f.Seed, 1))
	var pending []commit
	await := func(c commit, err error) {
		if err == nil {
			pending = append(pending, c)
		}
	}
	for turn := 0; background.Sleep(writing, 15*time.Millisecond); turn++ {
		await(f.Table.write(ctx, f.db, f.journal, f.Table.pick(random, pickOne(random, f.Table.datasets(announced, costly, ranked)))))
		if f.Table.Ranked > 0 && turn%2 == 1 {
			await(f.Table.write(ctx, f.db, f.journal, f.Table.anyMember(random)))
		}
		if f.Table.Costly > 0 && turn%4 == 0 {
			await(writeRows(ctx, f.db, f.journal, "update costly set version = version + 1 returning id, version"))
		}
		waiting, err := f.undrained(ctx)
		if err != nil {
			continue
		}
		var left []commit
		for _, c := range pending {
			if slices.Contains(waiting, c.xid) {
				left = append(left, c)
			} else {
				c.record(f.journal, fed)
			}
		}
		pending = left
	}
}

// undrained returns the transactions whose changes are still in the outbox.
func (f *fleet) undrained(ctx context.Context) (xids []int64, err error) {
	err = f.db.QueryRow(ctx, "select array_agg(xid) from everwarm_feed_default.outbox").Scan(&xids)
	return xids, err
}
