// Package postgres loads datasets with SQL, and turns committed changes into
// refreshes. docs/postgres.md is its manual.
package postgres

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/pgsql"
)

// ErrNotInstalled means that a dataset's triggers or its outbox are missing or out of date.
var ErrNotInstalled = feed.ErrNotInstalled

// Open returns a pool that connects on first use. Its size is the smaller of maxConns
// and the URL's pool_max_conns. If maxConns is 0 and the URL sets none, pgx's default
// applies. No error holds the password.
func Open(ctx context.Context, url string, maxConns int) (*pgxpool.Pool, error) {
	return pgsql.Open(ctx, url, maxConns)
}

// Feed is one deployment's change feed: its triggers, and the outbox that they
// fill. A worker needs one if a dataset has WatchAll or Watch.
type Feed = feed.Feed

// NewFeed returns the feed of a deployment, where "" means "default". It does no I/O.
func NewFeed(db *pgxpool.Pool, deployment string) (*Feed, error) { return feed.New(db, deployment) }

// Announce adds keys to a deployment's outbox inside the caller's transaction, so they
// are refreshed if and when it commits. tx is a pgx.Tx or a *sql.Tx, or anything else
// with the Exec method of the first or the ExecContext method of the second. The
// dataset must be watched and installed, or the error is ErrNotInstalled and the
// transaction is aborted. The role needs USAGE on the feed's schema.
func Announce[K comparable](ctx context.Context, tx any, deployment, name string, keys ...K) error {
	return feed.Announce(ctx, tx, deployment, name, keys...)
}
