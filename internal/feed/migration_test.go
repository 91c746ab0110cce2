package feed_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	osexec "os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/spec"
)

// awkward holds what has a meaning to one of the tools. It names a column, and is a constant in a query.
const awkward = "$$;\n-- +goose Down\n\\q :DBNAME ${HOME} $code$ \\073 $1"

const earlierMigrations = `create table a (id int, name text); create table b (a text, "` + awkward + `" int, price int);
	insert into a values (1, 'x'); insert into b values ('x', 1, 1)`

func selecting(columns string) *spec.Dataset {
	return querying("d", intKey, "select "+columns+" from a join b on b.a = replace(a.name, '"+awkward+"', '') where a.id = key.id")
}

// migrationOf returns the SQL that installs some datasets.
func migrationOf(t *testing.T, db *pgxpool.Pool, datasets ...*spec.Dataset) string {
	t.Helper()
	f, err := feed.New(db, "")
	ok(t, err)
	migration, err := f.SQL(t.Context(), datasets)
	ok(t, err)
	return migration
}

// gooseStatement returns the one statement that goose finds in a migration. It takes any comment line with +goose for an order.
func gooseStatement(migration string) (string, error) {
	var orders []string
	var statement strings.Builder
	for line := range strings.Lines(migration) {
		isComment := strings.HasPrefix(strings.TrimSpace(line), "--")
		switch {
		case isComment && strings.Contains(line, "+goose"):
			orders = append(orders, line)
		case len(orders) == 2:
			statement.WriteString(line)
		case !isComment:
			return "", fmt.Errorf("%q is outside the statement", line)
		}
	}
	if !slices.Equal(orders, []string{"-- +goose Up\n", "-- +goose StatementBegin\n", "-- +goose StatementEnd\n"}) {
		return "", fmt.Errorf("goose would read the orders %q", orders)
	}
	return statement.String(), nil
}

// inSession runs work on one connection, and fails if that changes a setting or leaves a transaction open.
func inSession(ctx context.Context, db *pgxpool.Pool, work func(*pgx.Conn) error) error {
	return db.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		err := keepsSettings(ctx, conn.Conn(), func() error { return work(conn.Conn()) })
		if idle := byte('I'); conn.Conn().PgConn().TxStatus() != idle {
			return errors.New("a transaction is still open")
		}
		return err
	})
}

func keepsSettings(ctx context.Context, conn *pgx.Conn, work func() error) error {
	const settings = "select array(select name || '=' || setting from pg_settings where name !~ '^plpgsql')"
	var before, after []string
	if err := conn.QueryRow(ctx, settings).Scan(&before); err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	if err := conn.QueryRow(ctx, settings).Scan(&after); err != nil || slices.Equal(before, after) {
		return err
	}
	return fmt.Errorf("the migration set %q", slices.DeleteFunc(after, func(s string) bool { return slices.Contains(before, s) }))
}

// likeGoose runs a migration in a transaction, and then a statement that stands for the one which records its version.
func likeGoose(ctx context.Context, db *pgxpool.Pool, migration, record string) error {
	statement, err := gooseStatement(migration)
	if err != nil {
		return err
	}
	return inSession(ctx, db, func(conn *pgx.Conn) error {
		return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			err := keepsSettings(ctx, conn, func() error {
				_, err := tx.Exec(ctx, statement)
				return err
			})
			if err == nil {
				_, err = tx.Exec(ctx, record)
			}
			return err
		})
	})
}

// likeMigrate sends each piece as a query of its own, in no transaction.
func likeMigrate(ctx context.Context, db *pgxpool.Pool, pieces ...string) error {
	return inSession(ctx, db, func(conn *pgx.Conn) error {
		for _, piece := range pieces {
			if _, err := conn.Exec(ctx, piece); err != nil {
				return err
			}
		}
		return nil
	})
}

// withPsql fails if psql does, or if it prints anything.
func withPsql(t *testing.T, db *pgxpool.Pool, migration string, flags ...string) error {
	t.Helper()
	programs := scalar[string](t, open(t, servers.Postgres(t).URL(), 1), "select setting from pg_config where name = 'BINDIR'")
	file := filepath.Join(t.TempDir(), "feed.sql")
	ok(t, os.WriteFile(file, []byte(migration), 0o600))
	args := append([]string{"--no-psqlrc", "--quiet", "--file", file, "--dbname", directURL(t, db)}, flags...)
	output, err := osexec.CommandContext(t.Context(), filepath.Join(programs, "psql"), args...).CombinedOutput()
	if err != nil || len(output) > 0 {
		return errors.Join(err, errors.New(string(output)))
	}
	return nil
}

func TestTheSQLIsAMigrationForEachTool(t *testing.T) {
	t.Parallel()
	// The migrations are made by another role, on a database with other OIDs.
	development := database(t, "create table padding (); "+earlierMigrations)
	old, changed := selecting(`b."`+awkward+`"`), selecting("b.price")
	first, second := migrationOf(t, development, old), migrationOf(t, development, changed)

	for name, tool := range map[string]struct {
		apply   func(t *testing.T, db *pgxpool.Pool, migration string) error
		failure string
	}{
		"goose": {apply: func(t *testing.T, db *pgxpool.Pool, migration string) error {
			return likeGoose(t.Context(), db, migration, "select from a")
		}},
		"migrate": {apply: func(t *testing.T, db *pgxpool.Pool, migration string) error {
			return likeMigrate(t.Context(), db, migration)
		}},
		"migrate with x-multi-statement": {apply: func(t *testing.T, db *pgxpool.Pool, migration string) error {
			return likeMigrate(t.Context(), db, strings.SplitAfter(migration, ";")...)
		}},
		"psql": {apply: func(t *testing.T, db *pgxpool.Pool, migration string) error {
			return withPsql(t, db, migration)
		}},
		"psql in a transaction": {failure: "exit status 3", apply: func(t *testing.T, db *pgxpool.Pool, migration string) error {
			return withPsql(t, db, migration, "--single-transaction", "--set=ON_ERROR_STOP=1")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := database(t, "")
			owner := newOwner(t, db, earlierMigrations)

			// This fails after the first table has got its triggers.
			exec(t, db, "alter table b owner to current_user")
			err := tool.apply(t, owner, first)
			says(t, err, "permission denied for table b")
			if text := fmt.Sprint(err); !strings.Contains(text, tool.failure) || strings.Count(text, "\n") > 5 {
				t.Errorf("the failure reads %q", text)
			}
			expectNoFeed(t, db)
			exec(t, db, "alter table b owner to "+owner.Config().ConnConfig.User)

			ok(t, tool.apply(t, owner, first))
			r := newRig(t, owner, "", old).start()
			r.after(`update b set "`+awkward+`" = 2`, "1")
			r.after("update b set price = 2", "")

			ok(t, tool.apply(t, owner, second))
			r = newRig(t, owner, "", changed).start()
			// Applying it again waits for no writer, and marks nothing.
			exec(t, begin(t, db), "insert into a values (2, 'y'); insert into b values ('y')")
			ok(t, tool.apply(t, owner, second))
			r.after("update b set price = 3", "1")
		})
	}
}

func expectNoFeed(t *testing.T, db *pgxpool.Pool) {
	t.Helper()
	if scalar[bool](t, db, "select exists (select from pg_trigger) or to_regnamespace('everwarm_feed_default') is not null") {
		t.Error("a part of the feed is left")
	}
}

func TestAMigrationIsUndoneWithItsToolsTransaction(t *testing.T) {
	t.Parallel()
	db := database(t, earlierMigrations)
	migration := migrationOf(t, db, selecting("1"))
	says(t, likeGoose(t.Context(), db, migration, "select 1 / 0"), "division by zero")
	says(t, withPsql(t, db, migration+"select 1 / 0;", "--single-transaction"), "division by zero")
	expectNoFeed(t, db)
}

func TestAMigrationFailsIfItComesBeforeItsTable(t *testing.T) {
	t.Parallel()
	db := database(t, earlierMigrations)
	migration := migrationOf(t, db, selecting("1"))
	exec(t, db, "drop table b")
	says(t, likeMigrate(t.Context(), db, migration), "watches public.b, which does not exist")
	expectNoFeed(t, db)
}

func TestAMigrationHoldsNoTableBetweenItsAttempts(t *testing.T) {
	t.Parallel()
	db := database(t, earlierMigrations)
	migration := migrationOf(t, db, selecting("1"))
	writer := begin(t, db)
	exec(t, writer, "delete from b")
	applied := make(chan error, 1)
	go func() { applied <- likeGoose(t.Context(), db, migration, "select") }()
	sandboxtest.Eventually(t, "the migration to pause with no lock on a table", func() bool {
		return scalar[bool](t, db, `select exists (select from pg_stat_activity s where wait_event = 'PgSleep' and datname = current_database()
			and not exists (select from pg_locks where pid = s.pid and relation in ('a'::regclass, 'b'::regclass)))`)
	})
	ok(t, writer.Commit(t.Context()))
	ok(t, <-applied)
}

func TestEachDatasetHasItsOwnLineInAMigration(t *testing.T) {
	t.Parallel()
	migration := migrationOf(t, database(t, earlierMigrations), listing("one", intKey, "a", "id"), listing("two", intKey, "a", "id"))
	if !strings.Contains(migration, "\n\"one\":") || !strings.Contains(migration, "\n\"two\":") {
		t.Errorf("the lines would grow with the number of datasets:\n%.2000s", migration)
	}
}
