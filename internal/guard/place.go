package guard

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/spec"
)

// ErrBusy means that a query was not admitted in time.
var ErrBusy = errors.New("the guard's limits left no room for the query in time")

// maxPause is about the longest wait between two tries. A waiting query holds
// back lower classes only while it keeps trying; see admit.lua.
const maxPause = 50 * time.Millisecond

// Place is one batch's right to run a query. It is not safe for concurrent use.
type Place struct {
	guard   *Guard
	token   string
	dataset string
	width   int // how many of the dataset's queries may run at once
	class   Class
	held    bool
	unsure  bool // a reply was lost, so Redis may hold the place
	waited  bool
}

// Place returns a place that is not held yet.
func (g *Guard) Place(ds *spec.Dataset, class Class) *Place {
	width := min(cmp.Or(ds.MaxConcurrent, max(1, g.limits.MaxConcurrent/2)), g.limits.MaxConcurrent)
	return &Place{guard: g, token: redisconn.NewToken(), dataset: ds.Name, width: width, class: class}
}

// Narrow admits the place only while fewer than a quarter of the dataset's places are taken, or none is.
func (p *Place) Narrow() { p.width = max(1, p.width/4) }

// Held reports whether the place has been admitted.
func (p *Place) Held() bool { return p.held }

// Waited reports whether the place has ever been refused.
func (p *Place) Waited() bool { return p.waited }

// AdmitStep returns one try to take the place, as a step of a larger round
// trip, or nil if the place is held. Give it to Admitted afterwards.
func (p *Place) AdmitStep() *redisconn.Step {
	if p.held {
		return nil
	}
	p.unsure = true
	return p.step()
}

// Admitted takes the answer to an AdmitStep that has run.
func (p *Place) Admitted(step *redisconn.Step) {
	if step != nil {
		p.held, p.unsure = step.Replies[0] != "", false
		p.waited = p.waited || !p.held
	}
}

// Await tries to take the place until patience runs out, and then returns ErrBusy. It tries
// ever less often, and at once when this process gives up a place. It does not cut a try
// short, since that could leave the place taken.
func (p *Place) Await(ctx context.Context, patience time.Duration) error {
	g := p.guard
	for began := time.Now(); ; {
		vacated, step := g.nextVacated(), p.AdmitStep()
		if err := g.conn.Run(g.conn.Tasks.CleanupContext(), step); err != nil {
			return err
		}
		p.Admitted(step)
		waited := time.Since(began)
		if p.held {
			return nil
		} else if waited >= patience {
			return ErrBusy
		}
		pause := min(time.Millisecond+waited/4, maxPause)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-vacated:
		case <-time.After(pause + rand.N(pause)):
		}
	}
}

// RenewStep returns a step that keeps the place for another LeaseLife.
func (p *Place) RenewStep() *redisconn.Step { return p.step() }

// VacateStep returns a step that gives the place up, or nil if there is nothing
// to give up. Call Vacated when it has run. If it fails, the place expires.
func (p *Place) VacateStep() *redisconn.Step {
	if !p.held && !p.unsure {
		return nil
	}
	return &redisconn.Step{Command: []any{"hdel", p.guard.key, "q" + p.token, "c" + p.token}, Optional: true}
}

// Vacated wakes this process's queries that wait for a place.
func (p *Place) Vacated() {
	p.held, p.unsure = false, false
	p.guard.signalVacated()
}

// Vacate gives the place up, if it is held.
func (p *Place) Vacate() {
	if step := p.VacateStep(); step != nil {
		_ = p.guard.conn.Run(p.guard.conn.Tasks.CleanupContext(), step)
		p.Vacated()
	}
}

func (p *Place) step() *redisconn.Step {
	g := p.guard
	return g.admit.Once([]string{g.key}, p.token, p.dataset, p.class.letter(), fleet.LeaseLife.Milliseconds(),
		g.limits.MaxConcurrent, p.width, g.limits.MaxRate)
}

// Enter waits for a place, and keeps it until leave is called. It is for a query outside the load path.
func (g *Guard) Enter(ctx context.Context, ds *spec.Dataset, class Class) (leave func(), err error) {
	p := g.Place(ds, class)
	if err := p.Await(ctx, math.MaxInt64); err != nil {
		p.Vacate()
		return nil, err
	}
	stop := background.KeepAlive(ctx, fleet.Heartbeat, func() { _ = g.conn.Run(ctx, p.RenewStep()) })
	return func() {
		stop()
		p.Vacate()
	}, nil
}
