package dataset

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/everwarm/everwarm/pkg/envelope"
)

var (
	// ErrNotFound means that the id has no row.
	ErrNotFound = errors.New("not found")
	// ErrUnavailable means that there is no value to serve and none could be
	// loaded in time. A loader wraps it to say that its source is down, which
	// counts towards opening the circuit breaker.
	ErrUnavailable = errors.New("unavailable")
	// ErrBadKey means that an id is malformed, too long or of the wrong type.
	ErrBadKey = errors.New("bad key")
	// ErrSchema means that the value does not fit the Go type that reads it.
	ErrSchema = envelope.ErrSchema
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

// Partial returns a loader's error as KeyErrors, if it fails those keys only.
// One that is wrapped, or comes with no map, was passed on from elsewhere: it
// fails the whole batch, whose other keys must not be taken for absent.
func Partial[K comparable, V any](found map[K]V, err error) (KeyErrors[K], bool) {
	failed, ok := err.(KeyErrors[K]) //nolint:errorlint // see above
	if !ok || found == nil {
		return nil, false
	}
	return failed, true
}

// SettingError is a setting that was refused.
type SettingError struct {
	Setting string // its Go name, such as "MaxStale" or "Bloom.Schedule"
	Problem string
}

func (e *SettingError) Error() string { return e.Setting + ": " + e.Problem }

func refuse(setting, format string, args ...any) error {
	return &SettingError{Setting: setting, Problem: fmt.Sprintf(format, args...)}
}

// SourceDown reports whether a loader's error is about its source, not about
// some key: it wraps ErrUnavailable, a network error, or a SQLSTATE that says
// the database is away, overloaded or unable to run the query at all. Only
// these errors open the circuit breaker; any other makes a batch split.
func SourceDown(err error) bool {
	var sqlErr interface{ SQLState() string }
	if errors.As(err, &sqlErr) && len(sqlErr.SQLState()) == 5 {
		// A value can be bad syntax or a bad name, as in to_tsquery, and a batch can be too slow.
		state, byKeys := sqlErr.SQLState(), []string{"42601", "42602", "42622", "42704", "57014"}
		if slices.Contains([]string{"08", "0A", "28", "3D", "3F", "42", "53", "57", "58"}, state[:2]) && !slices.Contains(byKeys, state) {
			return true
		}
	}
	_, isNetwork := errors.AsType[*net.OpError](err)
	return isNetwork || errors.Is(err, ErrUnavailable) || errors.Is(err, driver.ErrBadConn) || errors.Is(err, io.ErrUnexpectedEOF)
}
