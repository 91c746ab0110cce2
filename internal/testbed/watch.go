package testbed

import (
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/everwarm/everwarm/pkg/dataset"
)

// Log captures log lines. It is safe for concurrent use.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

// NewLog returns a log that is printed if the test fails.
func NewLog(t testing.TB) *Log {
	l := new(Log)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the log:\n%.4000s", l)
		}
	})
	return l
}

// Logger returns a logger that writes to l.
func (l *Log) Logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Has reports whether text has been logged.
func (l *Log) Has(text string) bool { return strings.Contains(l.String(), text) }

// Counts is a dataset.Observer that remembers, for all datasets together.
type Counts struct {
	mu     sync.Mutex
	events [256]int
	levels [256]float64
}

// Count adds to an event's total.
func (c *Counts) Count(_ string, event dataset.Event, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.events[event] += n
}

// Observe records a measure's latest value.
func (c *Counts) Observe(_ string, measure dataset.Measure, value float64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.levels[measure] = value
}

// Of returns an event's total.
func (c *Counts) Of(event dataset.Event) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.events[event]
}

// Level returns a measure's latest value.
func (c *Counts) Level(measure dataset.Measure) float64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.levels[measure]
}
