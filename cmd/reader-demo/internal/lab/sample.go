package lab

import (
	"context"
	"time"
)

const (
	samplePeriod = 500 * time.Millisecond
	samplesKept  = 120
)

// Sample is what was measured since the sample before it.
type Sample struct {
	At       int64   `json:"at"` // Unix milliseconds
	Scenario string  `json:"scenario,omitempty"`
	Everwarm Figures `json:"everwarm"`
	Aside    Figures `json:"aside"`
}

// Figures is one side's part of a sample. Counts are per second, and times in milliseconds.
type Figures struct {
	Reads   int            `json:"reads"`
	Failed  int            `json:"failed"`
	Queries int            `json:"queries"`
	P99     float64        `json:"p99,omitempty"`
	Age     float64        `json:"age,omitempty"` // of the newest score, on the leaderboard that was furthest behind
	Nodes   map[string]int `json:"nodes"`         // commands, by Redis node
}

// counters is the work that a side has given the servers since the start.
type counters struct {
	queries  int64
	commands map[string]int64 // by Redis node
}

func (l *Lab) readCounters(ctx context.Context) (pair[counters], error) {
	byDataset, err := l.Refresher.Loads(ctx)
	now := pair[counters]{{0, l.ShopCommands.byNode()}, {l.Aside.Queries(), l.AsideCommands.byNode()}}
	for _, loads := range byDataset {
		now[everwarm].queries += loads.Queries
	}
	return now, err
}

// sampler returns a step that adds a sample to the history, after a first call that sets the baseline.
func (l *Lab) sampler() func(context.Context) error {
	var last time.Time
	var before pair[counters]
	return func(ctx context.Context) error {
		after, err := l.readCounters(ctx)
		if err != nil {
			return err
		}
		now := time.Now()
		var figures pair[Figures]
		for side := range figures {
			figures[side] = newFigures(l.sinceSample[side].reset(), before[side], after[side], now.Sub(last))
		}
		if !last.IsZero() {
			l.mu.Lock()
			l.samples = append(l.samples[max(len(l.samples)-samplesKept+1, 0):],
				Sample{At: now.UnixMilli(), Scenario: l.running, Everwarm: figures[everwarm], Aside: figures[cacheAside]})
			l.mu.Unlock()
		}
		last, before = now, after
		return nil
	}
}

func newFigures(reads readStats, before, after counters, elapsed time.Duration) Figures {
	rate := func(n int64) int { return int(float64(n)/elapsed.Seconds() + 0.5) }
	f := Figures{
		Reads: rate(int64(reads.total - reads.failed)), Failed: rate(int64(reads.failed)), Queries: rate(after.queries - before.queries),
		P99: float64(reads.p99) / float64(time.Millisecond), Age: float64(reads.oldest) / float64(time.Millisecond),
		Nodes: map[string]int{},
	}
	for node, n := range after.commands {
		f.Nodes[node] = rate(n - before.commands[node])
	}
	return f
}
