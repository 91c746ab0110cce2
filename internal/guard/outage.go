package guard

import (
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"slices"

	"github.com/everwarm/everwarm/pkg/dataset"
)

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
