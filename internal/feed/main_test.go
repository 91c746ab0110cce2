package feed_test

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/postgres"
)

var servers sandboxtest.Shared

func TestMain(m *testing.M) { os.Exit(servers.Run(m)) }

var intKey = cachekey.Shape{{Name: "id", Type: cachekey.Int}}

// database returns a pool on a new database that has run setup.
func database(t testing.TB, setup string) *pgxpool.Pool {
	t.Helper()
	db := open(t, servers.Database(t), 8)
	exec(t, db, setup)
	return db
}

func open(t testing.TB, url string, conns int) *pgxpool.Pool {
	t.Helper()
	db, err := postgres.Open(context.Background(), url, conns)
	ok(t, err)
	t.Cleanup(db.Close)
	return db
}

func exec(t testing.TB, db feed.Execer, sql string, args ...any) {
	t.Helper()
	if _, err := db.Exec(context.Background(), sql, args...); err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
}

// begin returns a transaction that is rolled back when the test ends.
func begin(t testing.TB, db *pgxpool.Pool) pgx.Tx {
	t.Helper()
	tx, err := db.Begin(context.Background())
	ok(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

func scalar[T any](t testing.TB, db *pgxpool.Pool, sql string) (value T) {
	t.Helper()
	ok(t, db.QueryRow(context.Background(), sql).Scan(&value))
	return value
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// says checks that err holds want, or is nil if want is empty.
func says(t testing.TB, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || (err != nil && !strings.Contains(err.Error(), want)) {
		t.Errorf("got error %v, want %q", err, want)
	}
}
