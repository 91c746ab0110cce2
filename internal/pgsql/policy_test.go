package pgsql_test

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
)

func TestThePoolHasTheSmallerLimit(t *testing.T) {
	for _, c := range []struct {
		url         string
		given, want int
	}{{"?pool_max_conns=3", 20, 3}, {"?pool_max_conns=30", 20, 20}, {"?pool_max_conns=30", 0, 30}, {"", 200, 200}, {"", 1, 1}} {
		if got := open(t, "postgres://127.0.0.1/unused"+c.url, c.given).Stat().MaxConns(); int(got) != c.want {
			t.Errorf("%q and %d gave %d connections, want %d", c.url, c.given, got, c.want)
		}
	}
}

// alterDatabase gives the new sessions of a database a setting.
func alterDatabase(t *testing.T, db *pgxpool.Pool, setting string) {
	exec(t, db, "alter database "+db.Config().ConnConfig.Database+" set "+setting)
	db.Reset()
}

func TestALockTimeoutIsAnOutage(t *testing.T) {
	db := database(t, "create table t (id int)")
	alterDatabase(t, db, "lock_timeout = 1")
	load := postgres.Load[int, int](db, "select id from t where id = key.id")
	_, err := load(t.Context(), []int{1})
	ok(t, err)
	tx, err := db.Begin(t.Context())
	ok(t, err)
	defer func() { ok(t, tx.Rollback(t.Context())) }()
	exec(t, tx, "lock table t")
	if _, err := load(t.Context(), []int{1}); !errors.Is(err, dataset.ErrUnavailable) {
		t.Errorf("the SQL loader gave %v", err)
	}
	if _, err := db.Exec(t.Context(), "table t"); !guard.SourceDown(err) {
		t.Errorf("from a Go loader, %v would be blamed on an id", err)
	}
}

func TestLoadsAreNeverSerializable(t *testing.T) {
	db := open(t, servers.Database(t), 1)
	alterDatabase(t, db, "default_transaction_isolation = serializable")
	load := postgres.Load[int, string](db, "select current_setting('transaction_isolation') || 1 / key.id")
	before := scalar[int](t, db, "select pg_backend_pid()")
	for range 3 {
		if got, err := load(t.Context(), []int{1}); err != nil || got[1] != "read committed1" {
			t.Errorf("got %v, %v", got, err)
		}
		_, err := load(t.Context(), []int{0})
		says(t, err, "division by zero")
	}
	if scalar[int](t, db, "select pg_backend_pid()") != before {
		t.Error("a bad id cost the connection")
	}
}

// The name in a URL may lead elsewhere after a switchover, so even one without target_session_attrs is dialled again.
func TestAConnectionThatTurnsReadOnlyIsReplaced(t *testing.T) {
	db, err := pgxpool.New(t.Context(), servers.Database(t)+"&pool_max_conns=1")
	ok(t, err)
	defer db.Close()
	const query = "select current_setting('transaction_read_only') as v"
	loadOften[string](t, db, query)
	exec(t, db, "set default_transaction_read_only = on")
	if got := loadOften[string](t, db, query); got[0] != "off" {
		t.Error("the load read the demoted server")
	}
}
