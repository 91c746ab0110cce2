package flight

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/memory"
)

// chaos is a step that makes every legal move at random, under callers who come and go at random.
// An answer is the number of its batch's look, so a caller can tell how old it is.
type chaos struct {
	*Scheduler
	t *testing.T

	mu      sync.Mutex
	random  *rand.Rand
	looks   int
	inBatch map[string]bool
	moves   map[string]int
}

func (c *chaos) intN(n int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.random.IntN(n)
}

func (c *chaos) pause(most time.Duration) { time.Sleep(time.Duration(c.intN(int(most)))) }

func (c *chaos) lastLook() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.looks
}

// own records that flights are in a batch or have left it, and returns the number of a new look.
func (c *chaos) own(flights []*Flight, owned bool, move string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range flights {
		if c.inBatch[f.ID] == owned {
			c.t.Errorf("id %s is in two batches", f.ID)
		}
		c.inBatch[f.ID] = owned
	}
	c.moves[move] += len(flights)
	c.looks++
	return c.looks
}

func (c *chaos) step(b *Batch) {
	if !b.Glance {
		c.pause(20 * trip) // for the guard
	}
	size := 1 + c.intN(6)
	flights := b.Take(size)
	look := strconv.Itoa(c.own(flights, true, "take"))
	if len(flights) > size {
		c.t.Errorf("a batch of %d took %d flights", size, len(flights))
	}
	c.pause(2 * trip)
	answer := func(f *Flight, status Status, oneIn int) {
		for _, w := range f.Waiters {
			if !w.Answered() && c.intN(oneIn) == 0 {
				w.Answer(Result{Raw: look, Status: status})
			}
		}
	}
	var fates [3][]*Flight
	for _, f := range flights {
		for _, w := range f.Waiters {
			if w.Unread && !b.Glance {
				c.t.Errorf("an unread id has waited for the guard")
			}
			w.Unread = false
		}
		fate := c.intN(3)
		if fate == 0 {
			answer(f, Stored, 2)
		}
		fates[fate] = append(fates[fate], f)
	}
	c.own(fates[0], false, "requeue")
	b.Requeue(fates[0])
	c.own(fates[1], false, "park")
	b.Park(fates[1])
	if flights = fates[2]; len(flights) == 0 {
		return
	}

	b.Load(flights)
	err := b.Query(c.cfg.Life, func(ctx context.Context, _ []string) (int, error) {
		background.Sleep(ctx, time.Duration(c.intN(int(10*trip))))
		return 1, []error{nil, nil, errBad}[c.intN(3)]
	}, func() {})
	if err != nil && b.Splittable() {
		c.own(flights, false, "split")
		b.Split()
		return
	}
	if c.intN(2) == 0 {
		for _, f := range flights {
			answer(f, Provisional, 1)
		}
		b.Store(flights)
		for _, f := range flights {
			if c.Storing(f.ID) == nil {
				c.t.Errorf("reads of id %s do not wait for its store", f.ID)
			}
		}
		c.pause(2 * trip)
	}
	for _, f := range flights {
		answer(f, Stored, 1)
	}
	c.own(flights, false, "load")
	b.Requeue(flights)
}

func (c *chaos) call(ctx context.Context) {
	requests := make([]Request, 1+c.intN(4))
	for i := range requests {
		requests[i] = Request{ID: strconv.Itoa(c.intN(12)), Unread: c.intN(3) == 0}
	}
	caller := Caller{Class: guard.Class(c.intN(5)), Parent: strconv.Itoa(c.intN(2))}
	if caller.Class != guard.Nested {
		caller.Parent = ""
	}
	patient := true
	switch c.intN(6) {
	case 0:
		c.Submit(caller, requests)
		return
	case 1:
		caller.Deadline, patient = time.Now().Add(time.Duration(c.intN(int(50*trip)))), false
	case 2:
		limited, cancel := context.WithTimeout(ctx, time.Duration(c.intN(int(50*trip))))
		defer cancel()
		ctx, patient = limited, false
	}
	before := c.lastLook()
	for i, r := range c.Await(ctx, caller, requests) {
		switch look, _ := strconv.Atoi(r.Raw); {
		case r.Status == Skipped && requests[i].Unread:
		case errors.Is(r.Err, context.DeadlineExceeded) && !patient:
		case r.Err != nil || look <= before:
			c.t.Errorf("a call that began after look %d got %+v", before, r)
		}
	}
}

// Whatever steps and callers do, an id is in one batch at a time, no answer is older than its call,
// every patient caller is answered, an unread id never waits for the guard, and nothing is left over.
func TestRandomHistories(t *testing.T) {
	moves := map[string]int{}
	for seed := range uint64(150) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tasks := background.NewGroup()
				defer tasks.Close()
				c := &chaos{t: t, random: rand.New(rand.NewPCG(seed, 0)), inBatch: map[string]bool{}, moves: moves}
				c.Scheduler = New(Config{Step: c.step, History: NewHistory(timeout, 500), Backlog: memory.NewBudget().Backlog, Life: tasks.Context(), Go: tasks.Go})
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				var callers sync.WaitGroup
				for range 8 {
					callers.Go(func() {
						for range 20 {
							c.pause(5 * trip)
							c.call(ctx)
						}
					})
				}
				callers.Go(func() {
					for range 100 {
						c.pause(20 * trip)
						c.Wake(strconv.Itoa(c.intN(12)), nil)
					}
					c.WakeAll()
				})
				callers.Wait()
				(&world{Scheduler: c.Scheduler, t: t}).wantEmpty()
			})
		})
	}
	for _, move := range []string{"take", "requeue", "park", "split", "load"} {
		if moves[move] < 100 {
			t.Errorf("the move %q was made only %d times", move, moves[move])
		}
	}
}
