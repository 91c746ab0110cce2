package feed_test

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

const gap = "DISTRUST STALE"

func TestWhatTriggersCannotSeeMarksTheDatasetStale(t *testing.T) {
	db := database(t, `create type size as enum ('s'); create type parcel as (width int);
		create table t (id int, price int, size size, note text, parcels parcel[]) partition by list (id);
		create table rest partition of t default; create table p1 partition of t for values in (1);
		create function double(int) returns int immutable language sql as 'select $1 * 2'; create view v as select id, price, size from t;
		create table other (id int); insert into t values (1, 1), (2, 2)`)
	d := withFilter(querying("d", intKey, "select double(price), size from v where id = key.id"), "select id from t")
	r := follow(t, db, d, listing("other", intKey, "other", "id"))
	for _, step := range [][2]string{
		{"vacuum analyze t", ""},
		{"create index on t (id)", ""},
		{"create table p3 (like t); insert into p3 values (3); alter table t attach partition p3 for values in (3)", gap},
		{"alter table t detach partition p3", gap},
		{"truncate p1", gap},
		{"drop table p1", gap},
		{"create or replace view v as select id, price + 1 as price, size from t", gap},
		{"drop view v; alter table t alter price type int using price * 2; create view v as select id, price, size from t", gap},
		{"alter type size rename value 's' to 'small'", gap},
		{"alter type parcel add attribute height int", gap},
		{"create or replace function double(int) returns int immutable language sql as 'select $1 * 3'", gap},
		{"alter table t drop note", gap},
		{"update t set price = 6; truncate everwarm_feed_default.outbox", gap},
	} {
		r.after(step[0], step[1], map[bool]string{true: "STALE"}[strings.HasSuffix(step[0], "outbox") || strings.Contains(step[0], "rename value")])
		// None of these needs another installation.
		r.after("update t set price = price + 1 where id = 2", "2", "")
	}
	// A gap is also noticed by a consumer that was not running.
	newRig(t, db, "", d).after("alter table t add extra int", "STALE")
	newRig(t, db, "", d).after("", "")
}

func TestADatasetIsStaleUntilItsTriggersAreInstalledAgain(t *testing.T) {
	for name, c := range map[string]struct{ damage, cause string }{
		"swap": {`create table next (like t); alter table t rename to previous; alter table next rename to t;
			create or replace view v as select id, price from t`, "a trigger on public.t"},
		"disabled":    {"alter table t disable trigger all", "a trigger on public.t"},
		"enabled":     {"alter table t disable trigger all; alter table t enable trigger all", "ALWAYS"},
		"child":       {"create table child () inherits (t)", "a trigger on public.t"},
		"new table":   {"create table u (id int); create or replace view v as select id, price from t left join u using (id)", "a trigger on public.u"},
		"new column":  {"create or replace view v as select id, price + tax as price from t", "made for other columns"},
		"uninstalled": {"drop schema everwarm_feed_default cascade", "does not hold"},
	} {
		t.Run(name, func(t *testing.T) {
			db := database(t, "create table t (id int, price int, tax int, note text); create view v as select id, price from t")
			d := withFilter(querying("d", intKey, "select price from v where id = key.id"), "select id from v")
			r := follow(t, db, d)
			r.after(c.damage, gap)
			f, err := feed.New(db, "")
			ok(t, err)
			err = f.Check(t.Context(), d)
			if says(t, err, c.cause); !errors.Is(err, feed.ErrNotInstalled) || r.caches[0].progress().Filter != "" {
				t.Errorf("got %v and %+v", err, r.caches[0].progress())
			}
			install(t, db, "", d)
			r.after("", "STALE")
			r.after("insert into t values (1)", "1")
		})
	}
}

func TestMigrationsDoNotBreakWrites(t *testing.T) {
	db := open(t, servers.Database(t), 1) // One session, whose trigger has planned its expressions.
	exec(t, db, "create table t (id int, v int, w int, unread int)")
	star, some := querying("star", intKey, "select * from t where id = key.id"), querying("some", intKey, "select v from t where id = key.id")
	r := follow(t, db, star, some)
	r.after("insert into t values (1); update t set v = 1", "1", "1")
	r.after("alter table t add added int", "STALE", "STALE")
	r.after("update t set added = 1", "1", "")
	r.after("alter table t alter id type bigint, alter v type text", "STALE", "STALE")
	r.after("update t set v = 'x', id = 5000000000", "1 5000000000", "1 5000000000")

	// A query that needs nothing new of the triggers needs no installation.
	some.Query = "select upper(v) from t where id = key.id"
	newRig(t, db, "", some).start().after("update t set v = 'y'", "5000000000")

	r = newRig(t, db, "", star)
	r.after("", "5000000000")
	r.after("alter table t drop v", "STALE")
	r.after("update t set w = 1", "STALE")
	says(t, errors.New(r.log.String()), "read a column that is gone")
	r.after("alter table t rename id to sku; insert into t values (2); delete from t", "STALE")
}

func TestRowsRestoredFromAServerWithLaterTransactionsAreApplied(t *testing.T) {
	source, target := database(t, "create table t (id int)"), database(t, "")
	d := withFilter(listing("d", intKey, "t", "id"), "")
	follow(t, source, d)
	exec(t, source, "insert into t select generate_series(1, 5); update everwarm_feed_default.outbox set xid = xid + 1e9")
	shell(t, source, target, `pg_dump --format=custom "$SOURCE" | pg_restore --exit-on-error --dbname="$TARGET"`)
	r := newRig(t, target, "", d)
	r.SetPageSize(2)
	r.after("", "1 2 3 4 5 STALE")
	r.after("insert into t values (6)", "6")
}

// A failover empties the unlogged tables just as a crash does.
func TestACrashOrARestartIsAGap(t *testing.T) {
	server := sandboxtest.Postgres(t)
	db := open(t, server.URL(), 1)
	exec(t, db, "create table t (id int)")
	r := follow(t, db, withFilter(listing("d", intKey, "t", "id"), ""))
	reconnect := func(old int) {
		sandboxtest.Eventually(t, "a new session", func() bool {
			var pid int
			return db.QueryRow(t.Context(), "select pg_backend_pid()").Scan(&pid) == nil && pid != old
		})
	}
	exec(t, db, "insert into t values (1)")
	witness, session := open(t, server.URL(), 1), scalar[int](t, db, "select pg_backend_pid()")
	ok(t, syscall.Kill(scalar[int](t, witness, "select pg_backend_pid()"), syscall.SIGKILL))
	reconnect(session)
	r.after("", gap)
	r.after("insert into t values (2)", "2")

	ok(t, server.Stop(t.Context()))
	ok(t, server.Start(t.Context()))
	reconnect(0)
	r.after("", gap)
}

func TestDDLOnWhatAQueryUsesIndirectlyIsAGap(t *testing.T) {
	const inner, step = "function rate() returns int immutable language sql as ", "function step(int, int) returns int immutable language sql as "
	db := database(t, `create type mood as enum ('ok'); create type size as enum ('s'); create domain sized as size; create type box as (size size);
		create table t (id int, box box, sizes sized[]); create `+inner+`'select 1'; create `+step+`'select $2';
		create function taxed(int) returns int immutable language sql as 'select $1 * rate()'; create aggregate total(int) (sfunc = step, stype = int)`)
	r := follow(t, db, querying("calls", intKey, "select total(taxed(id)) from t where id = key.id"),
		querying("plain", intKey, "select box, sizes, enum_range(null::mood) from t where id = key.id"))
	r.after("create or replace "+inner+"'select 2'", "STALE", "")
	r.after("create or replace "+step+"'select $1'", "STALE", "")
	r.after("alter type mood add value 'sad'", "STALE", "STALE")
	r.after("alter type size rename value 's' to 'small'", "STALE", "STALE")
	install(t, db, "other", listing("d", intKey, "t", "id"))
	r.after("create function pg_temp.scratch() returns int language sql as 'select 1'", "", "")
}
