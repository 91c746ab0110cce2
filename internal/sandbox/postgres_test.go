package sandbox_test

import (
	"errors"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// query runs statements on a new connection, and returns the last one's value.
func query(t *testing.T, url, sql string) string {
	t.Helper()
	conn, err := pgconn.Connect(t.Context(), url)
	check(t, err)
	defer conn.Close(t.Context())
	results, err := conn.Exec(t.Context(), sql).ReadAll()
	check(t, err)
	return string(results[len(results)-1].Rows[0][0])
}

func TestPostgres(t *testing.T) {
	t.Parallel()
	pg := sandboxtest.Postgres(t)
	db, err := pg.NewDatabase(t.Context())
	check(t, err)
	query(t, db, "create table kept as select 7 as n; select 1")

	t.Run("settings", func(t *testing.T) {
		for sql, want := range map[string]string{
			"show server_encoding":               "UTF8",
			"show max_connections":               "200",
			"show listen_addresses":              "127.0.0.1",
			"select to_regclass('kept') is null": "t",
			"create extension pg_stat_statements; select count(*) > 0 from pg_stat_statements": "t",
		} {
			if got := query(t, pg.URL(), sql); got != want {
				t.Errorf("%s = %q, want %q", sql, got, want)
			}
		}
	})
	t.Run("refuses a wrong password", func(t *testing.T) {
		u, err := url.Parse(db)
		check(t, err)
		u.User = url.UserPassword("postgres", "postgres")
		_, err = pgx.Connect(t.Context(), u.String())
		if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || refusal.Code != "28P01" {
			t.Fatalf("got %v, want an authentication failure", err)
		}
	})
	t.Run("keeps its data over a restart", func(t *testing.T) {
		check(t, pg.Stop(t.Context()))
		if _, err := pgx.Connect(t.Context(), db); err == nil {
			t.Fatal("connected to a stopped server")
		}
		check(t, pg.Start(t.Context()))
		if got := query(t, db, "select n from kept"); got != "7" {
			t.Fatalf("got %s, want 7", got)
		}
	})
}
