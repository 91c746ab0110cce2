package reader

import (
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/hotset"
	"github.com/everwarm/everwarm/pkg/hotkey"
)

const (
	// However large the fleet is, it reports about keysPerSecond keys. It also
	// keeps to about reportsPerSecond, until each reader is down to one a second.
	keysPerSecond    = 10_000
	reportsPerSecond = 100
	// coolingTime is how long a reader goes on sending empty reports after its last read.
	// Those reports take the copies from keys that are no longer hot.
	coolingTime = 15 * time.Second
)

// hotKeyReporter sends the top keys of a reader's samples to Redis, which sums them for the fleet.
type hotKeyReporter[K comparable] struct {
	detector hotkey.Detector[K]

	tasks     *background.Group
	set       *hotset.Set
	keys      cachekey.Codec[K]
	threshold int
	weight    uint64 // the reads that one sample stands for

	sending atomic.Bool // a report is on its way, and owns the fields below
	limit   int         // of keys in one report
	period  time.Duration

	lastDrain, lastRead, lastReport time.Time
}

// tick starts a report if one is due.
func (h *hotKeyReporter[K]) tick() {
	now := time.Now()
	if h.sending.Load() || now.Sub(h.lastDrain) < h.period-reportPeriod/2 {
		return
	}
	// A late tick has gathered more reads, so scale them down or they would look like a burst.
	weight := float64(h.weight) * min(1, 1.5*float64(h.period)/float64(now.Sub(h.lastDrain)))
	h.lastDrain = now
	samples := h.detector.Drain(h.limit)
	if len(samples) > 0 {
		h.lastRead = now
	} else if now.Sub(h.lastRead) > coolingTime || now.Sub(h.lastReport) < fleet.Heartbeat {
		return
	}
	counts := make(map[string]int, len(samples))
	for key, n := range samples {
		if id, err := h.keys.ID(key); err == nil {
			counts[id] = int(float64(n) * weight)
		}
	}
	h.lastReport = now
	h.sending.Store(true)
	h.tasks.Go(func() {
		defer h.sending.Store(false)
		// A failure is logged by the reads that it also fails.
		if reports, err := h.set.Report(h.tasks.Context(), h.threshold, counts); err == nil && reports > 0 {
			h.limit = min(max(keysPerSecond/reports, 16), hotset.MaxKeys)
			h.period = min(max(h.period*time.Duration(reports)/reportsPerSecond, reportPeriod), time.Second)
		}
	})
}
