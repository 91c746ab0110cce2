package store

import (
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/pkg/envelope"
)

// clock follows Redis's clock with this machine's monotonic one, so a wrong
// wall clock here changes nothing.
type clock struct {
	start  time.Time
	offset atomic.Int64 // Redis's time at start
	synced atomic.Bool
}

// Now returns the time on Redis's clock.
func (s *Store) Now() envelope.Time {
	return envelope.Time(s.clock.offset.Load()).Add(time.Since(s.clock.start))
}

// sync takes Redis's time from a command sent at sent. A slow reply says too
// little about when it was written.
func (c *clock) sync(sent time.Time, redisTime envelope.Time) {
	trip := time.Since(sent)
	offset := redisTime.Add(-sent.Sub(c.start) - trip/2)
	if !c.synced.Swap(true) || offset.Sub(envelope.Time(c.offset.Load())).Abs() > trip {
		c.offset.Store(int64(offset))
	}
}
