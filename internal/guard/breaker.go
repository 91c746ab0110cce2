package guard

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/everwarm/everwarm/pkg/dataset"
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

// SourceDown reports whether a loader's error is about its source, not about
// some key: it wraps ErrUnavailable, a network error, or a SQLSTATE that says
// the database is away, overloaded, locked or unable to run the query at all.
// Only these errors open the circuit breaker; any other makes a batch split.
func SourceDown(err error) bool {
	var sqlErr interface{ SQLState() string }
	if errors.As(err, &sqlErr) && len(sqlErr.SQLState()) == 5 {
		// A value can be bad syntax or a bad name, as in to_tsquery, and a batch can be too slow.
		state, byKeys := sqlErr.SQLState(), []string{"42601", "42602", "42622", "42704", "57014"}
		if slices.Contains([]string{"08", "0A", "25", "28", "3D", "3F", "40", "42", "53", "55", "57", "58", "HV"}, state[:2]) && !slices.Contains(byKeys, state) {
			return true
		}
	}
	_, isNetwork := errors.AsType[*net.OpError](err)
	return isNetwork || errors.Is(err, dataset.ErrUnavailable) || errors.Is(err, driver.ErrBadConn) || errors.Is(err, io.ErrUnexpectedEOF)
}
