package redisconn

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/background"
)

// CallTimeout is how long Redis gets to answer, whatever the client's own timeouts.
const CallTimeout = 2 * time.Second

// ErrRedis means that Redis did not answer in time, or refused.
var ErrRedis = errors.New("redis failed")

// ErrNoAnswer is the ErrRedis of a call that has timed out.
var ErrNoAnswer = fmt.Errorf("%w: no answer within %v", ErrRedis, CallTimeout)

// Call runs commands on a Redis client and returns as soon as they do, ctx
// ends or CallTimeout passes. It wraps their failure in ErrRedis.
func Call[T any](ctx context.Context, commands func(context.Context) (T, error)) (T, error) {
	type reply struct {
		value T
		err   error
	}
	var r reply
	if ctx.Err() != nil {
		return r.value, ctx.Err()
	}
	limited, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	done := make(chan reply, 1)
	go func() {
		background.GrowStack()
		value, err := commands(limited)
		done <- reply{value, err}
	}()
	select {
	case r = <-done:
	case <-limited.Done():
		r.err = limited.Err()
	}
	switch deadline, ok := ctx.Deadline(); {
	case r.err == nil:
		return r.value, nil
	case ctx.Err() != nil:
		return r.value, ctx.Err()
	case ok && !time.Now().Before(deadline):
		return r.value, context.DeadlineExceeded
	}
	return r.value, Failed(r.err)
}

// Failed wraps an error in ErrRedis. It hides a timeout's identity, so that no
// caller takes the timeout for that of its own context.
func Failed(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return ErrNoAnswer
	} else if errors.Is(err, ErrRedis) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrRedis, err)
}

// Do is Call for commands whose reply does not matter.
func Do(ctx context.Context, commands func(context.Context) error) error {
	_, err := Call(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, commands(ctx) })
	return err
}

// IsFull reports whether Redis refused a write for lack of memory. Inside a script, the code is not the error's start.
func IsFull(err error) bool { return strings.Contains(err.Error(), "OOM command not allowed") }
