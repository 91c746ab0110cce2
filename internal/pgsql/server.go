package pgsql

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Needs is what a deployment asks of Postgres, beyond answering queries.
type Needs struct {
	Feed   bool // a dataset is watched
	Filter bool // a dataset has a Bloom filter
}

// CheckServer returns the server's version, and fails if the server cannot meet
// the needs. Its error wraps dataset.ErrUnavailable only if waiting may help.
func CheckServer(ctx context.Context, db *pgxpool.Pool, needs Needs) (version string, err error) {
	const oldest = 13_00_00
	policy := policyOf(db)
	if policy.standby && (needs.Feed || needs.Filter) {
		return "", errors.New("the URL's target_session_attrs asks for a standby, whose lag would undo changes and hide new rows; " +
			"name the primary, or use neither watch nor bloom")
	}
	var number int
	var inRecovery, readOnly bool
	err = db.QueryRow(ctx, `select pg_catalog.current_setting('server_version'), pg_catalog.current_setting('server_version_num')::int,
		pg_catalog.pg_is_in_recovery(), pg_catalog.current_setting('transaction_read_only')::boolean`,
		pgx.QueryExecModeExec).Scan(&version, &number, &inRecovery, &readOnly)
	if err == nil {
		err = policy.admit(inRecovery, readOnly, false)
	}
	switch {
	case Refuses(db, err):
		return "", fmt.Errorf("postgres: %w", err)
	case err != nil:
		return "", Classify(ctx, err)
	case number < oldest:
		return "", fmt.Errorf("this is Postgres %s, and 13 or later is needed", version)
	case needs.Feed && readOnly:
		return "", errors.New("transactions are read-only, and watch must write to its outbox; " +
			"name the primary, or run ALTER ROLE ... SET default_transaction_read_only = off")
	}
	return version, nil
}
