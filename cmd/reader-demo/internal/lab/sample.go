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
	Age     float64        `json:"age,omitempty"` // of the oldest live leaderboard that was served
	Nodes   map[string]int `json:"nodes"`         // commands, by Redis node
}

// sampler returns a step that adds a sample to the history, after a first call that sets the baseline.
func (l *Lab) sampler() func(context.Context) error {
	var last time.Time
	var before pair[usage]
	return func(ctx context.Context) error {
		used, err := l.usage(ctx)
		if err != nil {
			return err
		}
		now := time.Now()
		var figures pair[Figures]
		for i, s := range l.sides {
			figures[i] = newFigures(outcome{s.live.take(), used[i].since(before[i])}, now.Sub(last))
		}
		if !last.IsZero() {
			l.mu.Lock()
			l.samples = append(l.samples[max(len(l.samples)-samplesKept+1, 0):],
				Sample{At: now.UnixMilli(), Scenario: l.running, Everwarm: figures[everwarm], Aside: figures[cacheAside]})
			l.mu.Unlock()
		}
		last, before = now, used
		return nil
	}
}

func newFigures(o outcome, elapsed time.Duration) Figures {
	rate := func(n int64) int { return int(float64(n)/elapsed.Seconds() + 0.5) }
	f := Figures{
		Reads: rate(int64(o.answered)), Failed: rate(int64(o.failed)), Queries: rate(o.queries.total()),
		P99: float64(o.p99) / float64(time.Millisecond), Age: float64(o.oldest) / float64(time.Millisecond),
		Nodes: map[string]int{},
	}
	for node, n := range o.commands {
		f.Nodes[node] = rate(n)
	}
	return f
}
