package pgsql

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/cachekey"
)

// blameKey wraps the error of a query for one id in ErrBadKey, if the query cannot cast that id.
//
// It has Postgres plan the query with the key's parts as constants, which casts them and reads no
// row. The key is to blame if that fails in the same way, and does not fail when the parts are NULL.
func (s SQL) blameKey(ctx context.Context, db *pgxpool.Pool, ids []string, err error) error {
	cause, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || len(ids) != 1 || !mayBeCast(cause.Code) {
		return err
	}
	probe, params := s.withParameters(ids[0])
	blamed := false
	_ = db.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { // Without an answer, the error stays as it is.
		failsAlike := func(params [][]byte) bool {
			result := conn.Conn().PgConn().ExecParams(ctx, probe, params, nil, nil, nil).Read()
			failure, failed := errors.AsType[*pgconn.PgError](result.Err)
			return failed && failure.Code == cause.Code && failure.Message == cause.Message
		}
		blamed = failsAlike(params) && !failsAlike(make([][]byte, len(params)))
		return nil
	})
	if blamed {
		return fmt.Errorf("%w: %w", cachekey.ErrBadKey, err)
	}
	return err
}

// mayBeCast reports whether a failed cast can have this SQLSTATE.
func mayBeCast(state string) bool {
	const dataException, divisionByZero, domainViolation = "22", "22012", "23514"
	return (strings.HasPrefix(state, dataException) && state != divisionByZero) || state == domainViolation
}

// withParameters returns a query for no rows in which each use of a part is a parameter, and their values for an id.
// A text part has no type there, so Postgres reads it as the type that the query casts it to.
func (s SQL) withParameters(id string) (query string, params [][]byte) {
	values, _ := s.Key.Parts(id) // The query has run for it.
	query = subquery(s.Query)
	for i, part := range s.Key {
		// A test for NULL would leave a parameter without a type.
		query = regexp.MustCompile(partPattern(part)+`(\s+is\s+(?:not\s+)?null\b)`).ReplaceAllString(query, "true$1")
		query = regexp.MustCompile(partPattern(part)).ReplaceAllStringFunc(query, func(string) string {
			params = append(params, []byte(values[i]))
			if part.Type == cachekey.Text {
				return fmt.Sprintf("$%d", len(params))
			}
			return fmt.Sprintf("($%d::%s)", len(params), castName(part))
		})
	}
	return fmt.Sprintf("select * from %s as q limit 0", query), params
}
