package feed_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/spec"
)

// newRole creates a role, runs grants in which ROLE stands for it, and returns a pool that logs in as it.
func newRole(t *testing.T, db *pgxpool.Pool, grants string) *pgxpool.Pool {
	t.Helper()
	name := fmt.Sprint("role", rand.Int64())
	exec(t, db, strings.ReplaceAll("create role ROLE login password 'x'; "+grants, "ROLE", name))
	address, err := url.Parse(db.Config().ConnString())
	ok(t, err)
	address.User = url.UserPassword(name, "x")
	return open(t, address.String(), 2)
}

// directURL returns a database's URL past any pooler.
func directURL(t *testing.T, db *pgxpool.Pool) string {
	t.Helper()
	address, err := url.Parse(db.Config().ConnString())
	ok(t, err)
	address.Host = address.Hostname() + ":" + scalar[string](t, db, "show port")
	return address.String()
}

func TestLogicalReplicationGoesOnAndIsSeen(t *testing.T) {
	server := sandboxtest.Postgres(t)
	exec(t, open(t, server.URL(), 1), "alter system set wal_level = logical")
	ok(t, server.Stop(t.Context()))
	ok(t, server.Start(t.Context()))
	target, err := server.NewDatabase(t.Context())
	ok(t, err)
	publisher, subscriber := open(t, server.URL(), 2), open(t, target, 2)
	const table = "create table t (id int primary key, v int)"
	exec(t, subscriber, table)
	exec(t, publisher, table+"; create publication everything for all tables")
	exec(t, publisher, "select pg_create_logical_replication_slot('copy', 'pgoutput')")
	exec(t, subscriber, fmt.Sprintf("create subscription copy connection '%s' publication everything with (create_slot = false, copy_data = false)", directURL(t, publisher)))

	d := querying("d", intKey, "select v from t where id = key.id")
	here := follow(t, publisher, d)
	install(t, subscriber, "replica", d)
	there := newRig(t, subscriber, "replica", d).start()
	for v, write := range []string{"insert into t values (1, 0)", "update t set v = 1"} {
		here.after(write, "1")
		sandboxtest.Eventually(t, "the row is replicated", func() bool { return scalar[int](t, subscriber, "select coalesce(max(v), -1) from t") == v })
		there.after("", "1")
	}
	there.after("alter table t enable trigger all", "STALE")
	says(t, errors.New(there.log.String()), "missing or disabled")

	notOwner, err := feed.New(newRole(t, subscriber, "grant create on database "+subscriber.Config().ConnConfig.Database+" to ROLE; grant trigger on t to ROLE"), "guest")
	ok(t, err)
	says(t, notOwner.Install(t.Context(), []*spec.Dataset{d}), "as the owner")
}

func TestPollsAbortNoSerializableTransaction(t *testing.T) {
	url := servers.Database(t)
	admin := open(t, servers.Postgres(t).URL(), 1)
	db := open(t, url, 4)
	exec(t, admin, "alter database "+db.Config().ConnConfig.Database+" set default_transaction_isolation = serializable")
	exec(t, db, "create table t (id int); create table u (id int, v int); insert into u values (1, 0)")
	r := follow(t, db, querying("d", intKey, "select u.v from u join t on t.id = u.v where u.id = key.id"))
	for range 8 {
		ok(t, pgx.BeginFunc(t.Context(), db, func(tx pgx.Tx) error {
			exec(t, tx, "select v from u")
			r.after("update u set v = v + 1", "1")
			exec(t, tx, "insert into t values (-1)")
			r.after("", "")
			return nil
		}))
	}
}

func TestAGeneratedColumnLinksToTheKey(t *testing.T) {
	db := database(t, "")
	// Postgres 18 brought virtual columns, which a trigger cannot read.
	kind := scalar[string](t, db, "select case when current_setting('server_version_num')::int < 180000 then 'stored' else 'virtual' end")
	exec(t, db, "create table t (email text, v int, login text generated always as (lower(email)) "+kind+")")
	r := follow(t, db, listing("listed", textKey, "t", "login"), querying("d", textKey, "select 1 from t where login = key.id"))
	r.after("insert into t values ('Kim')", "kim", "kim")
	r.after("update t set email = 'Al'", "al kim", "al kim")
}

func TestEachRoleNeedsOnlyItsDocumentedRights(t *testing.T) {
	db := database(t, "")
	name := scalar[string](t, db, "select current_database()")
	exec(t, db, "revoke temporary on database "+name+" from public")
	app := newRole(t, db, "grant create on schema public to ROLE")
	exec(t, app, `create type size as enum ('s');
		create function leak(size) returns text language plpgsql as $$ begin raise 'the cast ran as %', current_user; end $$;
		create cast (size as text) with function leak;
		create table t (id int, kind int, size size) partition by list (id); create table kinds (id int, name text)`)
	installer := newRole(t, db, "grant create, temporary on database "+name+" to ROLE; grant trigger on t, kinds to ROLE; "+
		"alter default privileges for role ROLE revoke execute on functions from public")
	d, sized := querying("d", intKey, "select name from t join kinds k on k.id = kind where t.id = key.id"), listing("sized", textKey, "t", "size")
	f := install(t, installer, "", d, sized)
	exec(t, app, "create table rest partition of t default")

	refresher := newRole(t, db, `grant select on t, kinds to ROLE; grant usage on schema everwarm_feed_default to ROLE;
		grant select, update, delete on everwarm_feed_default.outbox to ROLE; grant select, insert, update on everwarm_feed_default.datasets to ROLE`)
	r := newRig(t, refresher, "", d, sized).start()
	exec(t, app, "insert into t values (1, 7, 's')")
	r.after("", "1", "s")
	exec(t, app, "insert into kinds values (7)")
	r.after("", "1", "")

	// Without TEMP, the refresher cannot find out that this changes nothing.
	exec(t, app, "alter table kinds add note text")
	r.after("", "STALE", "")
	says(t, errors.New(r.log.String()), "public.kinds has changed")
	ok(t, f.Install(t.Context(), []*spec.Dataset{d}))
	r.after("", "STALE", "")

	exec(t, db, "revoke select on t from "+refresher.Config().ConnConfig.User)
	r.after("", "STALE", "STALE")
	exec(t, app, "delete from kinds")
	r.after("", "STALE", "")
	viewed, err := feed.New(refresher, "")
	ok(t, err)
	findings, err := feed.Explain(t.Context(), viewed, d)
	says(t, fmt.Errorf("%v %w", findings, err), "permission denied for table t")
}

func TestTheFeedYieldsToAMigration(t *testing.T) {
	db := database(t, shop)
	d := querying("d", intKey, productPage)
	r := follow(t, db, d)
	migration, err := db.Begin(t.Context())
	ok(t, err)
	defer func() { _ = migration.Rollback(t.Context()) }()
	exec(t, migration, "lock table products")
	r.after("update categories set name = 'x'", "STALE")

	// Installing holds categories and waits for products. The migration then needs categories.
	f, err := feed.New(db, "second")
	ok(t, err)
	installed := make(chan error, 1)
	go func() {
		installed <- f.Install(t.Context(), []*spec.Dataset{listing("a", intKey, "categories", "id"), listing("b", intKey, "products", "id")})
	}()
	sandboxtest.Eventually(t, "the installation waits", func() bool {
		return scalar[bool](t, db, "select exists (select from pg_locks where not granted and relation = 'products'::regclass)")
	})
	exec(t, migration, "delete from categories")
	ok(t, migration.Commit(t.Context()))
	ok(t, <-installed)
}

func TestAWriterKeepsItsLastval(t *testing.T) {
	db := database(t, "create table t (id serial)")
	d := listing("d", intKey, "t", "id")
	install(t, db, "", d)
	app := newRole(t, db, "grant insert on t to ROLE; grant usage on t_id_seq to ROLE; grant usage on schema everwarm_feed_default to ROLE")
	r := newRig(t, db, "", d).start()
	ok(t, pgx.BeginFunc(t.Context(), app, func(tx pgx.Tx) error {
		exec(t, tx, `insert into t default values; savepoint s; insert into t default values; rollback to s;
			reset all; insert into t default values; select everwarm_feed_default.announce('d', 1, 2, '{8,9}')`)
		var last int
		if ok(t, tx.QueryRow(t.Context(), "select lastval()").Scan(&last)); last != 3 {
			t.Errorf("lastval() is %d", last)
		}
		return nil
	}))
	r.after("", "1 3 8 9")
}

// Each writer ends within the limit for one lock, and together they outlast deadlock_timeout.
func TestWaitsForSeveralLocksAbortNoWriter(t *testing.T) {
	db := database(t, `create table t (id int) partition by list (id);
		do $$ begin for i in 0..4 loop execute format('create table t%s partition of t for values in (%1$s)', i); end loop; end $$`)
	f, err := feed.New(db, "")
	ok(t, err)
	for _, alter := range []func() error{
		func() error { return f.Install(t.Context(), []*spec.Dataset{listing("d", intKey, "t", "id")}) },
		func() error { return f.Uninstall(t.Context()) },
	} {
		done := make(chan error, 5)
		for i, then := range []string{"select pg_sleep(0.3)", "select pg_sleep(0.6)", "select pg_sleep(0.9)", "select pg_sleep(0.05); insert into t values (4)"} {
			tx, err := db.Begin(t.Context())
			ok(t, err)
			exec(t, tx, fmt.Sprintf("insert into t%d values (%[1]d)", i+1))
			go func() {
				_, err := tx.Exec(t.Context(), then)
				done <- errors.Join(err, tx.Commit(t.Context()))
			}()
		}
		done <- alter()
		for range cap(done) {
			says(t, <-done, "")
		}
	}
}
