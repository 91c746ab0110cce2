package notify

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// Subscription is one channel of a Bus.
type Subscription struct {
	receive func(message string)
	catchUp func(context.Context)
	cutOff  atomic.Bool
	tried   chan struct{} // closed when the first attempt to subscribe has ended
}

// CutOff reports whether messages are not getting through.
func (s *Subscription) CutOff() bool { return s.cutOff.Load() }

// Await returns when the subscription stands or has failed once, and after CallTimeout at the latest.
func (s *Subscription) Await(ctx context.Context) {
	select {
	case <-s.tried:
	case <-ctx.Done():
	case <-time.After(redisconn.CallTimeout):
	}
}

// setCutOff needs the bus's lock.
func (s *Subscription) setCutOff(cutOff bool) {
	s.cutOff.Store(cutOff)
	select {
	case <-s.tried:
	default:
		close(s.tried)
	}
}
