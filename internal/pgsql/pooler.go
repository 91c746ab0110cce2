package pgsql

import (
	"context"
	"io"
	"strconv"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"golang.org/x/sync/singleflight"
)

// isDirect reports whether a backend has the process id that the connection was
// given at login. A pooler makes that id up, and may run each transaction on
// another backend, so a prepared statement cannot be used through one.
func isDirect(conn *pgconn.PgConn, backendPID []byte) bool {
	return string(backendPID) == strconv.FormatUint(uint64(conn.PID()), 10)
}

// poolerDetector keeps pgx from preparing statements through a pooler. pgx fixes
// a connection's mode before it connects, so the pool's first is a trial.
type poolerDetector struct {
	trial  singleflight.Group
	pooled atomic.Pointer[bool] // nil until a trial has succeeded
}

func (d *poolerDetector) beforeConnect(ctx context.Context, config *pgx.ConnConfig) error {
	_, err, _ := d.trial.Do("", func() (any, error) { return nil, d.detect(ctx, config) })
	if err == nil && *d.pooled.Load() {
		config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
	return err
}

func (d *poolerDetector) detect(ctx context.Context, config *pgx.ConnConfig) error {
	if d.pooled.Load() != nil {
		return nil
	}
	conn, err := pgconn.ConnectConfig(ctx, config.Config.Copy())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, config.ConnectTimeout)
	defer cancel()
	defer closeAndWait(ctx, conn)
	result := conn.ExecParams(ctx, "select pg_catalog.pg_backend_pid()", nil, nil, nil, nil).Read()
	if result.Err == nil {
		d.pooled.Store(new(!isDirect(conn, result.Rows[0][0])))
	}
	return result.Err
}

// closeAndWait returns once the backend has exited, or at ctx's deadline. Until
// then the backend counts against the role's connection limit, which the pool may need whole.
func closeAndWait(ctx context.Context, conn *pgconn.PgConn) {
	raw, err := conn.Hijack()
	if err != nil {
		return // pgconn has closed it after a failure.
	}
	defer raw.Conn.Close()
	deadline, _ := ctx.Deadline()
	_ = raw.Conn.SetDeadline(deadline)
	raw.Frontend.Send(&pgproto3.Terminate{})
	_ = raw.Frontend.Flush()
	_, _ = io.Copy(io.Discard, raw.Conn)
}
