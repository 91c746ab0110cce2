package testbed

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
)

// SKU is a row of a Table.
type SKU struct {
	ID    int64
	Name  string
	Price int64
}

// Table is a private Postgres table of SKUs, with a probe on its loader.
type Table struct {
	*Probe[int64, SKU]
	Name string
	DB   *pgxpool.Pool
}

// Pool returns a small pool that is closed when the test ends.
func Pool(t testing.TB, url string) *pgxpool.Pool {
	t.Helper()
	db, err := postgres.Open(t.Context(), url, 3)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(db.Close)
	return db
}

// NewTable creates a table whose ids run from 1 to rows, each with price 100.
// Tests may share db. Make the table before the workers that load from it.
func NewTable(t testing.TB, db *pgxpool.Pool, rows int) *Table {
	t.Helper()
	table := &Table{Name: "skus_" + strings.ToLower(rand.Text()[:10]), DB: db}
	table.Probe = NewProbe(t, postgres.Load[int64, SKU](db, table.SQL("select id, name, price from TABLE where id = key.id")))
	table.Exec("create table TABLE (id bigint primary key, name text not null, price bigint not null)")
	table.Exec("insert into TABLE select n, 'sku ' || n, 100 from generate_series(1, $1) n", rows)
	return table
}

// Def returns the dataset "sku", which loads through the probe.
func (t *Table) Def() dataset.Def[int64, SKU] {
	return dataset.Def[int64, SKU]{Name: "sku", Load: t.Load, Keys: postgres.Keys[int64](t.DB, t.SQL("select id from TABLE"))}
}

// SQL puts the table's name in place of the word TABLE.
func (t *Table) SQL(sql string) string { return strings.ReplaceAll(sql, "TABLE", t.Name) }

// Exec runs and commits a statement; see SQL. Any goroutine may call it.
func (t *Table) Exec(sql string, args ...any) {
	t.t.Helper()
	if _, err := t.DB.Exec(context.Background(), t.SQL(sql), args...); err != nil {
		t.t.Errorf("%s: %v", sql, err)
	}
}

// Set gives a row a price, and inserts it if need be.
func (t *Table) Set(id, price int64) {
	t.t.Helper()
	t.Exec("insert into TABLE values ($1::bigint, 'sku ' || $1::bigint, $2) on conflict (id) do update set price = $2", id, price)
}

// Delete removes a row.
func (t *Table) Delete(id int64) {
	t.t.Helper()
	t.Exec("delete from TABLE where id = $1", id)
}

// Span returns the ids from first to last.
func Span(first, last int64) (ids []int64) {
	for id := first; id <= last; id++ {
		ids = append(ids, id)
	}
	return ids
}
