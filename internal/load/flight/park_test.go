package flight

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/memory"
)

// Another process holds the lease at the first look, and has stored the value by the second.
func TestWhatEndsAParkedFlightsWait(t *testing.T) {
	const soon = 10 * trip
	for name, c := range map[string]struct {
		at    time.Duration
		event func(*Scheduler, *background.Group)
		want  Result
		took  time.Duration
	}{
		"its poll":                      {0, func(*Scheduler, *background.Group) {}, Result{Raw: "stored"}, PollPeriod + 2*trip},
		"another id's announcement":     {soon, func(s *Scheduler, _ *background.Group) { s.Wake("2", nil) }, Result{Raw: "stored"}, PollPeriod + 2*trip},
		"its announcement":              {soon, func(s *Scheduler, _ *background.Group) { s.Wake("1", nil) }, Result{Raw: "stored"}, soon + trip},
		"one that came while it looked": {trip / 2, func(s *Scheduler, _ *background.Group) { s.Wake("1", nil) }, Result{Raw: "stored"}, 2 * trip},
		"missed announcements":          {soon, func(s *Scheduler, _ *background.Group) { s.WakeAll() }, Result{Raw: "stored"}, soon + trip},
		"an announcement with the value": {soon, func(s *Scheduler, _ *background.Group) {
			s.Wake("1", func(w *Waiter) { w.Answer(Result{Raw: "carried", Status: Stored}) })
		}, Result{Raw: "carried"}, soon},
		"one with the value that came while it looked": {trip / 2, func(s *Scheduler, _ *background.Group) {
			s.Wake("1", func(w *Waiter) { w.Answer(Result{Raw: "carried", Status: Stored}) })
		}, Result{Raw: "carried"}, trip},
		"a more urgent caller": {soon, func(s *Scheduler, _ *background.Group) {
			s.Submit(Caller{Class: guard.Urgent}, []Request{{ID: "1"}})
		}, Result{Raw: "stored"}, soon + trip},
		"Close": {soon, func(_ *Scheduler, tasks *background.Group) { tasks.Close() }, Result{Err: background.ErrClosed}, soon},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tasks := background.NewGroup()
				defer tasks.Close()
				s := New(Config{History: NewHistory(timeout, 500), Backlog: memory.NewBudget().Backlog, Life: tasks.Context(), Go: tasks.Go, Step: func(b *Batch) {
					flights := b.Take(1)
					time.Sleep(trip)
					if w := flights[0].Waiters[0]; w.Since == 0 {
						w.Since = 1
						b.Park(flights)
						return
					}
					for _, w := range flights[0].Waiters {
						w.Answer(Result{Raw: "stored", Status: Stored})
					}
					b.Requeue(flights)
				}})
				time.AfterFunc(c.at, func() { c.event(s, tasks) })
				began, got := time.Now(), s.Await(t.Context(), Caller{Class: guard.Background}, []Request{{ID: "1"}})[0]
				if took := time.Since(began); got.Raw != c.want.Raw || !errors.Is(got.Err, c.want.Err) || took != c.took {
					t.Errorf("got %+v after %v, want %+v after %v", got, took, c.want, c.took)
				}
			})
		})
	}
}

func TestAFirstReadDoesNotWaitBehindRechecks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tasks := background.NewGroup()
		defer tasks.Close()
		s := New(Config{History: NewHistory(timeout, 500), Backlog: memory.NewBudget().Backlog, Life: tasks.Context(), Go: tasks.Go, Step: func(b *Batch) {
			flights := b.Take(1)
			time.Sleep(trip)
			if w := flights[0].Waiters[0]; w.Unread {
				w.Answer(Result{Status: Found})
				b.Requeue(flights)
			} else {
				b.Park(flights)
			}
		}})
		s.Submit(Caller{Class: guard.Bulk}, requestsFor(span(1, 100)))
		time.Sleep(200 * trip)
		s.WakeAll()
		began := time.Now()
		s.Await(t.Context(), Caller{Class: guard.Urgent}, []Request{{ID: "0", Unread: true}})
		if took := time.Since(began); took != trip {
			t.Errorf("the read took %v", took)
		}
	})
}
