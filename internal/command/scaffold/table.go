// Package scaffold writes a first configuration file from the tables of a database.
package scaffold

import (
	"context"
	_ "embed"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/pgsql"
)

//go:embed table.sql
var tableSQL string

// Table is what the catalog says of a table.
type Table struct {
	Name string
	// SQL is its name in a query, with quotes and the schema where they are needed.
	SQL     string
	Columns []Column // those that the role may read
	Key     []KeyColumn
}

// Column is one column of a table.
type Column struct {
	Name, SQL string
	Category  string // its type's typcategory
}

// KeyColumn is one column of a primary key.
type KeyColumn struct {
	Name, SQL string
	Part      cachekey.PartType
	// Cast is the column's type if a part of a key cannot have it. Part is then text.
	Cast string
	// Ambiguous says that the column treats several spellings as equal, as char(n) and citext do.
	Ambiguous bool
}

// ReadTable looks up a table by its plain name, such as Order Lines or
// shop.Order Lines, or else by its name in SQL. The error wraps
// dataset.ErrUnavailable if Postgres could not be reached.
func ReadTable(ctx context.Context, db *pgxpool.Pool, name string) (t Table, err error) {
	var isTable, readsKey bool
	oid, err := findTable(ctx, db, name)
	if oid != 0 {
		err = db.QueryRow(ctx, tableSQL, pgx.QueryExecModeExec, oid).Scan(&t.Name, &t.SQL, &isTable, &t.Columns, &t.Key, &readsKey)
	}
	switch {
	case err != nil:
		return t, pgsql.Classify(ctx, err)
	case oid == 0:
		return t, fmt.Errorf("there is no table %.80q; if it is outside the search path, write SCHEMA.TABLE", name)
	case !isTable:
		return t, fmt.Errorf("%s is not a table, so it has no primary key; write its dataset by hand", t.SQL)
	case len(t.Key) == 0:
		return t, fmt.Errorf("table %s has no primary key; add one, or write its dataset by hand", t.SQL)
	case !readsKey:
		return t, fmt.Errorf("this role may not read the primary key of table %s; grant it SELECT", t.SQL)
	}
	return t, nil
}

// findTable returns a table's oid, or zero if there is none.
func findTable(ctx context.Context, db *pgxpool.Pool, name string) (oid int64, err error) {
	err = db.QueryRow(ctx, `
		select coalesce(min(c.oid), 0)::bigint from pg_class c join pg_namespace n on n.oid = c.relnamespace
		where (c.relname::text = $1::text and pg_table_is_visible(c.oid)) or n.nspname || '.' || c.relname = $1::text`,
		pgx.QueryExecModeExec, name).Scan(&oid)
	if err != nil || oid != 0 {
		return oid, err
	}
	err = db.QueryRow(ctx, `select coalesce(to_regclass($1::text)::oid, 0)::bigint`, pgx.QueryExecModeExec, name).Scan(&oid)
	const invalidName, tooManyDots, otherDatabase = "42602", "42601", "0A000"
	if slices.Contains([]string{invalidName, tooManyDots, otherDatabase}, pgsql.SQLState(err)) {
		return 0, nil
	}
	return oid, err
}
