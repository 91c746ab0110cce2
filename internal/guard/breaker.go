package guard

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

// ErrBreakerOpen means that the circuit breaker stopped a query.
var ErrBreakerOpen = errors.New("the circuit breaker is open")

const (
	failuresToOpen = 5
	probeGap       = time.Second
)

// Breaker stops a process from querying a database that is in trouble. It opens after
// several queries in a row have failed, and then lets one through each second, until
// one is answered.
type Breaker struct {
	mu        sync.Mutex
	failures  int
	cause     error
	nextProbe time.Time
}

// Report records how a query went: with nil if the database answered at all.
func (b *Breaker) Report(trouble error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if trouble == nil {
		b.failures = 0
		return
	}
	b.failures++
	b.cause = trouble
	if b.failures == failuresToOpen {
		b.nextProbe = time.Now().Add(probeGap)
	}
}

// Open reports whether queries are being stopped.
func (b *Breaker) Open() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.failures >= failuresToOpen
}

// Refusal returns what Allow would, without using up a probe.
func (b *Breaker) Refusal() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.refusal()
}

// Allow returns an error that names the cause, unless a query may be sent now.
func (b *Breaker) Allow() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.refusal()
	if err == nil && b.failures >= failuresToOpen {
		b.nextProbe = time.Now().Add(probeGap)
	}
	return err
}

func (b *Breaker) refusal() error {
	if b.failures >= failuresToOpen && time.Now().Before(b.nextProbe) {
		return fmt.Errorf("%w after: %s", ErrBreakerOpen, b.cause.Error())
	}
	return nil
}
