package pgsql

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Origin names the tables that a pool's queries read: its database, and the
// schemas of its search_path, with $user resolved. It leaves out hosts and OIDs,
// which change with a failover or a restore.
func Origin(ctx context.Context, db *pgxpool.Pool) (origin string, err error) {
	err = db.QueryRow(ctx, `select pg_catalog.format('the database %I and the search_path %s', pg_catalog.current_database(), pg_catalog.array_to_string(
		array(select pg_catalog.quote_ident(name) from pg_catalog.unnest(pg_catalog.current_schemas(false)) as name), ', '))`,
		pgx.QueryExecModeExec).Scan(&origin)
	return origin, Classify(ctx, err)
}
