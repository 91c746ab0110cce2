package feed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/spec"
)

// schemaState is what the catalog says of the feed's schema. It is zero if there is none.
type schemaState struct {
	format, owner string
	trusted       bool                       // its owner would gain nothing if this role ran its code
	plans         map[string]json.RawMessage // by dataset, if the format is current
}

func (f *Feed) describeSchema(ctx context.Context) (s schemaState, err error) {
	var plans []byte
	err = f.queryRow(ctx, []any{&s.format, &s.owner, &s.trusted, &plans}, sqlFile("schema"), f.schema)
	if errors.Is(err, pgx.ErrNoRows) {
		return s, nil
	} else if err != nil || s.format != format || len(plans) == 0 {
		return s, pgsql.Classify(ctx, err)
	}
	return s, json.Unmarshal(plans, &s.plans)
}

// installedPlan returns the plan that the last installation stored. Nothing in the schema may be used until this has succeeded.
func (f *Feed) installedPlan(ctx context.Context, d *spec.Dataset) (*plan, error) {
	s, err := f.describeSchema(ctx)
	switch {
	case err != nil:
		return nil, err
	case s.format != format:
		return nil, notInstalled(d.Name, fmt.Sprintf("schema %s does not hold %q", f.schema, format))
	case s.plans[d.Name] == nil:
		return nil, notInstalled(d.Name, "the outbox does not know the dataset")
	}
	if err := f.vouchFor(ctx, s, d); err != nil {
		return nil, err
	}
	p := new(plan)
	return p, json.Unmarshal(s.plans[d.Name], p)
}

// vouchFor fails unless the schema's owner is a real installer. Any role that may create a schema could have
// made this one, and a consumer runs its plans. Only an installer can put its triggers on a dataset's table.
func (f *Feed) vouchFor(ctx context.Context, s schemaState, d *spec.Dataset) error {
	if vouched := f.vouched.Load(); s.trusted || vouched != nil && *vouched == s.owner {
		return nil
	}
	var installer bool
	err := f.db.AcquireFunc(ctx, func(conn *pgxpool.Conn) (err error) {
		installer, err = f.hasTriggerFor(ctx, conn.Conn(), d)
		return err
	})
	switch {
	case pgsql.IsBadQuery(err):
		return notInstalled(d.Name, fmt.Sprintf("its tables cannot be found (%v)", err))
	case err != nil:
		return pgsql.Classify(ctx, err)
	case !installer:
		return notInstalled(d.Name, fmt.Sprintf("schema %s belongs to role %s, and none of the dataset's tables has its triggers", f.schema, s.owner))
	}
	f.vouched.Store(&s.owner)
	return nil
}

// hasTriggerFor reports whether a table that the dataset's own settings name has one of the feed's triggers.
func (f *Feed) hasTriggerFor(ctx context.Context, conn *pgx.Conn, d *spec.Dataset) (found bool, err error) {
	listed, query := []string{}, "select"
	for _, entry := range d.Watch {
		t, err := findTable(ctx, conn, entry.Table)
		if err != nil {
			return false, err
		} else if t != nil {
			listed = append(listed, t.Name)
		}
	}
	if d.Query != "" {
		row, subquery, err := pgsql.SQL{Key: d.Key, Query: d.Query}.Parenthesized(ctx, conn)
		if err != nil {
			return false, err
		}
		query = fmt.Sprintf("select from (%s) as key, lateral %s as q", row.SQL, subquery)
	}
	tx, err := conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: begin + "; " + usualSettings})
	if err != nil {
		return false, err
	}
	defer func() { _ = tx.Rollback(ctx) }() // A connection that cannot roll back is closed.
	// Preparing locks every table that the query reads.
	if _, err := conn.PgConn().Prepare(ctx, "", query, nil); err != nil {
		return false, err
	}
	if _, err := tx.Exec(ctx, ownSettings); err != nil {
		return false, err
	}
	err = tx.QueryRow(ctx, `
		select exists (select from pg_trigger join pg_proc p on p.oid = tgfoid where pronamespace = to_regnamespace($1::text) and tgrelid in (
			select relation from pg_locks where pid = pg_backend_pid() union select to_regclass(name) from unnest($2::text[]) as name))`,
		f.schema, listed).Scan(&found)
	return found, err
}
