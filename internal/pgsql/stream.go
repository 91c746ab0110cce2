package pgsql

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
)

// settings pins, for one transaction, everything that changes how a value
// prints. It keeps a role's statement_timeout if that is the shorter one. JIT
// is off because a batch multiplies the cost that triggers it. Its first
// columns are for the result's moneyScale and for session.observe.
const settings = `select scale(0::money::numeric), pg_backend_pid(),
	pg_is_in_recovery(), current_setting('transaction_read_only'), current_setting('default_transaction_isolation'),
	set_config('row_security', $2::text, true),
	set_config('statement_timeout', coalesce(least(
		nullif(extract(epoch from current_setting('statement_timeout')::interval) * 1000, 0)::int, $1::int), 0)::text, true),
	set_config('TimeZone', 'UTC', true), set_config('DateStyle', 'ISO, MDY', true),
	set_config('IntervalStyle', 'iso_8601', true), set_config('extra_float_digits', '1', true),
	set_config('bytea_output', 'hex', true), set_config('client_encoding', 'UTF8', true), set_config('jit', 'off', true),
	` + defaults

// timeoutGrace is how long after a deadline Postgres has to report its own timeout,
// before the connection is given up.
const timeoutGrace = 500 * time.Millisecond

// result is a query's rows as they arrive.
type result struct {
	*pgconn.ResultReader
	types      *pgtype.Map // of the connection
	moneyScale int         // digits after the point under the session's lc_monetary
}

// request is a query to run. Each of its parameters is an array.
type request struct {
	statement
	arrays  [][]string
	formats []int16 // of the result's columns; nil for text
}

// addKey adds the parts of an id to the first arrays.
func (r *request) addKey(key cachekey.Shape, id string) error {
	parts, err := key.Parts(id)
	for i, part := range parts {
		r.arrays[i] = append(r.arrays[i], part)
	}
	return err
}

// stream runs a query in one round trip and hands its rows to read. If read
// fails, the rest of the rows are not fetched.
func stream(ctx context.Context, db *pgxpool.Pool, req request, read func(result) error) error {
	const resultChanged, noSuchStatement = "0A000", "26000"
	return onConnection(ctx, db, func(conn *pgx.Conn, session *session) (started bool, err error) {
		reading := false
		started, err = exchange(ctx, conn, session, req, func(rows result) error {
			reading = true
			return read(rows)
		})
		// A prepared statement is outdated if a table has changed, and gone after DISCARD ALL.
		if state := SQLState(err); !reading && (state == resultChanged || state == noSuchStatement) {
			return exchange(ctx, conn, session, req, read)
		}
		return started, err
	})
}

// onConnection calls run with a connection, and again with another if that one was dead before the query started.
func onConnection(ctx context.Context, db *pgxpool.Pool, run func(*pgx.Conn, *session) (started bool, err error)) error {
	for tries := 0; ; tries++ {
		conn, err := db.Acquire(ctx)
		if err != nil {
			return err
		}
		started := false
		func() {
			defer conn.Release() // which destroys a connection that is still busy
			started, err = run(conn.Conn(), sessionOf(db, conn.Conn().PgConn()))
			if errors.Is(err, pgconn.ErrStandbyConnection) || errors.Is(err, errReconnect) {
				_ = conn.Conn().Close(ctx) // A new connection may find the primary.
			}
		}()
		if errors.Is(err, errReconnect) {
			db.Reset() // Its other connections lead to the same server.
		}
		// After a restart, every idle connection fails once, before its query starts.
		if state := SQLState(err); started || ctx.Err() != nil || tries >= int(db.Stat().MaxConns()) || (state != "" && state[:3] != "57P") {
			return withRemedy(err)
		}
	}
}

// exchange sends settings and the query as one transaction, unless the caller has begun one, and reads their results.
func exchange(ctx context.Context, conn *pgx.Conn, session *session, req request, read func(result) error) (started bool, err error) {
	params := make([][]byte, len(req.arrays))
	for i, array := range req.arrays {
		if params[i], err = conn.TypeMap().Encode(pgtype.TextArrayOID, pgtype.TextFormatCode, array, nil); err != nil {
			return false, err
		}
	}
	var timeout []byte
	if deadline, ok := ctx.Deadline(); ok {
		timeout = strconv.AppendInt(nil, min(max(time.Until(deadline), 0), 24*24*time.Hour).Milliseconds()+1, 10)
	}
	queryCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			time.AfterFunc(timeoutGrace, cancel)
		} else {
			cancel()
		}
	})()

	// What a serializable transaction reads can make Postgres abort the application's writes.
	pipeline, explicit := conn.PgConn().StartPipeline(queryCtx), !session.notSerializable && conn.PgConn().TxStatus() == 'I'
	if explicit {
		pipeline.SendQueryParams("begin isolation level read committed", nil, nil, nil, nil)
	}
	apply := statement{name: "everwarm_settings", text: settings}
	session.send(pipeline, apply, [][]byte{timeout, strconv.AppendBool(nil, session.policy.rowSecurity)}, nil)
	session.renew(req.statement, codec.GenerationOf(ctx))
	session.send(pipeline, req.statement, params, req.formats)
	if explicit {
		pipeline.SendQueryParams("commit", nil, nil, nil, nil)
	}
	defer func() {
		if err = cmp.Or(err, pipeline.Close()); SQLState(err) != "" {
			// The error may have kept either from being prepared.
			session.forget(apply)
			session.forget(req.statement)
			if explicit {
				_ = conn.PgConn().Exec(queryCtx, "rollback").Close() // or the pool closes the connection
			}
		}
	}()
	if err := pipeline.Sync(); err != nil {
		return false, err
	}
	rows, err := nextRows(pipeline)
	if err == nil && explicit {
		if _, err = rows.Close(); err == nil {
			rows, err = nextRows(pipeline)
		}
	}
	if err != nil {
		return false, err
	}
	applied := rows.Read()
	if applied.Err != nil {
		return true, applied.Err
	}
	if err := session.observe(conn.PgConn(), applied.Rows[0]); err != nil {
		cancel()
		return !errors.Is(err, errReconnect), err
	}
	scale, err := strconv.Atoi(string(applied.Rows[0][0]))
	if err != nil {
		return true, err
	}
	if err := req.checkProbes(pipeline); err != nil {
		return true, err
	}
	if rows, err = nextRows(pipeline); err != nil {
		return true, err
	}
	if err := read(result{rows, conn.TypeMap(), scale}); err != nil {
		cancel()
		return true, err
	}
	_, err = rows.Close()
	return true, err
}

// nextRows skips the replies to preparing a statement, and returns its rows.
func nextRows(pipeline *pgconn.Pipeline) (*pgconn.ResultReader, error) {
	for {
		reply, err := pipeline.GetResults()
		if err != nil {
			return nil, err
		}
		if rows, ok := reply.(*pgconn.ResultReader); ok {
			return rows, nil
		} else if reply == nil {
			return nil, errors.New("a statement gave no result")
		}
	}
}
