package feed

import (
	"context"
	"errors"
	"time"
)

var errLate = errors.New("they come faster than they can be followed within half of max_lag")

// gates limit what a consumer's followers do at once. Small work and large work
// have separate gates, so that the one never waits for the other. With the
// loop's polls, a consumer uses at most three of Postgres's connections.
type gates struct {
	quick   gate // statements that end within quickTimeout
	slow    gate // other statements
	bulk    gate // work on more than a few rows or keys
	marking gate // marks of a whole dataset, each of which takes a Redis connection
}

func newGates() gates {
	return gates{quick: make(gate, 1), slow: make(gate, 1), bulk: make(gate, 1), marking: make(gate, 4)}
}

// gate lets in as many callers as its capacity, in the order of their arrival.
type gate chan struct{}

func (g gate) do(ctx context.Context, work func() error) error {
	select {
	case g <- struct{}{}:
		defer g.leave()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// enterBy fails with errLate if the caller's turn has not come by a deadline.
func (g gate) enterBy(ctx context.Context, deadline time.Time) error {
	if time.Now().After(deadline) {
		return errLate
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case g <- struct{}{}:
		return nil
	case <-timer.C:
		return errLate
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g gate) leave() { <-g }

// budget allows some work a share of the time, after a burst.
type budget struct {
	share    float64
	burst    time.Duration
	repaidAt time.Time // when the share will have made up for all work so far
}

func newBudget(share float64, burst time.Duration) budget { return budget{share: share, burst: burst} }

// spend records work that has just ended.
func (b *budget) spend(took time.Duration) {
	if began := time.Now().Add(-took); b.repaidAt.Before(began) {
		b.repaidAt = began
	}
	b.repaidAt = b.repaidAt.Add(b.earning(took))
}

// debt returns how long it is until there is room for more work.
func (b *budget) debt() time.Duration { return max(time.Until(b.repaidAt.Add(-b.earning(b.burst))), 0) }

// earning returns how long it takes to earn some work.
func (b *budget) earning(work time.Duration) time.Duration {
	return time.Duration(float64(work) / b.share)
}
