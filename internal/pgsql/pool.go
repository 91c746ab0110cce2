// Package pgsql loads datasets with SQL: it batches the query for one key, and
// turns rows into msgpack payloads.
package pgsql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/pkg/dataset"
)

const connectTimeout = 3 * time.Second

// Open returns a pool that connects on first use. Its size is the smaller of maxConns
// and the URL's pool_max_conns, or pgx's default without either. No error holds the password.
func Open(ctx context.Context, url string, maxConns int) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("postgres URL: %w", file)
	}
	// A bare / or @ in a password moves part of it to the host or database, which errors quote.
	if err != nil || regexp.MustCompile(`^\w+://[^?]*[/@][^?]*@`).MatchString(url) {
		return nil, errors.New("postgres URL: want postgres://USER:PASSWORD@HOST:PORT/DATABASE with valid options, " +
			"and with any of @ / ? # % in the password percent-encoded")
	}
	if maxConns > 0 && (maxConns < int(config.MaxConns) || !strings.Contains(url, "pool_max_conns")) {
		config.MaxConns = int32(min(maxConns, math.MaxInt32))
	}
	config.PingTimeout = cmp.Or(config.PingTimeout, connectTimeout)
	conn := config.ConnConfig
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, connectTimeout)
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "everwarm")
	conn.RuntimeParams["client_encoding"] = "UTF8"
	delete(conn.RuntimeParams, "row_security") // A pooler would refuse it, so each load sets it.
	if conn.ValidateConnect == nil && listsSeveralHosts(&conn.Config) {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	}
	if conn.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		config.BeforeConnect = new(poolerDetector).beforeConnect
	}
	conn.OnNotice = passTree
	config.AfterConnect = recordDefaults
	return pgxpool.NewWithConfig(ctx, config)
}

// SQLState returns the code of an error that Postgres reported, else "".
func SQLState(err error) string {
	if reported, ok := errors.AsType[*pgconn.PgError](err); ok {
		return reported.Code
	}
	return ""
}

// IsBadQuery reports whether Postgres refused a query for what it says, or for a missing right.
func IsBadQuery(err error) bool {
	const syntaxOrAccess, badData, unsupported, noSchema, readOnly = "42", "22", "0A000", "3F000", "25006"
	state := SQLState(err)
	return strings.HasPrefix(state, syntaxOrAccess) || strings.HasPrefix(state, badData) || slices.Contains([]string{unsupported, noSchema, readOnly}, state)
}

// Classify wraps dataset.ErrUnavailable around the errors that no id can have
// caused, so that the caller does not split its batch to look for one.
func Classify(ctx context.Context, err error) error {
	const queryCanceled = "57014"
	state := SQLState(err)
	deadline, limited := ctx.Deadline()
	late := limited && !time.Now().Before(deadline)
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	switch {
	case err == nil, errors.Is(err, dataset.ErrUnavailable):
		return err
	case errors.Is(ctx.Err(), context.Canceled):
		return ctx.Err()
	case state == queryCanceled:
		return fmt.Errorf("postgres: %w: %w", context.DeadlineExceeded, err)
	case late && state == "":
		return unavailable(fmt.Errorf("no answer: %w", context.DeadlineExceeded))
	case state == "", connecting, guard.SourceDown(err):
		return unavailable(err)
	}
	return fmt.Errorf("postgres: %w", err)
}

func unavailable(err error) error {
	return fmt.Errorf("%w: postgres: %w", dataset.ErrUnavailable, err)
}
