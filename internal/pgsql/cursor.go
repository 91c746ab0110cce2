package pgsql

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// pieceRows is how many rows of a cursor are fetched at a time.
const pieceRows = 5000

// streamInPieces is stream for a query that may take long. It fetches from a cursor, so timeout and the
// role's statement_timeout apply to each piece. read returns how many rows its piece had.
func streamInPieces(ctx context.Context, db *pgxpool.Pool, req request, timeout time.Duration, read func(result) (int, error)) error {
	declare := request{statement: statement{text: "declare everwarm_rows no scroll cursor for " + req.text, probes: req.probes}, arrays: req.arrays}
	fetch := request{statement: statement{text: fmt.Sprintf("fetch %d from everwarm_rows", pieceRows)}, formats: req.formats}
	limited := func(work func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return work(ctx)
	}
	return onConnection(ctx, db, func(conn *pgx.Conn, session *session) (started bool, err error) {
		exec := func(sql string) error {
			return limited(func(ctx context.Context) error { return conn.PgConn().Exec(ctx, sql).Close() })
		}
		if err := exec("begin isolation level read committed"); err != nil {
			return false, err
		}
		defer exec("rollback") //nolint:errcheck // The pool closes a connection that is still in a transaction.
		err = limited(func(ctx context.Context) error {
			started, err = exchange(ctx, conn, session, declare, func(result) error { return nil })
			return err
		})
		for rows := pieceRows; err == nil && rows == pieceRows; {
			err = limited(func(ctx context.Context) error {
				_, err := exchange(ctx, conn, session, fetch, func(piece result) (err error) {
					rows, err = read(piece)
					return err
				})
				return err
			})
		}
		return started, err
	})
}
