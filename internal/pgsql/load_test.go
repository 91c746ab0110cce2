package pgsql_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
)

type named struct{ Name string }

func TestOneRowForEachKey(t *testing.T) {
	db := database(t, `create table t (id int, name text); insert into t values (1, 'a'), (2, 'b'), (2, 'c')`)
	got, err := postgres.Load[int64, named](db, "select name from t where id = key.id; -- done")(t.Context(), []int64{2, 1, 1, 3, 1 << 40})
	if !maps.Equal(got, map[int64]named{1: {"a"}}) {
		t.Errorf("got %v", got)
	}
	says(t, err, `failed keys: "2": value is past a limit: the query returned more than one row`)
}

func TestListsKeepTheirOrder(t *testing.T) {
	type key struct {
		GameID int
		Region string
		Player uuid.UUID
	}
	type row struct{ N int }
	player, region := uuid.New(), `e/u "%{`
	db := database(t, `create table t (game int, region varchar(9), player uuid, n int)`)
	exec(t, db, `insert into t select n % 3, $1, $2, n from generate_series(1, 9) as n`, region, player)
	query := `select n from t where (game, region, player) = (key.game_id, key.region, key.player) order by n desc`
	keys := []key{{2, region, player}, {0, region, player}, {0, "NULL", player}, {0, "\x00", player}}
	got, err := postgres.LoadMany[key, row](db, query)(t.Context(), keys)
	if want := (map[key][]row{keys[0]: {{8}, {5}, {2}}, keys[1]: {{9}, {6}, {3}}, keys[2]: {}}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if !errors.Is(err, dataset.ErrBadKey) {
		t.Errorf("a key with NUL gave %v", err)
	}
	payloads, err := bind(db, pgsql.SQL{Key: intKey, Rows: dataset.Many, Query: `select n from t where n = key.id`}).Load(t.Context(), []string{"1", "99"})
	if err != nil || len(payloads) != 1 || string(payloads["1"]) != "\x91\x81\xa1n\x01" {
		t.Errorf("got %q, %v", payloads, err)
	}
}

func TestKeysKeepTheirIndex(t *testing.T) {
	db := open(t, servers.Database(t), 1)
	exec(t, db, `create extension citext; create type mood as enum ('7', '8');
		create table t (i int4 unique, v varchar(9) unique, c citext unique, b char(9) unique, e mood unique);
		insert into t select n, n, n, n, case n when 7 then '7'::mood end from generate_series(1, 5000) as n; analyze t`)
	read := func() int {
		exec(t, db, "select pg_stat_force_next_flush()")
		return scalar[int](t, db, `select seq_scan from pg_stat_user_tables where relname = 't'`)
	}
	before := read()
	for column, key := range map[string]cachekey.Shape{"i": intKey, "v": textKey, "c": textKey, "b": textKey, "e": textKey} {
		got, err := bind(db, pgsql.SQL{Key: key, Query: "select i from t where " + column + " = key.id"}).Load(t.Context(), []string{"7", "-1"})
		if err != nil || len(got) != 1 || string(got["7"]) != "\x81\xa1i\x07" {
			t.Errorf("column %s: got %q, %v", column, got, err)
		}
	}
	if scans := read() - before; scans != 0 {
		t.Errorf("the loads scanned the table %d times", scans)
	}
}

func TestLoadsFollowTheSchema(t *testing.T) {
	db := database(t, `create table t (id int); insert into t values (1)`)
	load := postgres.Load[int, map[string]any](db, `select * from t where id = key.id`)
	for _, step := range [][2]string{
		{"", "map[1:map[id:1]]"},
		{"alter table t add b bool default true", "map[1:map[b:true id:1]]"},
		{"alter table t alter b drop default, alter b type int using 5", "map[1:map[b:5 id:1]]"},
	} {
		exec(t, db, step[0])
		if got, err := load(t.Context(), []int{1}); err != nil || fmt.Sprint(got) != step[1] {
			t.Errorf("after %q: got %v, %v", step[0], got, err)
		}
	}
	exec(t, db, "drop table t")
	if _, err := load(t.Context(), []int{1}); !errors.Is(err, dataset.ErrUnavailable) {
		t.Errorf("a missing table gave %v", err)
	}
}

func TestBadIDsAndDeadlinesAreNotOutages(t *testing.T) {
	db := open(t, servers.Database(t), 1)
	d := bind(db, pgsql.SQL{Key: intKey, Query: `select 1 / key.id as v, pg_sleep(key.id - 1)`})
	if _, err := d.Load(t.Context(), []string{"1", "0"}); err == nil || errors.Is(err, dataset.ErrUnavailable) {
		t.Errorf("a division by zero gave %v", err)
	}
	// On a stalled machine, Postgres may not report its timeout in time.
	sandboxtest.Eventually(t, "a timeout that keeps the connection", func() bool {
		pid := scalar[int](t, db, "select pg_backend_pid()")
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		_, err := d.Load(ctx, []string{"60"})
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a slow query gave %v", err)
		}
		return !errors.Is(err, dataset.ErrUnavailable) && pid == scalar[int](t, db, "select pg_backend_pid()")
	})
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(50*time.Millisecond, cancel)
	if _, err := d.Load(ctx, []string{"60"}); !errors.Is(err, context.Canceled) || errors.Is(err, dataset.ErrUnavailable) {
		t.Errorf("a cancelled query gave %v", err)
	}
	exec(t, db, "set statement_timeout = '200ms'")
	ctx, cancel = context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	_, err := d.Load(ctx, []string{"60"})
	says(t, err, "statement timeout")
}

func TestRestart(t *testing.T) {
	server := sandboxtest.Postgres(t)
	db := open(t, server.URL(), 4)
	d := bind(db, pgsql.SQL{Query: "select 1 as v"})
	load := func() error {
		_, err := d.Load(t.Context(), []string{""})
		return err
	}
	ok(t, load())
	ok(t, server.Stop(t.Context()))
	ok(t, server.Start(t.Context()))
	ok(t, load())
	ok(t, server.Stop(t.Context()))
	if err := load(); !errors.Is(err, dataset.ErrUnavailable) {
		t.Errorf("a stopped server gave %v", err)
	}
}

func TestErrorsHidePasswords(t *testing.T) {
	config := open(t, servers.Database(t), 1).Config().ConnConfig
	for _, form := range []string{
		"postgres://u:secret@%s:%d/d", "postgres://u:secret@%s:%d/d?sslmode=x", "postgres://u:1/secret@%s:%d/d",
		"postgres://u:a@secret@%s:%d/d", "postgres://u:secret%%zz@%s:%d/d", "host=%s port=%d password='secret",
	} {
		db, err := postgres.Open(t.Context(), fmt.Sprintf(form, config.Host, config.Port), 1)
		if err == nil {
			_, err = bind(db, pgsql.SQL{Query: "select 1"}).Load(t.Context(), []string{""})
			db.Close()
		}
		if err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v", form, err)
		}
	}
}

func TestKeys(t *testing.T) {
	db := open(t, servers.Database(t), 1)
	key := cachekey.Shape{{Name: "n", Type: cachekey.Int}, {Name: "s", Type: cachekey.Text}}
	d := bind(db, pgsql.SQL{Key: key, Keys: `values (7.00, 'a/b'), (null, 'x'), (1, null), (1.5, 'x'), (1e30, 'x'), (2, repeat('x', 2000)), (-3, '');`})
	var ids []string
	for id, err := range d.Keys(t.Context()) {
		ok(t, err)
		ids = append(ids, id)
	}
	if !slices.Equal(ids, []string{"7/a%2Fb", "-3/"}) {
		t.Errorf("got %q", ids)
	}
	// Only a stream can yield the first of these.
	var first int8
	for n, err := range postgres.Keys[int8](db, "select generate_series(-200, 1e15::bigint)")(t.Context()) {
		ok(t, err)
		first = n
		break
	}
	if first != -128 {
		t.Errorf("the first key that fits is %d", first)
	}
	if n, err := bind(db, pgsql.SQL{Key: intKey, Keys: "values (1), (null), (2)"}).Count(t.Context()); n != 2 || err != nil {
		t.Errorf("counted %d, %v", n, err)
	}
	var last error
	for _, last = range postgres.Keys[int](db, "select 1 / (3 - generate_series(1, 5))")(t.Context()) {
		t.Log(last)
	}
	says(t, last, "division by zero")
}

func TestCheck(t *testing.T) {
	db := database(t, "create table t (id int, name text); create table u (id int)")
	const good = "select name from t where id = key.id"
	for _, c := range []struct{ query, keys, want string }{
		{good, "select id from t;", ""},
		{"select nope from t where id = key.id", "", `query: ERROR: column "nope" does not exist`},
		{"select t.id, u.id from t, u where t.id = key.id", "", `two columns are named "id"`},
		{"select name from t where id = id -- key.id", "", "never uses its key"},
		{good, "select id, name from t", "keys: it returns 2 columns"},
		{good, "select name from t", `column "name" is text`},
	} {
		s := pgsql.SQL{Key: intKey, Query: c.query, Keys: c.keys}
		says(t, s.Check(t.Context(), db, bind(db, s)), c.want)
	}
}

func TestABatchStopsWhenItIsFull(t *testing.T) {
	db := database(t, "")
	// Each id but 2 has three rows of 2 MB.
	const query = `select repeat('x', 2 << 20) as v from generate_series(1, 3) where key.id <> 2`
	ids := []string{"1", "2", "3", "4", "5", "6"}
	payloads, failed, err := bind(db, pgsql.SQL{Key: intKey, Rows: dataset.Many, Query: query}).LoadBatch(t.Context(), ids)
	ok(t, err)
	if want := (dataset.KeyErrors[string]{"5": codec.ErrBatchFull, "6": codec.ErrBatchFull}); !maps.Equal(failed, want) || len(payloads) != 3 {
		t.Errorf("got %d payloads and %v", len(payloads), failed)
	}
	for id, payload := range payloads {
		if len(payload)>>20 != 6 {
			t.Errorf("id %s has only %d bytes", id, len(payload))
		}
	}

	// A typed loader stops too when the cache calls it, and reads to the end for any other caller.
	def := dataset.Def[int, []struct{ V string }]{Name: "d", Load: postgres.LoadMany[int, struct{ V string }](db, query)}
	typed, err := spec.Of(def)
	ok(t, err)
	if _, failed, err = typed.LoadBatch(t.Context(), ids); err != nil || len(failed) != 2 || !errors.Is(failed["5"], codec.ErrBatchFull) {
		t.Errorf("the typed loader gave %v, %v", failed, err)
	}
	got, err := def.Load(t.Context(), []int{1, 2, 3, 4, 5})
	if err != nil || len(got) != 5 || len(got[5]) != 3 {
		t.Errorf("LoadMany gave %d values and %v", len(got), err)
	}
}
