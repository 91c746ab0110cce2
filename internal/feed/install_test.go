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
	ok(t, f.Retire(t.Context(), "old", "fleet"))
	r := follow(t, db, old, kept)
	installed("kept", "old")

	const write = "insert into t values (1); insert into u values (2)"
	retire := func(owner, lastClaim string, wantRows int) {
		t.Helper()
		exec(t, db, "update everwarm_feed_default.datasets set claimed = now() - $1::text::interval", lastClaim)
		if ok(t, f.Retire(t.Context(), "old", owner)); r.outboxRows() != wantRows {
			t.Errorf("%d rows are left after %s retired a dataset that was claimed %s ago", r.outboxRows(), owner, lastClaim)
		}
	}
	exec(t, db, write)
	retire("fleet", "0s", 2)
	retire("other", "0s", 2)
	retire("other", "1h", 2)
	r.after("", "1 2", "1")
	for owner, lastClaim := range map[string]string{"fleet": "1min", "other": "2 days"} {
		exec(t, db, write)
		retire(owner, lastClaim, 1)
		// The triggers are still there, and the other datasets' consumer drops what they log.
		if newRig(t, db, "", kept).after(write, "1"); r.outboxRows() != 0 {
			t.Errorf("%d rows are left", r.outboxRows())
		}
		r.after("", "INVALID", "")
	}

	exec(t, db, write)
	says(t, f.UninstallDataset(t.Context(), "typo"), "installed for kept, old")
	ok(t, f.UninstallDataset(t.Context(), "old"))
	installed("kept")
	if newRig(t, db, "", kept).after(write, "1 STALE"); r.outboxRows() != 0 {
		t.Errorf("%d rows are left", r.outboxRows())
	}
}

func TestFormat1IsMigratedWithNoChangeLost(t *testing.T) {
	released := func(name string) string {
		text, err := os.ReadFile("../../test/released/testdata/first/" + name)
		ok(t, err)
		return string(text)
	}
	db := database(t, released("tables.sql")+released("feed.sql")+"; create publication everything for all tables")
	refresher := newRole(t, db, `grant usage on schema everwarm_feed_default to ROLE;
		grant select, delete on everwarm_feed_default.outbox to ROLE; grant select, update on everwarm_feed_default.datasets to ROLE`)
	exec(t, db, "delete from skus; truncate everwarm_feed_default.outbox; insert into skus (id, name, price) values (1, 'a', 1)")
	exec(t, db, "update everwarm_feed_default.datasets set owner = 'fleet'")
	sku := listing("sku", intKey, "skus", "id")
	f, err := feed.New(db, "")
	ok(t, err)
	says(t, f.Check(t.Context(), sku), "format 2")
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
			assert old.new_values ->> 'id' = '2' or not exists (select from pg_locks where relation = 't'::regclass and pid = pg_backend_pid());
			return old;
		end $$;
		create trigger unlocked before delete on everwarm_feed_default.outbox for each row execute function unlocked()`)
	late, err := db.Begin(t.Context())
	ok(t, err)
	exec(t, late, "insert into t values (2)")
	done := make(chan error, 1)
	go func() { done <- f.UninstallDataset(t.Context(), "d") }()
	sandboxtest.Eventually(t, "the uninstallation waits", func() bool {
		return len(done) > 0 || scalar[bool](t, db, "select exists (select from pg_locks where not granted and relation = 't'::regclass)")
	})
	ok(t, late.Commit(t.Context()))
	ok(t, <-done)
	if n := scalar[int](t, db, "select count(*) from everwarm_feed_default.outbox"); n != 0 {
		t.Errorf("%d rows are left", n)
	}
}
