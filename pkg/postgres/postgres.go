// Package postgres loads datasets with SQL, and turns committed changes into
// refreshes. docs/postgres.md is its manual.
package postgres

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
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
type Feed struct{ sealed }

type sealed = seal.Box[*feed.Feed]

// NewFeed returns the feed of a deployment, where "" means "default". It does no I/O.
func NewFeed(db *pgxpool.Pool, deployment string) (*Feed, error) {
	inner, err := feed.New(db, deployment)
	if err != nil {
		return nil, err
	}
	f := new(Feed)
	seal.Put(f, inner)
	return f, nil
}

// Install does what `refresher feed install` does. It makes the triggers serve these
// datasets as they are now defined, in one transaction. Other datasets keep theirs, and
// running it again changes nothing.
//
// If another process later installs another definition of one of them, a worker with this
// Feed installs its own again as it starts, and whenever its definition is the fleet's.
func (f *Feed) Install(ctx context.Context, sources ...dataset.Source) error {
	var datasets []*spec.Dataset
	for _, source := range sources {
		ds, err := spec.Of(source)
		if err != nil {
			return err
		}
		datasets = append(datasets, ds)
	}
	return seal.Open(f).Install(ctx, datasets)
}

// Uninstall removes the deployment's triggers and its outbox, if it has any.
func (f *Feed) Uninstall(ctx context.Context) error { return seal.Open(f).Uninstall(ctx) }

// Announce adds keys to a deployment's outbox inside the caller's transaction, so they
// are refreshed if and when it commits. tx is a pgx.Tx or a *sql.Tx, or anything else
// with the Exec method of the first or the ExecContext method of the second. The
// dataset must be watched and installed, or the error is ErrNotInstalled and the
// transaction is aborted. The role needs USAGE on the feed's schema.
func Announce[K comparable](ctx context.Context, tx any, deployment, name string, keys ...K) error {
	return feed.Announce(ctx, tx, deployment, name, keys...)
}
