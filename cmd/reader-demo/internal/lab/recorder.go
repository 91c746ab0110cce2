package lab

import (
	"context"
	"slices"
	"sync"
	"time"
)

// counts holds a number for each dataset, or for each Redis node.
type counts map[string]int64

func (c counts) since(earlier counts) counts {
	gained := counts{}
	for name, n := range c {
		gained[name] = n - earlier[name]
	}
	return gained
}

func (c counts) total() (sum int64) {
	for _, n := range c {
		sum += n
	}
	return sum
}

func (c counts) largest() (most int64) {
	for _, n := range c {
		most = max(most, n)
	}
	return most
}

// usage is the work that a side has given the servers.
type usage struct{ queries, commands counts }

func (u usage) since(earlier usage) usage {
	return usage{u.queries.since(earlier.queries), u.commands.since(earlier.commands)}
}

func (l *Lab) usage(ctx context.Context) (used pair[usage], err error) {
	for i, s := range l.sides {
		if used[i].queries, err = s.queries(ctx); err != nil {
			return used, err
		}
		used[i].commands = s.commands.byNode()
	}
	return used, nil
}

// A tally collects the outcomes of reads.
type tally struct {
	mu     sync.Mutex
	times  []time.Duration
	failed int
	oldest time.Duration
}

func (t *tally) add(took, age time.Duration, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.times = append(t.times, took)
	if err != nil {
		t.failed++
	} else {
		t.oldest = max(t.oldest, age)
	}
}

// reads sums up a tally. Failed reads count towards p99 too.
type reads struct {
	answered, failed int
	p99, oldest      time.Duration
}

// take empties the tally.
func (t *tally) take() reads {
	t.mu.Lock()
	times, sum := t.times, reads{answered: len(t.times) - t.failed, failed: t.failed, oldest: t.oldest}
	t.times, t.failed, t.oldest = nil, 0, 0
	t.mu.Unlock()
	if len(times) > 0 {
		slices.Sort(times)
		sum.p99 = times[(len(times)*99-1)/100]
	}
	return sum
}
