package testbed

import (
	"context"
	"sync"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

// Probe wraps a loader, to count, hold and fail its calls. It is safe for concurrent use.
type Probe[K comparable, V any] struct {
	t    testing.TB
	load func(context.Context, []K) (map[K]V, error)

	mu      sync.Mutex
	batches []int
	loads   map[K]int
	running map[K]int
	overlap bool
	before  func(context.Context, []K) error
	hold    *Hold
}

// NewProbe returns a probe of load. Its Load method goes in a dataset.Def.
func NewProbe[K comparable, V any](t testing.TB, load func(context.Context, []K) (map[K]V, error)) *Probe[K, V] {
	return &Probe[K, V]{t: t, load: load, loads: map[K]int{}, running: map[K]int{}}
}

// Load calls the loader.
func (p *Probe[K, V]) Load(ctx context.Context, keys []K) (map[K]V, error) {
	before, hold := p.begin(keys)
	defer p.end(keys)
	if before != nil {
		if err := before(ctx, keys); err != nil {
			return nil, err
		}
	}
	values, err := p.load(ctx, keys)
	if hold != nil {
		hold.reach()
		select {
		case <-hold.released:
		case <-p.t.Context().Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return values, err
}

func (p *Probe[K, V]) begin(keys []K) (func(context.Context, []K) error, *Hold) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.batches = append(p.batches, len(keys))
	for _, key := range keys {
		p.loads[key]++
		p.running[key]++
		p.overlap = p.overlap || p.running[key] > 1
	}
	return p.before, p.hold
}

func (p *Probe[K, V]) end(keys []K) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, key := range keys {
		p.running[key]--
	}
}

// Calls returns how many calls have begun.
func (p *Probe[K, V]) Calls() int { return len(p.Batches()) }

// Batches returns the number of keys in each call that has begun.
func (p *Probe[K, V]) Batches() []int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.batches[:len(p.batches):len(p.batches)]
}

// Loads returns how many calls have asked for key.
func (p *Probe[K, V]) Loads(key K) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.loads[key]
}

// Overlapped reports whether two calls have ever loaded one key at the same time.
func (p *Probe[K, V]) Overlapped() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.overlap
}

// Before has each later call run hook first, and fail if that does. Nil removes the hook.
func (p *Probe[K, V]) Before(hook func(ctx context.Context, keys []K) error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.before = hook
}

// Fail has each later call fail with err, until Fail(nil).
func (p *Probe[K, V]) Fail(err error) {
	p.Before(func(context.Context, []K) error { return err })
}

// Hold makes the calls that begin from now on wait, after they have read their
// rows, until Release or the end of the test. It replaces any earlier hold for those calls.
func (p *Probe[K, V]) Hold() *Hold {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hold = &Hold{t: p.t, released: make(chan struct{})}
	return p.hold
}

// Hold keeps calls of a loader from returning.
type Hold struct {
	t        testing.TB
	released chan struct{}
	once     sync.Once

	mu      sync.Mutex
	reached int
}

func (h *Hold) reach() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reached++
}

// Reached returns how many calls have read their rows and come to the hold.
func (h *Hold) Reached() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.reached
}

// Wait returns once a call has come to the hold.
func (h *Hold) Wait() {
	h.t.Helper()
	sandboxtest.Eventually(h.t, "a load to be held", func() bool { return h.Reached() > 0 })
}

// Release lets the held calls, and later ones, return.
func (h *Hold) Release() { h.once.Do(func() { close(h.released) }) }
