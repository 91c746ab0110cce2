package dataset

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
)

var (
	// ErrNotFound means that the id has no row.
	ErrNotFound = errors.New("not found")
	// ErrUnavailable means that there is no value to serve and none could be
	// loaded in time. A loader wraps it to say that its source is down, which
	// counts towards opening the circuit breaker.
	ErrUnavailable = errors.New("unavailable")
	// ErrBadKey means that an id is malformed, too long or of the wrong type.
	ErrBadKey = cachekey.ErrBadKey
	// ErrSchema means that the value does not fit the Go type that reads it.
	ErrSchema = codec.ErrSchema
)

// KeyErrors holds the keys of a batch that failed, each with its cause. A
// loader may return it beside the values of the other keys.
type KeyErrors[K comparable] map[K]error

// Error names the first few keys.
func (e KeyErrors[K]) Error() string {
	const shown = 5
	lines := make([]string, 0, len(e))
	for key, err := range e {
		lines = append(lines, fmt.Sprintf("%q: %v", fmt.Sprint(key), err))
	}
	slices.Sort(lines)
	if len(lines) > shown {
		lines = append(lines[:shown], fmt.Sprintf("and %d more", len(e)-shown))
	}
	return "failed keys: " + strings.Join(lines, "; ")
}

// Unwrap lets errors.Is see every cause.
func (e KeyErrors[K]) Unwrap() []error { return slices.Collect(maps.Values(e)) }
