package pgsql_test

import (
	"bytes"
	"context"
	"net"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/pkg/postgres"
)

// loadOften loads one key a dozen times, and returns the values.
func loadOften[V any](t *testing.T, db *pgxpool.Pool, query string) (values []V) {
	t.Helper()
	load := postgres.Load[int, struct{ V V }](db, query)
	for range 12 {
		got, err := load(t.Context(), []int{1})
		ok(t, err)
		values = append(values, got[1].V)
	}
	return values
}

const ourStatements = `from pg_prepared_statements where name like 'everwarm%'`

func TestQueriesArePlannedOnce(t *testing.T) {
	db := open(t, servers.Database(t), 1)
	exec(t, db, "create table t (id int primary key, v int); insert into t values (1, 7)")
	for _, change := range []string{"", "deallocate all", "alter table t add w int", "alter table t alter v type bigint"} {
		exec(t, db, change)
		for _, v := range loadOften[int](t, db, "select * from t where id = key.id") {
			if v != 7 {
				t.Fatalf("after %q: got %d", change, v)
			}
		}
		var reused int
		ok(t, db.QueryRow(t.Context(), "select count(*) "+ourStatements+" and generic_plans > 0", pgx.QueryExecModeExec).Scan(&reused))
		if reused != 2 {
			t.Errorf("after %q: %d statements reuse a plan, want 2", change, reused)
		}
	}
}

func TestANewGenerationForgetsWhatWasFoldedIntoThePlan(t *testing.T) {
	db := open(t, servers.Database(t), 1)
	exec(t, db, `create table rates as select 1 as rate; create function rate() returns int immutable language sql as 'select rate from rates'`)
	load := postgres.Load[int, struct{ V int }](db, "select key.id * rate() as v")
	for generation := range uint32(3) {
		exec(t, db, "update rates set rate = rate + 1")
		for range 8 {
			got, err := load(codec.WithGeneration(t.Context(), generation), []int{1})
			if ok(t, err); got[1].V != int(generation)+2 {
				t.Fatalf("generation %d: got %d", generation, got[1].V)
			}
		}
	}
}

func TestAQueryWithoutAKeyKeepsNoFoldedResult(t *testing.T) {
	db := open(t, servers.Database(t), 1)
	exec(t, db, `create table rates as select 0 as rate; create function rate() returns int immutable language sql as 'select rate from rates'`)
	load := postgres.Load[struct{}, struct{ V int }](db, "select rate() as v")
	for want := range 8 {
		got, err := load(t.Context(), []struct{}{{}})
		if ok(t, err); got[struct{}{}].V != want {
			t.Fatalf("got %v, want %d", got, want)
		}
		exec(t, db, "update rates set rate = rate + 1")
	}
}

func TestTimeLiteralsKeepTheirMeaning(t *testing.T) {
	db := open(t, servers.Database(t), 1)
	exec(t, db, "set timezone = 'Asia/Tokyo'")
	for _, at := range loadOften[time.Time](t, db, "select timestamptz '2024-06-01 12:00' as v") {
		if at.Hour() != 12 {
			t.Fatalf("the literal was read as %v", at)
		}
	}
	if times := loadOften[time.Time](t, db, "select timestamptz 'now' as v"); !times[11].After(times[10]) {
		t.Errorf("the clock stopped at %v", times[10])
	}
}

// pooledConn changes the process id that Postgres sends at login, as a pooler does.
type pooledConn struct{ net.Conn }

func (c pooledConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if _, key, found := bytes.Cut(b[:n], []byte("K\x00\x00\x00\x0c")); found && len(key) > 0 {
		key[0] ^= 0x40
	}
	return n, err
}

func TestNothingIsPreparedThroughAPooler(t *testing.T) {
	config := open(t, servers.Database(t), 1).Config()
	dial := config.ConnConfig.DialFunc
	config.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		return pooledConn{conn}, err
	}
	db, err := pgxpool.NewWithConfig(t.Context(), config)
	ok(t, err)
	defer db.Close()
	loadOften[int](t, db, "select key.id as v")
	if n := scalar[int](t, db, "select count(*) "+ourStatements); n != 0 {
		t.Errorf("%d statements were prepared", n)
	}
}
