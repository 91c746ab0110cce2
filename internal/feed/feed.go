// Package feed turns committed writes into the ids to refresh. Triggers fill an
// outbox table, and a refresher drains it.
package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
)

var (
	// ErrNotInstalled means that a dataset's triggers or its outbox are missing or out of date.
	ErrNotInstalled = errors.New("the change feed is not installed")
	// ErrClaimed means that refreshers on another Redis are draining the same outbox.
	ErrClaimed = errors.New("refreshers on another Redis use this change feed; give each deployment its own `deployment` name")
)

// Feed is one deployment's triggers and the outbox that they fill. All of it
// but the triggers lives in the schema everwarm_feed_DEPLOYMENT. It is safe
// for concurrent use.
type Feed struct {
	db     *pgxpool.Pool
	schema string // quoted

	mu        sync.Mutex
	positions map[string]position // by dataset
}

// MaxDeployment is the length of the longest deployment name.
const MaxDeployment = 48

// New returns the feed of a deployment, where "" means "default". It does no I/O.
func New(db *pgxpool.Pool, deployment string) (*Feed, error) {
	if !regexp.MustCompile(`^[A-Za-z0-9_.:-]{0,48}$`).MatchString(deployment) {
		return nil, &setting.Error{Setting: "Deployment", Problem: fmt.Sprintf("%.60q is not up to 48 letters, digits and _ . : -", deployment)}
	}
	return &Feed{db: db, schema: feedSchema(deployment), positions: map[string]position{}}, nil
}

func feedSchema(deployment string) string {
	return pgsql.Identifier("everwarm_feed_" + cmp.Or(deployment, "default"))
}

// Check fails with ErrNotInstalled unless every trigger that d needs is in
// place and enabled. The stamp changes when another owner takes over, and when a
// trigger is re-created, or is
// disabled and enabled again, so changes may have been missed.
func (f *Feed) Check(ctx context.Context, d *dataset.Dataset) (stamp string, err error) {
	watches, err := f.resolve(ctx, d)
	if _, wrong := errors.AsType[*setting.Error](err); wrong {
		return "", notInstalled(d.Name, fmt.Sprintf("%v; correct that", errors.Unwrap(err)))
	} else if err != nil {
		return "", err
	}
	var found *string
	if err := f.db.QueryRow(ctx, "select obj_description(to_regnamespace($1), 'pg_namespace')", f.schema).Scan(&found); err != nil {
		return "", pgsql.Classify(ctx, err)
	}
	if found == nil || *found != format {
		return "", notInstalled(d.Name, fmt.Sprintf("schema %s does not hold %q", f.schema, format))
	}
	stamps := make([]string, len(watches))
	for i, w := range watches {
		if err := f.db.QueryRow(ctx, w.stampQuery()).Scan(&stamps[i]); errors.Is(err, pgx.ErrNoRows) {
			return "", notInstalled(d.Name, fmt.Sprintf("a trigger on %s is missing, disabled or made for other columns", w.table))
		} else if err != nil {
			return "", pgsql.Classify(ctx, err)
		}
	}
	var takeovers string
	if err := f.db.QueryRow(ctx, "select takeovers::text from "+f.schema+".datasets where name = $1", d.Name).Scan(&takeovers); err != nil {
		return "", feedError(ctx, d.Name, err)
	}
	return digest(append(stamps, takeovers)...), nil
}

// Claim records that owner drains d's changes, and must be repeated about once
// a second. It fails with ErrClaimed if another owner did so in the last 10
// seconds. tookOver says that the last owner was another one, which has
// consumed changes that this one never saw.
func (f *Feed) Claim(ctx context.Context, d *dataset.Dataset, owner string) (tookOver bool, err error) {
	var claimed bool
	err = f.db.QueryRow(ctx, fmt.Sprintf(`
		with last as (select owner, claimed from %[1]s.datasets where name = $1 for update),
		claim as (
			update %[1]s.datasets set owner = $2, claimed = now(), takeovers = takeovers + coalesce(last.owner <> $2, false)::int from last
			where name = $1 and (last.owner is null or last.owner = $2 or last.claimed < %[2]s)
			returning 1)
		select coalesce(owner <> $2, false), exists (select from claim) from last`, f.schema, claimLapsed), d.Name, owner).Scan(&tookOver, &claimed)
	if err != nil {
		return false, feedError(ctx, d.Name, err)
	}
	if !claimed {
		return false, fmt.Errorf("dataset %q: %w", d.Name, ErrClaimed)
	}
	return tookOver, nil
}

// Execer is a pgx.Tx, or anything else with its Exec method.
type Execer interface {
	Exec(ctx context.Context, sql string, arguments ...any) (pgconn.CommandTag, error)
}

// Announce adds keys to a deployment's outbox inside the caller's transaction.
func Announce[K comparable](ctx context.Context, tx Execer, deployment, name string, keys ...K) error {
	codec, err := cachekey.NewCodec[K]()
	if err != nil {
		return err
	}
	parts, count := []string{}, 0
	for _, key := range keys {
		// Nobody can have read a key that has no id.
		if id, err := codec.ID(key); err == nil {
			unescaped, err := codec.Shape.Parts(id)
			if err != nil {
				return err
			}
			parts, count = append(parts, unescaped...), count+1
		}
	}
	_, err = tx.Exec(ctx, "select "+feedSchema(deployment)+".announce($1, $2, $3, $4)", name, len(codec.Shape), count, parts)
	return feedError(ctx, name, err)
}

func feedError(ctx context.Context, name string, err error) error {
	const noSchema, noTable, noObject = "3F000", "42P01", "42704"
	switch state := pgsql.SQLState(err); {
	case errors.Is(err, pgx.ErrNoRows):
		return notInstalled(name, "the outbox does not know the dataset")
	case state == noSchema, state == noTable, state == noObject:
		return notInstalled(name, strings.TrimPrefix(err.Error(), "ERROR: "))
	}
	return pgsql.Classify(ctx, err)
}

func notInstalled(name, cause string) error {
	return fmt.Errorf("dataset %q: %w: %s; run `refresher feed install`", name, ErrNotInstalled, cause)
}
