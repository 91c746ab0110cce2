package testbed

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

// Trip is the commands of one round trip.
type Trip []redis.Cmder

// Has reports whether a command's name or argument holds text. A script's source does not count.
func (trip Trip) Has(text string) bool {
	for _, cmd := range trip {
		for i, arg := range cmd.Args() {
			if (i != 1 || cmd.Name() != "eval") && strings.Contains(fmt.Sprint(reflect.Indirect(reflect.ValueOf(arg))), text) {
				return true
			}
		}
	}
	return false
}

// Tap is a Redis client whose round trips a test can count, hold and fail. It
// leaves subscriptions alone, and is safe for concurrent use.
type Tap struct {
	redis.UniversalClient

	t      testing.TB
	around atomic.Pointer[func(Trip, func() error) error]

	mu    sync.Mutex
	trips []Trip
}

// Tap returns a new client of the fleet's Redis. Give its UniversalClient to the code under test.
func (f *Fleet) Tap() *Tap {
	tap := &Tap{UniversalClient: sandboxtest.Client(f.t, f.Redis), t: f.t}
	tap.Mend()
	tap.AddHook(tapHook{tap})
	return tap
}

// Trips returns the round trips that have begun and that hold text.
func (t *Tap) Trips(text string) []Trip {
	t.mu.Lock()
	trips := slices.Clone(t.trips)
	t.mu.Unlock()
	return slices.DeleteFunc(trips, func(trip Trip) bool { return !trip.Has(text) })
}

// Around has each later round trip go through hook, which sends it by calling send.
func (t *Tap) Around(hook func(trip Trip, send func() error) error) { t.around.Store(&hook) }

// Mend removes the hook.
func (t *Tap) Mend() { t.Around(func(_ Trip, send func() error) error { return send() }) }

// Break fails every round trip at once, until Mend.
func (t *Tap) Break() {
	t.Around(func(trip Trip, _ func() error) error {
		err := errors.New("the connection is broken")
		for _, cmd := range trip {
			cmd.SetErr(err)
		}
		return err
	})
}

// HoldRequest keeps the next round trip that holds text from being sent.
func (t *Tap) HoldRequest(text string) *Hold {
	return t.holdNext(text, func(wait func(), send func() error) error {
		wait()
		return send()
	})
}

// HoldReply keeps back the reply to the next round trip that holds text.
func (t *Tap) HoldReply(text string) *Hold {
	return t.holdNext(text, func(wait func(), send func() error) error {
		defer wait()
		return send()
	})
}

func (t *Tap) holdNext(text string, exchange func(wait func(), send func() error) error) *Hold {
	hold, taken := &Hold{t: t.t, released: make(chan struct{})}, new(atomic.Bool)
	t.Around(func(trip Trip, send func() error) error {
		if taken.Load() || !trip.Has(text) || taken.Swap(true) {
			return send()
		}
		return exchange(func() {
			hold.reach()
			select {
			case <-hold.released:
			case <-t.t.Context().Done():
			}
		}, send)
	})
	return hold
}

type tapHook struct{ tap *Tap }

func (tapHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h tapHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return h.pass(Trip{cmd}, func() error { return next(ctx, cmd) })
	}
}

func (h tapHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return h.pass(cmds, func() error { return next(ctx, cmds) })
	}
}

func (h tapHook) pass(trip Trip, send func() error) error {
	// The sender may reuse what its arguments point to, so the record is a copy.
	record := make(Trip, len(trip))
	for i, cmd := range trip {
		args := slices.Clone(cmd.Args())
		for j, arg := range args {
			args[j] = reflect.Indirect(reflect.ValueOf(arg)).Interface()
		}
		record[i] = redis.NewCmd(context.Background(), args...)
	}
	h.tap.mu.Lock()
	h.tap.trips = append(h.tap.trips, record)
	h.tap.mu.Unlock()
	return (*h.tap.around.Load())(trip, send)
}
