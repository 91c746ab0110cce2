package redisconn_test

import (
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
)

func TestASlowReplyCorrectsOnlyAClockThatIsWrong(t *testing.T) {
	const trip = time.Minute
	for skew, want := range map[time.Duration]time.Duration{0: 0, time.Hour: time.Hour + trip/2} {
		clock := redisconn.NewClock()
		// The whole trip went by before Redis read its clock.
		clock.Sync(time.Now().Add(-trip), envelope.Time(time.Now().Add(skew).UnixMicro()))
		if got := clock.Now().Sub(envelope.Time(time.Now().UnixMicro())); (got - want).Abs() > trip/4 {
			t.Errorf("with Redis %v ahead, the clock is %v ahead; want %v", skew, got, want)
		}
	}
}
