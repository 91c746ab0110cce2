package background

import (
	"context"
	"time"
)

// Repeat runs a task after each period, until ctx ends.
func Repeat(ctx context.Context, period time.Duration, task func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			task()
		}
	}
}

// Sleep waits for d, and returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// KeepAlive calls renew after each period. Once stop has returned, no call is running.
func KeepAlive(ctx context.Context, period time.Duration, renew func()) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		Repeat(ctx, period, renew)
	}()
	return func() {
		cancel()
		<-done
	}
}
