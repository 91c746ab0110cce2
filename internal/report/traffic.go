package report

import (
	"context"
	_ "embed"
	"fmt"
	"strconv"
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
}

// Meter counts one dataset's traffic in this process. It is safe for concurrent use.
type Meter struct {
	hits, misses, queries, queryMicros atomic.Int64
}

// Count adds n reads, if the event is one.
func (m *Meter) Count(event dataset.Event, n int) {
	switch event {
	case dataset.ReadLocal, dataset.ReadRedis, dataset.ReadFilter:
		m.hits.Add(int64(n))
	case dataset.ReadLoad, dataset.ReadFallback, dataset.ReadFailed:
		m.misses.Add(int64(n))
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
	hits, misses, queries := m.hits.Swap(0), m.misses.Swap(0), m.queries.Swap(0)
	if hits+misses+queries == 0 {
		return ""
	}
	return fmt.Sprint(hits+misses, hits, queries, m.queryMicros.Swap(0))
}

// Meters sums each dataset's traffic across the fleet, for `refresher status`. A process
// adds its counts in Redis with each heartbeat, and sends nothing for a dataset that it
// has not used since the last. It is safe for concurrent use.
type Meters struct {
	conn *redisconn.Conn
	add  *redisconn.Script

	mu    sync.Mutex
	byKey map[string]*Meter
}

// NewMeters returns a set with no meters.
func NewMeters(conn *redisconn.Conn) *Meters {
	return &Meters{conn: conn, add: redisconn.NewScript(trafficLua), byKey: map[string]*Meter{}}
}

func (ms *Meters) key(name string) string { return ms.conn.DatasetKey(name, "traffic") }

// Add makes Send cover a dataset's meter.
func (ms *Meters) Add(name string, m *Meter) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.byKey[ms.key(name)] = m
}

// Send adds this process's counts to the fleet's. If Redis fails, they are lost.
func (ms *Meters) Send(ctx context.Context) {
	step := &redisconn.Step{Script: ms.add, Shared: []any{ring}, Optional: true}
	ms.mu.Lock()
	for key, m := range ms.byKey {
		if counts := m.drain(); counts != "" {
			step.Keys, step.Args = append(step.Keys, key), append(step.Args, counts)
		}
	}
	ms.mu.Unlock()
	_ = ms.conn.Run(ctx, step) // with no keys, it sends nothing
}

// Sum returns the fleet's traffic in the last TrafficWindow whole seconds. The connection's clock must have been set.
func (ms *Meters) Sum(ctx context.Context, name string) (sum Traffic, err error) {
	command := []any{"hmget", ms.key(name)}
	for field := range ring {
		command = append(command, strconv.Itoa(field))
	}
	now := int64(ms.conn.Clock.Now()) / 1e6
	fields, err := ms.conn.Eval(ctx, &redisconn.Step{Command: command})
	for _, field := range fields {
		var second, reads, hits, queries, micros int64
		if _, err := fmt.Sscan(field, &second, &reads, &hits, &queries, &micros); err == nil && second < now && second >= now-TrafficWindow {
			sum = Traffic{sum.Reads + reads, sum.Hits + hits, sum.Queries + queries, sum.QueryTime + time.Duration(micros)*time.Microsecond}
		}
	}
	return sum, err
}
