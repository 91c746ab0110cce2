package feed

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/spec"
)

// follower does a consumer's work for one dataset, on a goroutine of its own.
type follower struct {
	consumer *Consumer
	dataset  *spec.Dataset
	cache    Cache
	patience time.Duration // how long a change may wait to be followed to its keys
	progress reporter

	stint            atomic.Pointer[stint] // nil while the dataset is not followed
	claimedElsewhere atomic.Bool           // another deployment holds the dataset

	mu    sync.Mutex
	inbox []*round
	busy  bool // a goroutine is emptying the inbox

	// The rest belongs to that goroutine.
	rightAt  time.Time // every commit before it that the triggers saw has been marked
	followed time.Time // and before this, every commit at all
	retryAt  time.Time // when to try again to begin a stint
	planLost bool      // the triggers cannot be relied on, and the dataset has been marked for that
	last     *stint    // the last one that began
}

// post gives the follower a round. It does not wait for the follower.
func (f *follower) post(ctx context.Context, r *round) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.inbox = append(f.inbox, r)
	if !f.busy {
		f.busy = true
		f.consumer.working.Go(func() {
			for rounds := f.take(); rounds != nil; rounds = f.take() {
				f.handle(ctx, rounds)
			}
		})
	}
}

// take empties the inbox. If it is empty already, the follower is no longer busy.
func (f *follower) take() []*round {
	f.mu.Lock()
	defer f.mu.Unlock()
	rounds := f.inbox
	f.inbox, f.busy = nil, rounds != nil
	return rounds
}

// handle deals with some rounds at once. After a failure, the dataset's
// changes stay in the outbox, and a new stint finds them there.
func (f *follower) handle(ctx context.Context, rounds []*round) {
	ctx, cancel := context.WithTimeout(ctx, workTimeout)
	defer cancel()
	var err error
	if s := f.stint.Load(); s != nil && !s.isOver() {
		err = s.follow(ctx, rounds)
	} else {
		for _, r := range rounds {
			f.answer(r.answer, false)
		}
		f.leave(ctx)
		if f.cache.Serving() && !time.Now().Before(f.retryAt) {
			err = f.join(ctx, rounds[0].owner)
		}
	}
	if err != nil {
		f.warn(ctx, "the change feed stopped, and will go on from where it was", err)
		f.leave(ctx)
		f.retryAt = time.Now().Add(claimPeriod)
	}
}

// leave ends the current stint, if there is one.
func (f *follower) leave(ctx context.Context) {
	s := f.stint.Swap(nil)
	if s == nil {
		return
	}
	s.over.Store(true)
	for _, answer := range s.ledger.unanswered() {
		f.answer(answer, false)
	}
	f.progress.stop(context.WithoutCancel(ctx))
}

func (f *follower) answer(answer Answer, followed bool) {
	if answer != nil {
		answer(f.dataset.Name, followed)
	}
}

// markAll marks the whole dataset as changed since a time.
func (f *follower) markAll(ctx context.Context, why cause, rightAt time.Time) error {
	err := f.consumer.gates.marking.do(ctx, func() error { return f.cache.MarkAll(ctx, rightAt) })
	if err == nil {
		f.cache.CountMarks(why.table, why.reason, 1)
	}
	return err
}

func (f *follower) invalidateAll(ctx context.Context) error {
	return f.consumer.gates.marking.do(ctx, func() error { return f.cache.InvalidateAll(ctx) })
}

// warn logs an error, unless ctx has ended.
func (f *follower) warn(ctx context.Context, message string, err error) {
	if ctx.Err() == nil {
		f.consumer.log.Warn(message, "dataset", f.dataset.Name, "error", err)
	}
}
