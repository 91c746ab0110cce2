package report

import (
	"context"
	"strconv"
	"sync"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// Meters sums each dataset's traffic and marks across the fleet, for `refresher status`. A process
// adds its counts in Redis with each heartbeat, and sends nothing for a dataset that it
// has not used since the last. It is safe for concurrent use.
type Meters struct {
	conn                 *redisconn.Conn
	addTraffic, addMarks *redisconn.Script

	mu     sync.Mutex
	byName map[string]*Meter
}

// NewMeters returns a set with no meters.
func NewMeters(conn *redisconn.Conn) *Meters {
	return &Meters{conn: conn, addTraffic: redisconn.NewScript(trafficLua), addMarks: redisconn.NewScript(marksLua), byName: map[string]*Meter{}}
}

func (ms *Meters) trafficKey(name string) string { return ms.conn.DatasetKey(name, "traffic") }
func (ms *Meters) marksKey(name string) string   { return ms.conn.DatasetKey(name, "marks") }

// Add makes Send cover a dataset's meter.
func (ms *Meters) Add(name string, m *Meter) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.byName[name] = m
}

// Send adds this process's counts to the fleet's. If Redis fails, they are lost.
func (ms *Meters) Send(ctx context.Context) {
	traffic := &redisconn.Step{Script: ms.addTraffic, Shared: []any{ring}, Optional: true}
	marks := &redisconn.Step{Script: ms.addMarks, Shared: []any{MarksWindow, maxCauses}, Optional: true}
	ms.mu.Lock()
	for name, m := range ms.byName {
		counts, causes := m.drain(), m.drainMarks()
		if counts != "" {
			traffic.Keys, traffic.Args = append(traffic.Keys, ms.trafficKey(name)), append(traffic.Args, counts)
		}
		if causes != "" {
			marks.Keys, marks.Args = append(marks.Keys, ms.marksKey(name)), append(marks.Args, causes)
		}
	}
	ms.mu.Unlock()
	_ = ms.conn.Run(ctx, traffic, marks) // a step with no keys sends nothing
}

// readRing returns a step that reads a hash whose fields are the numbers below size.
func readRing(key string, size int) *redisconn.Step {
	command := []any{"hmget", key}
	for field := range size {
		command = append(command, strconv.Itoa(field))
	}
	return &redisconn.Step{Command: command}
}
