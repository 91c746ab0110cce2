package feed_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

// counterOf returns the setting in which the trigger on t counts its rows.
func counterOf(t *testing.T, db *pgxpool.Pool) string {
	t.Helper()
	return "everwarm." + scalar[string](t, db, "select replace(min(tgname::text), '_row', '') from pg_trigger where tgrelid = 't'::regclass")
}

func TestAWritersSettingsHideNoWrite(t *testing.T) {
	t.Parallel()
	db := database(t, "create table t (id int); create table u (id int)")
	r := follow(t, db, listing("d", intKey, "t", "id"), listing("other", intKey, "u", "id"))
	counter := counterOf(t, db)
	r.after("set local "+counter+" = 20000; insert into t values (1), (2)", "STALE", "")
	r.after("set local "+counter+" = -5; insert into t values (3)", "3", "")

	// Neither an earlier transaction's bulk write nor another table's stands for this one.
	exec(t, db, "set local "+counter+" = 20000; insert into t values (4)")
	place := scalar[string](t, db, "select ctid::text from everwarm_feed_default.outbox")
	r.after("set local "+counter+" = '"+place+"'; insert into t values (5)", "STALE", "")
	r.after(`insert into u select generate_series(1, 10001);
		select set_config('`+counter+`', ctid::text, true) from everwarm_feed_default.outbox where event = 'BULK';
		delete from everwarm_feed_default.outbox where event <> 'BULK'; insert into t values (6)`, "6", "STALE")
}

func TestRowsOfOneMicrosecondAreAllRead(t *testing.T) {
	t.Parallel()
	r := follow(t, database(t, "create table t (id int)"), listing("d", intKey, "t", "id"))
	r.SetPageSize(2)
	r.after("insert into t select generate_series(1, 7); update everwarm_feed_default.outbox set id = 1 + (new_values ->> 'id')::int / 4", "1 2 3 4 5 6 7")
	if left := r.outboxRows(); left != 0 {
		t.Errorf("%d rows are left", left)
	}
}

func TestATransactionThatEndsWithAFullPageIsCleared(t *testing.T) {
	t.Parallel()
	r := follow(t, database(t, "create table t (id int)"), listing("d", intKey, "t", "id"))
	r.SetPageSize(2)
	r.after("insert into t values (1), (2)", "1 2")
	if left := r.outboxRows(); left != 0 {
		t.Errorf("%d rows are left", left)
	}
}

func TestAnOutboxThatNobodyDrainsIsBounded(t *testing.T) {
	t.Parallel()
	db := database(t, "create table t (id int, link text)")
	d := withFilter(listing("d", intKey, "t", "id"), "")
	r := follow(t, db, d)
	// A small outbox keeps every change, however long it waits.
	r.after(lapse+"; insert into t values (1)", "1")
	exec(t, db, `insert into everwarm_feed_default.outbox (dataset, key) select 'filler', array[repeat('x', 1900)] from generate_series(1, 33000);
		delete from everwarm_feed_default.outbox`)
	// So does a large one while it is drained.
	r.after("", "")
	r.after("insert into t values (2)", "2")

	exec(t, db, lapse)
	sandboxtest.Eventually(t, "a write to be left out", func() bool {
		exec(t, db, "delete from everwarm_feed_default.outbox; insert into t values (0)")
		return r.outboxRows() == 0
	})
	exec(t, db, "insert into t select generate_series(1, 300); truncate t; select everwarm_feed_default.announce('d', '3')")
	late := begin(t, db)
	exec(t, late, "savepoint s; insert into t values (4); release s")
	if rows := r.outboxRows(); rows != 0 {
		t.Errorf("%d rows were logged", rows)
	}
	r.after("", gap)
	r.after("insert into t values (5)", "5")

	// The write that was left out commits after that mark. A consumer that starts in between knows of it too.
	r = newRig(t, db, "", d)
	r.after("", "")
	// Its next write does not cover up one that has been left out since.
	exec(t, db, lapse+"; insert into t values (7)")
	exec(t, late, "reset all; insert into t values (8)")
	r.after("", gap)
	ok(t, late.Commit(t.Context()))
	r.after("", gap)
	r.after("", "")

	// A transaction that leaves out a change between two polls is noticed by itself.
	session := open(t, db.Config().ConnString(), 1)
	exec(t, session, lapse+"; insert into t values (6)")
	r.after("", gap)
	// That does not let its session claim to have left out the next one.
	exec(t, session, "set local "+counterOf(t, db)+" = dropped; insert into t values (9)")
	r.after("", "9")
}

func TestATransactionThatWasPreparedBeforeACrashIsNotMissed(t *testing.T) {
	t.Parallel()
	server := sandboxtest.Postgres(t)
	exec(t, open(t, server.URL(), 1), "alter system set max_prepared_transactions = 2")
	ok(t, server.Stop(t.Context()))
	ok(t, server.Start(t.Context()))
	db := open(t, server.URL(), 1)
	exec(t, db, "create table t (id int)")
	r := follow(t, db, withFilter(listing("d", intKey, "t", "id"), ""))
	exec(t, db, "begin; insert into t values (1); savepoint s; insert into t values (2); prepare transaction 'before'")

	session := scalar[int](t, db, "select pg_backend_pid()")
	ok(t, syscall.Kill(scalar[int](t, open(t, server.URL(), 1), "select pg_backend_pid()"), syscall.SIGKILL))
	sandboxtest.Eventually(t, "a new session", func() bool {
		var pid int
		return db.QueryRow(t.Context(), "select pg_backend_pid()").Scan(&pid) == nil && pid != session
	})
	r.after("", gap)
	exec(t, db, "begin; insert into t values (3); prepare transaction 'after'")
	r.after("", "")
	r.after("commit prepared 'before'", gap)
	r.after("commit prepared 'after'", "3")
}

func TestFollowingWritesNoRowOfTheFeedsOwn(t *testing.T) {
	t.Parallel()
	db := database(t, "create table t (id int)")
	r := follow(t, db, withFilter(listing("a", intKey, "t", "id"), ""), listing("b", intKey, "t", "id"))
	const versions = "select string_agg(xmin || ' ' || ctid, ' ' order by name) from everwarm_feed_default.datasets"
	before := scalar[string](t, db, versions)
	for range 3 {
		r.RescanSoon()
		r.after("insert into t values (1)", "1", "1")
	}
	if after := scalar[string](t, db, versions); after != before || !strings.Contains(after, " ") {
		t.Errorf("the rows went from %s to %s", before, after)
	}
}
