package redisconn

import (
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/pkg/envelope"
)

// Clock follows Redis's clock with this machine's monotonic one, so a wrong
// wall clock here changes nothing. It is safe for concurrent use.
type Clock struct {
	start  time.Time
	offset atomic.Int64 // Redis's time at start
}

// NewClock returns a clock that shows this machine's time until its first Sync.
func NewClock() *Clock {
	c := &Clock{start: time.Now()}
	c.offset.Store(c.start.UnixMicro())
	return c
}

// Now returns the time on Redis's clock.
func (c *Clock) Now() envelope.Time { return envelope.Time(c.offset.Load()).Add(time.Since(c.start)) }

// Sync takes Redis's time from the reply to a command that was sent at sent.
// The clock moves only if it is off by more than that round trip can explain.
func (c *Clock) Sync(sent time.Time, redisTime envelope.Time) {
	trip := time.Since(sent)
	offset := redisTime.Add(-sent.Sub(c.start) - trip/2)
	if offset.Sub(envelope.Time(c.offset.Load())).Abs() > trip {
		c.offset.Store(int64(offset))
	}
}
