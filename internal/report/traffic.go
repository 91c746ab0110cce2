package report

import (
	"context"
	_ "embed"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// TrafficWindow is how many whole seconds a Sum covers.
const TrafficWindow = 10

// ring also has room for the second that is under way, and for one that begins during a Sum.
const ring = TrafficWindow + 2

//go:embed traffic.lua
var trafficLua string

// Traffic is a dataset's reads and queries during some time.
type Traffic struct {
	Reads int64
	// Hits are the reads that were answered without waiting for a load.
	Hits      int64
	Queries   int64
	QueryTime time.Duration // of all the queries together
	Loaded    int64         // keys
}

// Meter counts one dataset's traffic and marks in this process. It is safe for concurrent use.
type Meter struct {
	hits, misses, queries, queryMicros, loaded atomic.Int64

	mu    sync.Mutex
	marks map[Cause]int64
}

// Count adds n reads or loaded keys, if the event is one of those.
func (m *Meter) Count(event dataset.Event, n int) {
	switch event {
	case dataset.ReadLocal, dataset.ReadRedis, dataset.ReadFilter:
		m.hits.Add(int64(n))
	case dataset.ReadLoad, dataset.ReadFallback, dataset.ReadFailed:
		m.misses.Add(int64(n))
	case dataset.KeyLoaded:
		m.loaded.Add(int64(n))
	}
}

// Observe adds a query, if the measure is the time of one.
func (m *Meter) Observe(measure dataset.Measure, seconds float64) {
	if measure == dataset.QueryTime {
		m.queryMicros.Add(int64(seconds * 1e6))
		m.queries.Add(1)
	}
}

// drain returns the counts since the last call as traffic.lua reads them, or "" if there are none.
func (m *Meter) drain() string {
	hits, misses, queries, loaded := m.hits.Swap(0), m.misses.Swap(0), m.queries.Swap(0), m.loaded.Swap(0)
	if hits+misses+queries+loaded == 0 {
		return ""
	}
	return fmt.Sprint(hits+misses, hits, queries, m.queryMicros.Swap(0), loaded)
}

// Sum returns the fleet's traffic of each dataset in the last TrafficWindow whole seconds. The
// connection's clock must have been set.
func (ms *Meters) Sum(ctx context.Context, names []string) (map[string]Traffic, error) {
	steps := make([]*redisconn.Step, len(names))
	for i, name := range names {
		steps[i] = readRing(ms.trafficKey(name), ring)
	}
	now := int64(ms.conn.Clock.Now()) / 1e6
	if err := ms.conn.Run(ctx, steps...); err != nil {
		return nil, err
	}
	sums := make(map[string]Traffic, len(names))
	for i, name := range names {
		sums[name] = sumSeconds(steps[i].Replies, now)
	}
	return sums, nil
}

func sumSeconds(fields []string, now int64) (sum Traffic) {
	for _, field := range fields {
		var second, reads, hits, queries, micros, loaded int64
		// An older release leaves out the last count.
		n, _ := fmt.Sscan(field, &second, &reads, &hits, &queries, &micros, &loaded)
		if n >= 5 && second < now && second >= now-TrafficWindow {
			sum.Reads += reads
			sum.Hits += hits
			sum.Queries += queries
			sum.QueryTime += time.Duration(micros) * time.Microsecond
			sum.Loaded += loaded
		}
	}
	return sum
}
