package command

import (
	"context"
	"errors"
	"slices"

	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/pkg/dataset"
)

func (a *app) usesPostgres() bool {
	return slices.ContainsFunc(a.datasets, func(def definition) bool { return def.sql != nil || def.Watched() })
}

// checkPostgresServer returns the server's version. Its error wraps
// dataset.ErrUnavailable if Postgres gave no verdict.
func (a *app) checkPostgresServer(ctx context.Context) (string, error) {
	if err := a.openPostgres(ctx); err != nil {
		return "", err
	}
	scheduled := func(def definition) bool { return def.sql != nil && def.Schedule != "" }
	if a.pool.Stat().MaxConns() < 2 && slices.ContainsFunc(a.datasets, scheduled) {
		return "", misuse(errors.New("a schedule lists keys on one connection and loads them on another; set pool_max_conns to 2 or more"), "")
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	needs := pgsql.Needs{
		Feed:   slices.ContainsFunc(a.datasets, definition.Watched),
		Filter: slices.ContainsFunc(a.datasets, func(def definition) bool { return def.sql != nil && def.Bloom != nil }),
	}
	version, err := pgsql.CheckServer(ctx, a.pool, needs)
	if err == nil && needs.Feed {
		var f *feed.Feed
		if f, err = a.openFeed(ctx); err != nil {
			return "", err
		}
		err = feed.CheckRights(ctx, f)
	}
	switch {
	case err == nil, errors.Is(err, dataset.ErrUnavailable):
		return version, err
	case pgsql.SQLState(err) != "":
		return "", misuse(err, "check the user, password, database and parameters in the postgres URL")
	}
	return "", misuse(err, "")
}

// checkOrigin has a finding only if live refreshers load a dataset from another database.
func (a *app) checkOrigin(ctx context.Context, def definition) []finding {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	origin, _ := pgsql.Origin(ctx, a.pool) // Other findings report a server that fails.
	if err := a.process.Named(def.Name).State.CheckOrigin(ctx, origin); errors.Is(err, fleet.ErrOtherDatabase) {
		return []finding{verdict(def.Name+" database", err, "")}
	}
	return nil
}
