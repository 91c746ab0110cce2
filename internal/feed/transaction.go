package feed

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/feed/lineage"
	"github.com/everwarm/everwarm/internal/pgsql"
)

// The feed's transactions are never serializable, since their reads could then abort the application's.
const begin = "begin isolation level read committed"

// Each transaction starts with a statement of settings, whose first column is the default isolation level.
// All give up a lock before Postgres would look for a deadlock, which could also abort the application's.
const (
	anySettings = `select pg_catalog.current_setting('default_transaction_isolation'), pg_catalog.set_config('jit', 'off', true)`
	// loaderSettings print dates as the loader does.
	loaderSettings = anySettings + `, pg_catalog.set_config('timezone', 'UTC', true), pg_catalog.set_config('datestyle', 'ISO, MDY', true)`
	usualSettings  = loaderSettings + `, pg_catalog.set_config('lock_timeout', '200ms', true)`
	// analysisSettings are for reading definitions.
	analysisSettings = usualSettings + `, ` + lineage.PinSearchPath
	// ownSettings are for the feed's own tables, and for stamps. They make a query use the outbox's index even when statistics
	// say that it is empty, as they usually do. One plan then fits all arguments, and planning would take longer than running it.
	// Nothing that is written under them needs to outlast a crash, or to wait for a standby.
	ownSettings = anySettings + `, pg_catalog.set_config('lock_timeout', '200ms', true), pg_catalog.set_config('enable_seqscan', 'off', true),
		pg_catalog.set_config('enable_bitmapscan', 'off', true), pg_catalog.set_config('plan_cache_mode', 'force_generic_plan', true),
		pg_catalog.set_config('row_security', 'on', true), pg_catalog.set_config('synchronous_commit', 'off', true), ` + lineage.PinSearchPath
)

// maxRemembered is well below the number of statements that pgx keeps prepared by default.
const maxRemembered = 256

// connState is what the feed knows of one connection.
type connState struct {
	ran           map[string]bool // the statements that pgx need not prepare again
	readCommitted bool            // that was the default isolation level in the last transaction
}

func stateOf(conn *pgx.Conn) *connState {
	const key = "everwarm.feed"
	state, ok := conn.PgConn().CustomData()[key].(*connState)
	if !ok {
		state = &connState{ran: map[string]bool{}}
		conn.PgConn().CustomData()[key] = state
	}
	return state
}

// transact runs what queue adds to a batch as one transaction, after a statement of settings.
func (f *Feed) transact(ctx context.Context, settings string, queue func(*pgx.Batch)) error {
	var work pgx.Batch
	queue(&work)
	return f.db.AcquireFunc(ctx, func(pooled *pgxpool.Conn) error {
		conn := pooled.Conn()
		state := stateOf(conn)
		err := state.run(ctx, conn, settings, work.QueuedQueries)
		if err == nil {
			return nil
		}
		clear(state.ran)
		if readOnly := "25006"; pgsql.SQLState(err) == readOnly {
			_ = conn.Close(ctx) // After a switchover, a new connection finds the primary.
		} else if idle := byte('I'); conn.PgConn().TxStatus() != idle {
			_, _ = conn.Exec(ctx, "rollback") // Otherwise the pool closes the connection.
		}
		return err
	})
}

// run takes one round trip for statements that the connection has run before. A batch is
// a transaction by itself, so it needs no begin if the default isolation level is right.
func (s *connState) run(ctx context.Context, conn *pgx.Conn, settings string, work []*pgx.QueuedQuery) error {
	if len(s.ran) > maxRemembered {
		clear(s.ran)
	}
	var batch pgx.Batch
	isNew := slices.ContainsFunc(work, func(q *pgx.QueuedQuery) bool { return !s.ran[q.SQL] })
	explicit := isNew || !s.readCommitted
	if isNew {
		// pgx prepares a batch before it runs any of it, and preparing waits for locks.
		if _, err := conn.Exec(ctx, begin+"; "+settings); err != nil {
			return err
		}
	} else if explicit {
		batch.Queue(begin)
	}
	batch.Queue(settings).Query(func(rows pgx.Rows) error {
		s.readCommitted = rows.Next() && string(rows.RawValues()[0]) == "read committed"
		return rows.Err()
	})
	batch.QueuedQueries = append(batch.QueuedQueries, work...)
	if explicit {
		batch.Queue("commit")
	}
	for _, q := range work {
		s.ran[q.SQL] = true
	}
	return conn.SendBatch(ctx, &batch).Close()
}

// queryRow scans the one row of a query, in a transaction of its own.
func (f *Feed) queryRow(ctx context.Context, into []any, query string, args ...any) error {
	return f.transact(ctx, ownSettings, func(b *pgx.Batch) {
		b.Queue(query, args...).QueryRow(func(row pgx.Row) error { return row.Scan(into...) })
	})
}

// exec runs a statement in a transaction of its own.
func (f *Feed) exec(ctx context.Context, statement string, args ...any) error {
	return pgsql.Classify(ctx, f.transact(ctx, ownSettings, func(b *pgx.Batch) { b.Queue(statement, args...) }))
}

func (f *Feed) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, workTimeout)
	defer cancel()
	return pgsql.Classify(ctx, f.db.Ping(ctx))
}
