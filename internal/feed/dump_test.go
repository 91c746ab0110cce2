package feed_test

import (
	"os"
	osexec "os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

const skus = "create table skus (id int primary key); create table notes (text text)"

// shell runs a script with the URLs of two pools in SOURCE and TARGET.
func shell(t *testing.T, source, target *pgxpool.Pool, script string) {
	t.Helper()
	programs := scalar[string](t, open(t, servers.Postgres(t).URL(), 1), "select setting from pg_config where name = 'BINDIR'")
	cmd := osexec.CommandContext(t.Context(), "bash", "-e", "-o", "pipefail", "-c", script)
	cmd.Env = append(os.Environ(), "PATH="+programs+":"+os.Getenv("PATH"), "SOURCE="+directURL(t, source), "TARGET="+directURL(t, target))
	cmd.Dir = t.TempDir()
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
}

// documented returns the manual's block of commands that holds some text.
func documented(t *testing.T, text string) string {
	t.Helper()
	manual, err := os.ReadFile("../../docs/postgres.md")
	ok(t, err)
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(manual), -1) {
		if strings.Contains(block[1], text) {
			return block[1]
		}
	}
	t.Fatalf("no commands in the manual hold %q", text)
	return ""
}

func nameOf(db *pgxpool.Pool) string { return db.Config().ConnConfig.Database }

// newOwner returns a pool for a role that owns the database, and has run setup in it.
func newOwner(t *testing.T, db *pgxpool.Pool, setup string) *pgxpool.Pool {
	t.Helper()
	owner := newRole(t, db, "alter database "+nameOf(db)+" owner to ROLE; alter schema public owner to ROLE")
	exec(t, owner, setup)
	return owner
}

// newInstaller returns a pool for a role with the rights that the manual gives an installer.
func newInstaller(t *testing.T, db *pgxpool.Pool) *pgxpool.Pool {
	t.Helper()
	return newRole(t, db, "grant create on database "+nameOf(db)+" to ROLE; grant trigger on skus to ROLE")
}

func TestWhoeverCouldDumpTheDatabaseStillCan(t *testing.T) {
	t.Parallel()
	db, restored := database(t, ""), database(t, "")
	owner := newOwner(t, db, skus)
	backup := newRole(t, db, "grant select on all tables in schema public to ROLE")
	member := newRole(t, db, "grant "+backup.Config().ConnConfig.User+" to ROLE")
	partial := newRole(t, db, "grant select on notes to ROLE")
	d := listing("d", intKey, "skus", "id")
	install(t, newInstaller(t, db), "", d)
	newRig(t, db, "", d).start()
	exec(t, owner, "insert into skus values (1)")

	shell(t, backup, member, `pg_dump "$SOURCE" > one; pg_dump "$TARGET" > two`)
	restorer := newOwner(t, restored, "")
	shell(t, owner, restorer, `pg_dump --format=custom "$SOURCE" | pg_restore --no-owner --no-privileges --exit-on-error --dbname="$TARGET"`)
	install(t, restorer, "", d)
	newRig(t, restorer, "", d).after("insert into skus values (2)", "1 2 STALE")

	_, err := partial.Exec(t.Context(), "select from everwarm_feed_default.outbox")
	says(t, err, "permission denied")
	exec(t, db, "drop role "+member.Config().ConnConfig.User)
}

func TestAnOwnersDumpOfWhatItMayReadStillWorks(t *testing.T) {
	t.Parallel()
	db := database(t, "create schema audit; create table audit.log (); "+skus+"; alter table skus enable row level security")
	member := newRole(t, db, `create role ROLE_owner; alter role ROLE noinherit; grant ROLE_owner to ROLE;
		alter table skus owner to ROLE_owner; alter table notes owner to ROLE_owner`)
	install(t, db, "", listing("d", intKey, "skus", "id"))
	shell(t, member, member, "pg_dump --exclude-schema=audit --role="+member.Config().ConnConfig.User+`_owner "$SOURCE" > dump`)
}

func TestEachPartitionsPolicyCounts(t *testing.T) {
	t.Parallel()
	db := database(t, `create table t (id int) partition by list (id);
		create table open partition of t for values in (1); create table secret partition of t default`)
	install(t, db, "", listing("d", intKey, "t", "id"))
	exec(t, db, "alter table secret enable row level security; insert into t values (1), (2)")
	if got := scalar[string](t, db, "select string_agg(coalesce(new_values ->> 'id', event), ' ' order by id) from everwarm_feed_default.outbox"); got != "1 BULK" {
		t.Errorf("the outbox holds %q", got)
	}
}

func TestDataCanBeRestoredIntoADatabaseThatHasAFeed(t *testing.T) {
	t.Parallel()
	production, staging, named := database(t, skus), database(t, skus), database(t, skus)
	d := listing("d", intKey, "skus", "id")
	follow(t, production, d)
	exec(t, production, "insert into skus values (1)")
	install(t, staging, "", d)
	r := newRig(t, staging, "", d)
	r.owner = "staging"
	r.start()
	for range 2 {
		exec(t, production, lapse) // as it has by the time of any real restore
		shell(t, production, staging, `pg_dump --data-only "$SOURCE" | psql --set=ON_ERROR_STOP=1 "$TARGET"`)
		r.after("", "1 STALE")
		exec(t, staging, "delete from skus")
	}
	r.after("insert into skus values (2)", "1 2")

	install(t, named, "staging", d)
	r = newRig(t, named, "staging", d).start()
	shell(t, production, named, documented(t, "--data-only"))
	r.after("", "1")
}

func TestPartsOfADatabaseRestoreAsDocumented(t *testing.T) {
	t.Parallel()
	source := database(t, `create schema shop; create table shop.t (id int) partition by list (id); create table shop.rest partition of shop.t default; `+skus)
	install(t, source, "", listing("d", intKey, "skus", "id"), listing("parted", intKey, "shop.t", "id"))
	for choice, table := range map[string]string{"--table=skus": "skus", "--schema=shop": "shop.t", "--schema-only --exclude-schema='everwarm_feed_*'": "shop.t"} {
		target := database(t, "")
		shell(t, source, target, strings.Replace(documented(t, "--use-list"), "--table=skus", choice, 1))
		exec(t, target, "insert into "+table+" values (1)")
		if scalar[bool](t, target, "select exists (select from pg_trigger) or to_regnamespace('everwarm_feed_default') is not null") {
			t.Errorf("%s brought a part of the feed", choice)
		}
	}
}

func TestVacuumingTheOutboxCancelsNoDumpOnAStandby(t *testing.T) {
	t.Parallel()
	server := sandboxtest.Postgres(t)
	db := open(t, server.URL(), 2)
	exec(t, db, skus)
	r := follow(t, db, listing("d", intKey, "skus", "id"))
	exec(t, db, "insert into skus select generate_series(1, 2000)")
	ok(t, r.CatchUp(t.Context(), r.owner))
	replica, err := server.StartStandby(t.Context())
	ok(t, err)
	t.Cleanup(func() { ok(t, replica.Close()) })
	standby := open(t, replica.URL(), 2)

	// A dump holds these locks. Replay would stop at a truncation, and then cancel it.
	dump := begin(t, standby)
	exec(t, dump, "lock everwarm_feed_default.outbox, everwarm_feed_default.datasets in access share mode")
	exec(t, db, "vacuum everwarm_feed_default.outbox, everwarm_feed_default.datasets")
	exec(t, db, "insert into notes values ('after')")
	sandboxtest.Eventually(t, "the standby to catch up", func() bool { return scalar[int](t, standby, "select count(*) from notes") == 1 })
	ok(t, dump.Commit(t.Context()))
	shell(t, standby, standby, `pg_dump "$SOURCE" > dump`)
}

func TestTheOutboxShowsNoRowThatAPolicyHides(t *testing.T) {
	t.Parallel()
	const hide = "alter table skus enable row level security"
	const logged = "select coalesce(string_agg(new_values ->> 'id', ' ' order by xid, id), '') from everwarm_feed_default.outbox"
	d := listing("d", intKey, "skus", "id")
	warned := func(f *feed.Feed) bool {
		findings, err := feed.HiddenTables(t.Context(), f, d)
		ok(t, err)
		return len(findings) > 0
	}
	db := database(t, "")
	owner := newOwner(t, db, skus)
	auditor := newRole(t, db, "grant select on all tables in schema public to ROLE")
	f := install(t, owner, "", d)
	refresher := newRole(t, db, `alter role ROLE set row_security = off; grant usage on schema everwarm_feed_default to ROLE;
		grant select, update, delete on everwarm_feed_default.outbox to ROLE; grant select, insert, update on everwarm_feed_default.datasets to ROLE`)
	r := newRig(t, refresher, "", d).start()

	exec(t, owner, hide)
	r.after("", "STALE")
	exec(t, owner, "insert into skus values (1), (2)")
	if got := scalar[string](t, auditor, logged); got != "" || !warned(f) {
		t.Errorf("before the next installation, the outbox shows %q, or check does not warn", got)
	}
	r.after("", "STALE")

	install(t, owner, "", d)
	r.after("", "")
	exec(t, owner, "insert into skus values (3)")
	if got := scalar[string](t, auditor, logged); got != "" || warned(f) {
		t.Errorf("the outbox shows %q, or check warns", got)
	}
	r.after("", "3")
	shell(t, owner, owner, `pg_dump "$SOURCE" > dump`)

	// Under another installer, a policy on the outbox would fail the owner's dumps.
	ok(t, f.Uninstall(t.Context()))
	f = install(t, newInstaller(t, db), "", d)
	exec(t, owner, "insert into skus values (4)")
	if got := scalar[string](t, auditor, logged); got != "" || !warned(f) {
		t.Errorf("the outbox shows %q, or check does not warn", got)
	}
	shell(t, owner, owner, `pg_dump "$SOURCE" > dump`)
}
