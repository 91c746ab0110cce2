package feed_test

import (
	"database/sql"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
)

func TestInstallLifecycle(t *testing.T) {
	const tables = "create table t (id int, other int)"
	db := database(t, tables)
	d, sibling := listing("d", intKey, "t", "id"), listing("sibling", intKey, "t", "id")
	f, err := feed.New(db, "")
	ok(t, err)
	missing := func(d *spec.Dataset) {
		t.Helper()
		err := f.Check(t.Context(), d)
		if says(t, err, "`refresher feed install`"); !errors.Is(err, postgres.ErrNotInstalled) {
			t.Errorf("got %v", err)
		}
	}
	missing(d)

	// The script is made on one database, and run on another.
	elsewhere, err := feed.New(database(t, "create table padding (); "+tables), "")
	ok(t, err)
	script, err := elsewhere.SQL(t.Context(), []*spec.Dataset{d, sibling})
	ok(t, err)
	exec(t, db, script)
	r := newRig(t, db, "", d, sibling).start()
	install(t, db, "", d)
	r.after(script+"insert into t values (1, 2)", "1", "1")

	install(t, db, "staging", d)
	staging, moved := newRig(t, db, "staging", d).start(), listing("d", intKey, "t", "other")
	missing(moved)
	install(t, db, "", moved)
	newRig(t, db, "", moved, sibling).start().after("insert into t values (1, 2)", "2", "1")

	ok(t, f.Uninstall(t.Context()))
	ok(t, f.Uninstall(t.Context()))
	staging.after("", "1")
	if n := scalar[int](t, db, "select count(*) from pg_trigger"); n != 2 {
		t.Errorf("%d triggers are left, and staging has 2", n)
	}
	exec(t, db, "create schema everwarm_feed_default")
	says(t, f.Uninstall(t.Context()), "exists and does not hold")
	says(t, f.Install(t.Context(), nil), "exists and does not hold")
}

func TestADatasetCanBeRetiredAndUninstalled(t *testing.T) {
	db := database(t, "create table t (id int); create table u (id int)")
	old, kept := listing("old", intKey, "t", "id"), listing("kept", intKey, "t", "id")
	old.Watch = append(old.Watch, dataset.Watch{Table: "u", Key: []string{"id"}})
	f, err := feed.New(db, "")
	ok(t, err)
	installed := func(want ...string) {
		t.Helper()
		if got, err := f.Installed(t.Context()); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q, %v, want %q", got, err, want)
		}
	}
	installed()
	r := follow(t, db, old, kept)
	installed("kept", "old")

	const write = "insert into t values (1); insert into u values (2)"
	others := newRig(t, db, "", kept)
	rescan := func(write, want string, wantRows int) {
		t.Helper()
		others.after(write, want)
		others.RescanSoon()
		if others.after("", ""); r.outboxRows() != wantRows {
			t.Errorf("%d rows are left, want %d", r.outboxRows(), wantRows)
		}
	}
	// Rows may wait for one rescan, and for longer if their dataset has only just been claimed.
	rescan(write, "1", 2)
	rescan("", "", 2)
	r.after("update everwarm_feed_default.datasets set claimed = now() - interval '61s'", "1 2", "")
	rescan(write, "1", 2)
	rescan("", "", 0)
	// The triggers are still there, and the other datasets' consumer drops what they log.
	if others.after(write, "1"); r.outboxRows() != 0 {
		t.Errorf("%d rows are left", r.outboxRows())
	}
	r = newRig(t, db, "", old)
	r.after("", "STALE")
	// A dataset that was never claimed is retired too.
	rescan("delete from everwarm_feed_default.datasets where name = 'old'; "+write, "1", 2)
	rescan("", "", 0)

	exec(t, db, write)
	says(t, f.UninstallDataset(t.Context(), "typo"), "installed for kept, old")
	ok(t, f.UninstallDataset(t.Context(), "old"))
	installed("kept")
	if newRig(t, db, "", kept).after(write, "1 STALE"); r.outboxRows() != 0 {
		t.Errorf("%d rows are left", r.outboxRows())
	}
}

// released returns the text of some files that a release left.
func released(t *testing.T, names ...string) (all string) {
	t.Helper()
	for _, name := range names {
		text, err := os.ReadFile("../../test/released/testdata/" + name)
		ok(t, err)
		all += string(text)
	}
	return all
}

func TestFormat2IsMigratedWithNoChangeLost(t *testing.T) {
	t.Parallel()
	db := database(t, released(t, "second/tables.sql", "second/feed.sql", "second/outbox.sql"))
	refresher := newRole(t, db, `grant usage on schema everwarm_feed_default to ROLE; grant select on products to ROLE;
		grant all on everwarm_feed_default.outbox to ROLE; grant select, insert, update on everwarm_feed_default.datasets to ROLE`)
	const rows = "select string_agg(o::text, ' ' order by xid, id) from everwarm_feed_default.outbox as o"
	f, err := feed.New(db, "")
	ok(t, err)
	price := listing("price", intKey, "products", "id")
	says(t, f.Check(t.Context(), price), "format 3")
	datasets, err := f.Installed(t.Context())
	ok(t, err)

	// A reader holds nothing up, and a writer commits after the outbox has been copied.
	exec(t, begin(t, db), "select from products, tags")
	late := begin(t, db)
	exec(t, late, "insert into products (id, name, price) values (77, 'late', 1)")
	var before string
	ok(t, late.QueryRow(t.Context(), rows).Scan(&before))
	installed := make(chan error, 1)
	go func() { installed <- f.Install(t.Context(), []*spec.Dataset{price}) }()
	sandboxtest.Eventually(t, "the migration to wait", func() bool {
		return scalar[bool](t, db, "select exists (select from pg_locks where not granted and relation = 'products'::regclass)")
	})
	ok(t, late.Commit(t.Context()))
	ok(t, <-installed)
	if after := scalar[string](t, db, rows); after != before {
		t.Errorf("the outbox went from %s to %s", before, after)
	}
	if after, err := f.Installed(t.Context()); err != nil || len(after) < 2 || !slices.Equal(after, datasets) {
		t.Errorf("datasets %q became %q, %v", datasets, after, err)
	}
	if scalar[bool](t, refresher, "select has_table_privilege('everwarm_feed_default.outbox', 'trigger')") {
		t.Error("the right to add a trigger was carried over")
	}
	r := newRig(t, refresher, "", price)
	r.owner = scalar[string](t, db, "select min(owner) from everwarm_feed_default.datasets")
	r.after("", "1 2 3 404 77 STALE")
	exec(t, db, "delete from products where id = 77")
	r.after("", "77")
}

func TestChangingAQueryBlocksNoRead(t *testing.T) {
	t.Parallel()
	db := database(t, `create table t (id int, a int, b int) partition by list (id); create table rest partition of t default;
		create table u (id int); insert into t values (1, 1, 1)`)
	installer := db
	if scalar[bool](t, db, "select current_setting('server_version_num')::int >= 140000") {
		installer = newRole(t, db, "grant create on database "+db.Config().ConnConfig.Database+" to ROLE; grant trigger on t, rest, u to ROLE")
	}
	install(t, installer, "", querying("d", intKey, "select a from t join u using (id) where id = key.id"))
	reader, writer := begin(t, db), begin(t, db)
	exec(t, reader, "select from t, u")
	// The old trigger ignores this write, so the installation must not end before it does.
	exec(t, writer, "update t set b = 2")

	changed := querying("d", intKey, "select b from t where id = key.id")
	f, err := feed.New(installer, "")
	ok(t, err)
	installed := make(chan error, 1)
	go func() { installed <- f.Install(t.Context(), []*spec.Dataset{changed}) }()
	sandboxtest.Eventually(t, "a wait that holds up only writes", func() bool {
		return scalar[bool](t, db, "select exists (select from pg_locks where not granted and mode = 'ShareRowExclusiveLock' and relation = 't'::regclass)")
	})
	ok(t, writer.Commit(t.Context()))
	ok(t, <-installed)
	r := newRig(t, db, "", changed).start()
	if exec(t, db, "insert into u values (1)"); r.outboxRows() != 0 {
		t.Error("a trigger that is no longer needed has logged a row")
	}
	r.after("update t set b = 3", "1")

	ok(t, reader.Commit(t.Context()))
	install(t, installer, "", changed)
	if r.after("", ""); scalar[bool](t, db, "select exists (select from pg_trigger where tgrelid = 'u'::regclass)") {
		t.Error("the idle trigger is still there")
	}
}

func TestInstallingFollowsATableThatHasBeenReplaced(t *testing.T) {
	t.Parallel()
	for _, join := range []string{
		"create table t (id int) partition by list (id); alter table t attach partition old default",
		"create table t (id int); alter table old inherit t",
	} {
		db, d := database(t, "create table t (id int)"), listing("d", intKey, "t", "id")
		install(t, db, "", d)
		exec(t, db, "alter table t rename to old; "+join)
		follow(t, db, d).after("insert into t values (1); insert into old values (2)", "1 2")
	}
}

func TestNoIdleTriggerPassesForAWorkingOne(t *testing.T) {
	t.Parallel()
	db, d := database(t, "create table t (id int)"), listing("d", intKey, "t", "id")
	f := install(t, db, "", d)
	exec(t, db, "alter table t rename to away")
	reader := begin(t, db)
	exec(t, reader, "select from away")
	installed := make(chan error, 1)
	go func() { installed <- f.Install(t.Context(), nil) }()
	sandboxtest.Eventually(t, "the installation to end, or to have waited for a while", func() bool {
		return len(installed) > 0 || scalar[bool](t, db, "select exists (select from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database())")
	})
	ok(t, reader.Commit(t.Context()))
	ok(t, <-installed)
	exec(t, db, "alter table away rename to t")
	says(t, f.Check(t.Context(), d), "a trigger on public.t is missing")
}

func TestAnOwnerCanMigrateAFeedThatASuperuserHasAddedTo(t *testing.T) {
	t.Parallel()
	db := database(t, "")
	owner := newOwner(t, db, released(t, "second/tables.sql", "second/feed.sql"))
	exec(t, db, `do $$ declare f regprocedure; begin
		for f in select oid from pg_proc where pronamespace = 'everwarm_feed_default'::regnamespace loop
			execute format('alter function %s owner to current_user', f);
		end loop; end $$`)
	price := listing("price", intKey, "products", "id")
	install(t, owner, "", price)
	newRig(t, owner, "", price).after("delete from products where id = 1", "1 INVALID")
}

func TestFormat1IsMigratedWithNoChangeLost(t *testing.T) {
	db := database(t, released(t, "first/tables.sql", "first/feed.sql")+"; create publication everything for all tables")
	refresher := newRole(t, db, `grant usage on schema everwarm_feed_default to ROLE;
		grant select, delete on everwarm_feed_default.outbox to ROLE; grant select, update on everwarm_feed_default.datasets to ROLE`)
	exec(t, db, "delete from skus; truncate everwarm_feed_default.outbox; insert into skus (id, name, price) values (1, 'a', 1)")
	exec(t, db, "update everwarm_feed_default.datasets set owner = 'fleet'")
	sku := listing("sku", intKey, "skus", "id")
	f, err := feed.New(db, "")
	ok(t, err)
	says(t, f.Check(t.Context(), sku), "format 3")
	before, err := f.Installed(t.Context())
	ok(t, err)

	// Another program's datasets keep their old triggers until it installs.
	late, err := db.Begin(t.Context())
	ok(t, err)
	exec(t, late, "insert into skus (id, name, price) values (5, 'late', 1)")
	installed := make(chan error, 1)
	go func() { installed <- f.Install(t.Context(), nil) }()
	sandboxtest.Eventually(t, "the migration has copied the outbox, and waits", func() bool {
		return scalar[bool](t, db, "select exists (select from pg_locks where not granted and relation = 'everwarm_feed_default.outbox'::regclass)")
	})
	ok(t, late.Commit(t.Context()))
	ok(t, <-installed)
	exec(t, db, "insert into skus (id, name, price) values (2, 'b', 1); reset all; update skus set price = 2 where id = 2")
	ok(t, postgres.Announce(t.Context(), db, "", "sku", 3))
	install(t, db, "", sku)
	r := newRig(t, refresher, "", sku)
	r.after("", "1 2 3 5 STALE")
	exec(t, db, "insert into skus (id, name, price) values (4, 'c', 1)")
	r.after("", "4")
	after, err := f.Installed(t.Context())
	ok(t, err)
	triggers := scalar[int](t, db, "select count(*) from pg_trigger where tgrelid = 'skus'::regclass and not tgisinternal")
	published := scalar[int](t, db, "select count(*) from pg_publication_tables where schemaname <> 'public'")
	if !slices.Equal(before, after) || len(after) < 2 || triggers != 2 || published != 0 {
		t.Errorf("datasets %q became %q, with %d triggers on skus and %d published tables", before, after, triggers, published)
	}
}

func TestAnnounce(t *testing.T) {
	db := database(t, "create table t (id int, s text)")
	d := listing("d", cachekey.Shape{{Name: "id", Type: cachekey.Int}, {Name: "s", Type: cachekey.Text}}, "t", "id", "s")
	r := follow(t, db, d, listing("whole", nil, "t"))
	app := newRole(t, db, "grant usage on schema everwarm_feed_default to ROLE")
	type key struct {
		ID int
		S  string
	}
	ok(t, pgx.BeginFunc(t.Context(), app, func(tx pgx.Tx) error {
		ok(t, postgres.Announce(t.Context(), tx, "", "d", key{3, `x/"y`}, key{4, "\x00"}, key{5, ""}))
		ok(t, postgres.Announce[key](t.Context(), tx, "", "d"))
		r.after("", "", "")
		return postgres.Announce(t.Context(), tx, "", "whole", struct{}{})
	}))
	r.after("", `3/x%2F"y 5/`, "VALUE")

	standard := stdlib.OpenDBFromPool(app)
	defer standard.Close()
	for want, end := range map[string]func(*sql.Tx) error{"6/NULL": (*sql.Tx).Commit, "": (*sql.Tx).Rollback} {
		tx, err := standard.BeginTx(t.Context(), nil)
		ok(t, err)
		ok(t, postgres.Announce(t.Context(), tx, "", "d", key{6, "NULL"}))
		ok(t, end(tx))
		r.after("", want, "")
	}

	exec(t, app, "select everwarm_feed_default.announce('d', '7', 'a/b'), everwarm_feed_default.announce('d', null, ''), everwarm_feed_default.announce('whole')")
	r.after("", "7/a%2Fb", "VALUE")

	says(t, postgres.Announce(t.Context(), app, "", "d", 1), "does not have 1 parts")
	says(t, postgres.Announce(t.Context(), "tx", "", "d", 1), "string is not a transaction")
	for _, target := range [][2]string{{"", "typo"}, {"typo", "d"}} {
		if err := postgres.Announce(t.Context(), standard, target[0], target[1], 1); !errors.Is(err, postgres.ErrNotInstalled) {
			t.Errorf("%q: got %v", target, err)
		}
	}
}

func TestUninstallingADatasetCleansTheOutboxBeforeItLocksATable(t *testing.T) {
	db := database(t, "create table t (id int)")
	f := install(t, db, "", listing("d", intKey, "t", "id"))
	exec(t, db, `insert into t values (1);
		create function unlocked() returns trigger language plpgsql as $$ begin
			assert not exists (select from pg_locks where relation = 'public.t'::regclass and pid = pg_backend_pid());
			return old;
		end $$;
		create trigger unlocked before delete on everwarm_feed_default.outbox for each row execute function unlocked()`)
	ok(t, f.UninstallDataset(t.Context(), "d"))
	if n := scalar[int](t, db, "select (select count(*) from everwarm_feed_default.outbox) + count(*) from pg_trigger where tgrelid = 't'::regclass"); n != 0 {
		t.Errorf("%d rows and triggers are left", n)
	}
}

// Each install locks the user's tables for a moment, so two processes must not take turns at it without end.
func TestAProcessPutsItsTriggersBackOnlySoOften(t *testing.T) {
	db := database(t, "create table t (id int, other int)")
	ours, theirs := listing("d", intKey, "t", "id"), listing("d", intKey, "t", "other")
	f, err := feed.New(db, "")
	ok(t, err)
	ok(t, f.Install(t.Context(), []*spec.Dataset{ours}))
	restored := 0
	for ; restored < 15; restored++ {
		install(t, db, "", theirs)
		if err = f.Check(t.Context(), ours); err != nil {
			break
		}
	}
	if says(t, err, "only once a minute"); restored < 10 || !errors.Is(err, postgres.ErrNotInstalled) {
		t.Errorf("after %d installs, got %v", restored, err)
	}
}
