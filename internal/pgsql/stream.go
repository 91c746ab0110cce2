package pgsql

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
)

// settings pins, for one transaction, everything that changes how a value
// prints. It keeps a role's statement_timeout if that is the shorter one. JIT
// is off because a batch multiplies the cost that triggers it.
const settings = `select scale(0::money::numeric),
	set_config('statement_timeout', coalesce(least(
		nullif(extract(epoch from current_setting('statement_timeout')::interval) * 1000, 0)::int, $1::int), 0)::text, true),
	set_config('TimeZone', 'UTC', true), set_config('DateStyle', 'ISO, MDY', true),
	set_config('IntervalStyle', 'iso_8601', true), set_config('extra_float_digits', '1', true),
	set_config('bytea_output', 'hex', true), set_config('client_encoding', 'UTF8', true), set_config('jit', 'off', true)`

// timeoutGrace is how long after a deadline Postgres has to report its own timeout,
// before the connection is given up.
const timeoutGrace = 500 * time.Millisecond

// result is a query's rows, in text, as they arrive.
type result struct {
	*pgconn.ResultReader
	moneyScale int // digits after the point under the session's lc_monetary
}

// stream runs a query in one round trip and hands its rows to read. Each
// parameter is an array. If read fails, the rest of the rows are not fetched.
//
// The statement is unnamed, so it is parsed under settings, never has an
// outdated plan, and passes through any connection pooler.
func stream(ctx context.Context, db *pgxpool.Pool, query string, arrays [][]string, read func(result) error) error {
	for tries := 0; ; tries++ {
		conn, err := db.Acquire(ctx)
		if err != nil {
			return err
		}
		started, err := streamOn(ctx, conn, query, arrays, read)
		// After a restart, every idle connection fails once, before its query starts.
		if state := SQLState(err); started || ctx.Err() != nil || tries >= int(db.Stat().MaxConns()) || (state != "" && state[:3] != "57P") {
			return err
		}
	}
}

func streamOn(ctx context.Context, conn *pgxpool.Conn, query string, arrays [][]string, read func(result) error) (started bool, err error) {
	defer conn.Release() // which destroys a connection that is still busy
	params := make([][]byte, len(arrays))
	for i, array := range arrays {
		if params[i], err = conn.Conn().TypeMap().Encode(pgtype.TextArrayOID, pgtype.TextFormatCode, array, nil); err != nil {
			return false, err
		}
	}
	var timeout []byte
	if deadline, ok := ctx.Deadline(); ok {
		timeout = strconv.AppendInt(nil, min(max(time.Until(deadline), 0), 24*24*time.Hour).Milliseconds()+1, 10)
	}
	var batch pgconn.Batch
	batch.ExecParams(settings, [][]byte{timeout}, nil, nil, nil)
	batch.ExecParams(query, params, nil, nil, nil)

	queryCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			time.AfterFunc(timeoutGrace, cancel)
		} else {
			cancel()
		}
	})()
	results := conn.Conn().PgConn().ExecBatch(queryCtx, &batch)
	if !results.NextResult() {
		return false, results.Close()
	}
	applied := results.ResultReader().Read()
	if applied.Err != nil || !results.NextResult() {
		return true, results.Close()
	}
	scale, err := strconv.Atoi(string(applied.Rows[0][0]))
	if err == nil {
		err = read(result{results.ResultReader(), scale})
	}
	if err != nil {
		cancel()
		_ = results.Close() // It reports the cancellation.
		return true, err
	}
	return true, results.Close()
}
