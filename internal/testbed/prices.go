package testbed

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/everwarm/everwarm/pkg/dataset"
)

// Prices stands in for a Table where the database has no part in a test.
type Prices struct {
	*Probe[int64, int64]

	mu   sync.Mutex
	rows map[int64]int64
}

// NewPrices returns a source whose ids run from 1 to rows, each with price 100.
func NewPrices(t testing.TB, rows int64) *Prices {
	p := &Prices{rows: map[int64]int64{}}
	for _, id := range Span(1, rows) {
		p.rows[id] = 100
	}
	p.Probe = NewProbe(t, func(_ context.Context, ids []int64) (map[int64]int64, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		found := map[int64]int64{}
		for _, id := range ids {
			if price, ok := p.rows[id]; ok {
				found[id] = price
			}
		}
		return found, nil
	})
	return p
}

// Def returns the dataset "sku", whose values neither expire nor time out during a test.
func (p *Prices) Def() dataset.Def[int64, int64] {
	return dataset.Def[int64, int64]{Name: "sku", Load: p.Load, Keys: p.keys, TTL: time.Hour, NullTTL: time.Hour, Timeout: 10 * time.Minute}
}

func (p *Prices) keys(context.Context) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		p.mu.Lock()
		ids := slices.Sorted(maps.Keys(p.rows))
		p.mu.Unlock()
		for _, id := range ids {
			if !yield(id, nil) {
				return
			}
		}
	}
}

// Set gives a row a price, and inserts it if need be.
func (p *Prices) Set(id, price int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rows[id] = price
}

// Delete removes a row.
func (p *Prices) Delete(id int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.rows, id)
}

// IDs returns the ids from first to last, as Redis has them.
func IDs(first, last int64) (ids []string) {
	for _, id := range Span(first, last) {
		ids = append(ids, strconv.FormatInt(id, 10))
	}
	return ids
}
