package feed_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/cachekey"
	changefeed "github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
)

func watching(name string, key cachekey.Shape, table string, columns ...string) *dataset.Dataset {
	return &dataset.Dataset{Name: name, Key: key, Watch: []dataset.Watch{{Table: table, Key: columns}}}
}

func install(t testing.TB, db *pgxpool.Pool, deployment string, datasets ...*dataset.Dataset) *postgres.Feed {
	t.Helper()
	feed, err := postgres.NewFeed(db, deployment)
	ok(t, err)
	ok(t, feed.Install(context.Background(), datasets))
	return feed
}

func accept(context.Context, changefeed.Changes) error { return nil }

// drains checks the sorted ids that are waiting, with * for All.
func drains(t *testing.T, feed *postgres.Feed, d *dataset.Dataset, want ...string) {
	t.Helper()
	changes, err := feed.Drain(t.Context(), d, 100, accept)
	ok(t, err)
	got := changes.IDs
	if changes.All {
		got = append(got, "*")
	}
	if slices.Sort(got); !slices.Equal(got, want) || changes.More {
		t.Errorf("%s: drained %q, want %q", d.Name, got, want)
	}
}

func TestEveryKindOfWrite(t *testing.T) {
	const partitioned = `create table t (id int unique, v int) partition by range (id);
		create table low partition of t for values from (0) to (5); create table rest partition of t default`
	for name, c := range map[string]struct{ setup, direct string }{
		"plain":       {"create table t (id int unique, v int)", "t"},
		"partitioned": {partitioned, "low"},
	} {
		t.Run(name, func(t *testing.T) {
			db := database(t, c.setup)
			d, whole := watching("d", intKey, "t", "id"), watching("whole", nil, "t")
			feed := install(t, db, "", d, whole)
			for _, step := range [][2]string{
				{"insert into t values (1), (2), (null)", "1 2"},
				{"update t set v = 1 where id = 1", "1"},
				{"update t set id = 9 where id = 2", "2 9"},
				{"insert into t values (1), (3) on conflict (id) do update set v = 2", "1 3"},
				{"merge into t using (values (3), (7)) s(id) on s.id = t.id when matched then delete when not matched then insert values (s.id)", "3 7"},
				{"delete from t where id = 1", "1"},
				{"insert into " + c.direct + " values (4)", "4"},
				{"delete from t where false", ""},
				{"begin; delete from t; rollback", ""},
				{"truncate t", "*"},
			} {
				exec(t, db, step[0])
				drains(t, feed, d, strings.Fields(step[1])...)
				drains(t, feed, whole, map[string][]string{"": nil, "*": {"*"}, "ids": {""}}[kind(step[1])]...)
			}
			_, err := db.CopyFrom(t.Context(), pgx.Identifier{"t"}, []string{"id"}, pgx.CopyFromRows([][]any{{1}, {8}}))
			ok(t, err)
			drains(t, feed, d, "1", "8")
			if left := scalar[int](t, db, "select count(*) from everwarm_feed_default.outbox where dataset = 'd'"); left != 0 {
				t.Errorf("%d rows are left", left)
			}
		})
	}
}

func kind(drained string) string {
	if drained == "" || drained == "*" {
		return drained
	}
	return "ids"
}

func TestOddNamesAndKeys(t *testing.T) {
	const table = `"my shop"."Order'; $code$ \ %s {schema} ""Lines"""`
	db := database(t, `create schema "my shop"; create table `+table+` ("a'$code_$\" text, new char(4), "Day" date)`)
	key := cachekey.Shape{{Name: "a", Type: cachekey.Text}, {Name: "b", Type: cachekey.Text}}
	d := watching("d", key, table, `a'$code_$\`, "NEW")
	d.Watch = append(d.Watch, d.Watch[0], dataset.Watch{Table: table, Key: []string{"new", `"Day"`}})
	feed := install(t, db, "a.b-c", d)
	exec(t, db, `set local datestyle = German;
		insert into `+table+` values ('a/b', 'x', '2024-01-31'), (repeat('x', 1e6::int), 'y', null), (null, null, null)`)
	drains(t, feed, d, "a%2Fb/x", "x/2024-01-31")
	_, err := feed.Check(t.Context(), d)
	ok(t, err)

	for want, wrong := range map[string]*dataset.Dataset{
		"is not a table":   watching("d", intKey, "t; drop table t", "id"),
		"has no column":    watching("d", intKey, table, "id"),
		"pg_catalog.date,": watching("d", intKey, table, "Day"),
	} {
		says(t, feed.Install(t.Context(), []*dataset.Dataset{wrong}), want)
	}
	_, err = postgres.NewFeed(db, "a b")
	says(t, err, "Deployment")
}

func TestInstallLifecycle(t *testing.T) {
	db := database(t, "create table t (id int, other int)")
	d, sibling := watching("d", intKey, "t", "id"), watching("sibling", intKey, "t", "id")
	feed, err := postgres.NewFeed(db, "")
	ok(t, err)
	missing := func(d *dataset.Dataset) {
		t.Helper()
		_, err := feed.Check(t.Context(), d)
		if says(t, err, "`refresher feed install`"); !errors.Is(err, postgres.ErrNotInstalled) {
			t.Errorf("got %v", err)
		}
	}
	stamp := func() string {
		t.Helper()
		ok(t, feed.Install(t.Context(), []*dataset.Dataset{d}))
		stamp, err := feed.Check(t.Context(), d)
		ok(t, err)
		return stamp
	}
	missing(d)
	script, err := feed.SQL(t.Context(), []*dataset.Dataset{d, sibling})
	ok(t, err)
	missing(d)
	exec(t, db, script)
	first, err := feed.Check(t.Context(), d)
	if err != nil || stamp() != first {
		t.Errorf("installing again changed the stamp: %v", err)
	}
	exec(t, db, "alter table t disable trigger all; alter table t enable trigger all")
	second := stamp()
	exec(t, db, "alter table t disable trigger all")
	missing(d)
	if third := stamp(); first == second || second == third {
		t.Errorf("the stamps are %s, %s and %s", first, second, third)
	}

	staging := install(t, db, "staging", d)
	moved := watching("d", intKey, "t", "other")
	missing(moved)
	install(t, db, "", sibling)
	install(t, db, "", moved)
	exec(t, db, "insert into t values (1, 2)")
	drains(t, feed, moved, "2")
	drains(t, feed, sibling, "1")

	ok(t, feed.Uninstall(t.Context()))
	ok(t, feed.Uninstall(t.Context()))
	if _, err := feed.Drain(t.Context(), d, 1, accept); !errors.Is(err, postgres.ErrNotInstalled) {
		t.Errorf("got %v", err)
	}
	drains(t, staging, d, "1")
	if n := scalar[int](t, db, "select count(*) from pg_trigger"); n != 4 {
		t.Errorf("%d triggers are left, and staging has 4", n)
	}
	exec(t, db, "create schema everwarm_feed_default")
	says(t, feed.Uninstall(t.Context()), "exists and does not hold")
	says(t, feed.Install(t.Context(), nil), "exists and does not hold")
}

func TestMigrationsDoNotBreakWrites(t *testing.T) {
	db := open(t, servers.Database(t), 1)
	exec(t, db, `create table t (id int); create table p (id int, at int) partition by list (at); create table p0 partition of p default`)
	plain, parted := watching("plain", intKey, "t", "id"), watching("parted", intKey, "p", "id")
	feed := install(t, db, "", plain, parted)
	for _, step := range []struct {
		d           *dataset.Dataset
		alter, want string
	}{
		{plain, "add v int", "1"}, {plain, "alter id type bigint", "1"}, {plain, "rename id to sku", "*"},
		{parted, "add v int", "1"}, {parted, "alter id type bigint", "*"},
	} {
		exec(t, db, fmt.Sprintf("alter table %s %s; insert into %[1]s values (1)", step.d.Watch[0].Table, step.alter))
		drains(t, feed, step.d, step.want)
		if _, err := feed.Check(t.Context(), step.d); errors.Is(err, postgres.ErrNotInstalled) != (step.want == "*") {
			t.Errorf("after %s: %v", step.alter, err)
		}
	}
}

func TestWritersNeedNoGrantsAndCanAnnounce(t *testing.T) {
	role := fmt.Sprint("app", rand.Int64())
	db := database(t, fmt.Sprintf(`create role %[1]s; grant create on schema public to %[1]s; set local role %[1]s;
		create table t (id int, s text); create table p (id int, s text) partition by list (id)`, role))
	d := watching("d", cachekey.Shape{{Name: "id", Type: cachekey.Int}, {Name: "s", Type: cachekey.Text}}, "t", "id", "s")
	d.Watch = append(d.Watch, dataset.Watch{Table: "p", Key: []string{"id", "s"}})
	whole := watching("whole", nil, "t")
	feed := install(t, db, "", d, whole)
	exec(t, db, "set local role "+role+"; create table p0 partition of p default; insert into p0 values (2, 'b'); insert into t values (1, 'a')")
	drains(t, feed, d, "1/a", "2/b")
	drains(t, feed, whole, "")

	type key struct {
		ID int
		S  string
	}
	exec(t, db, "grant usage on schema everwarm_feed_default to "+role)
	ok(t, pgx.BeginFunc(t.Context(), db, func(tx pgx.Tx) error {
		exec(t, tx, "set local role "+role)
		ok(t, postgres.Announce(t.Context(), tx, "", "d", key{3, "x/y"}, key{4, "\x00"}, key{5, ""}))
		ok(t, postgres.Announce[key](t.Context(), tx, "", "d"))
		drains(t, feed, d)
		return postgres.Announce(t.Context(), tx, "", "whole", struct{}{})
	}))
	drains(t, feed, d, "3/x%2Fy", "5/")
	drains(t, feed, whole, "")
	for _, target := range [][2]string{{"", "typo"}, {"typo", "d"}} {
		if err := postgres.Announce(t.Context(), db, target[0], target[1], 1); !errors.Is(err, postgres.ErrNotInstalled) {
			t.Errorf("%q: got %v", target, err)
		}
	}
}

func TestClaim(t *testing.T) {
	db := database(t, "create table t (id int)")
	d := watching("d", intKey, "t", "id")
	feed := install(t, db, "", d)
	claim := func(owner string, wantTookOver bool, want error) {
		t.Helper()
		if tookOver, err := feed.Claim(t.Context(), d, owner); tookOver != wantTookOver || !errors.Is(err, want) {
			t.Errorf("%s: got %v, %v", owner, tookOver, err)
		}
	}
	claim("a", false, nil)
	claim("a", false, nil)
	claim("b", false, changefeed.ErrClaimed)
	exec(t, db, "update everwarm_feed_default.datasets set claimed = claimed - interval '11s'")
	claim("b", true, nil)
	claim("b", false, nil)
	d.Name = "other"
	claim("b", false, postgres.ErrNotInstalled)
}

// Writers commit and roll back in a random order, between drains that are short or fail.
func TestDrainLosesNothing(t *testing.T) {
	db := database(t, "create table t (id int)")
	d := watching("d", intKey, "t", "id")
	feed := install(t, db, "", d)
	random, failure := rand.New(rand.NewPCG(3, 4)), errors.New("apply failed")
	var writers [4]struct {
		tx  pgx.Tx
		ids []string
	}
	defer func() {
		for _, w := range writers {
			if w.tx != nil {
				ok(t, w.tx.Rollback(t.Context()))
			}
		}
	}()
	waiting := map[string]bool{}
	for step := range 1200 {
		w := &writers[random.IntN(len(writers))]
		switch action := random.IntN(10); {
		case w.tx == nil:
			var err error
			w.tx, err = db.Begin(t.Context())
			ok(t, err)
			w.ids = nil
		case action < 3:
			exec(t, w.tx, "savepoint s")
			exec(t, w.tx, "insert into t values ($1), (-1 - $1)", step)
			w.ids = append(w.ids, fmt.Sprint(step), fmt.Sprint(-1-step))
		case action < 5:
			ok(t, w.tx.Commit(t.Context()))
			for _, id := range w.ids {
				waiting[id] = true
			}
			w.tx = nil
		case action == 5:
			ok(t, w.tx.Rollback(t.Context()))
			w.tx = nil
		case action == 6:
			_, err := feed.Drain(t.Context(), d, 3, func(context.Context, changefeed.Changes) error { return failure })
			if errors.Is(err, failure) != (len(waiting) > 0) {
				t.Fatalf("step %d: got %v with %d rows waiting", step, err, len(waiting))
			}
		default:
			limit := 1 + random.IntN(3)
			changes, err := feed.Drain(t.Context(), d, limit, accept)
			if want := min(limit, len(waiting)); err != nil || len(changes.IDs) != want || changes.More != (want == limit) {
				t.Fatalf("step %d: got %+v, %v with %d rows waiting", step, changes, err, len(waiting))
			}
			for _, id := range changes.IDs {
				if !waiting[id] {
					t.Fatalf("step %d: %s was not waiting", step, id)
				}
				delete(waiting, id)
			}
		}
	}
}

func TestDrainDoesNotWalkOverDeletedRows(t *testing.T) {
	const rows = 3000
	url := servers.Database(t)
	db := open(t, url, 1)
	exec(t, db, "create table t (id int)")
	d := watching("d", intKey, "t", "id")
	feed := install(t, db, "", d)
	exec(t, db, "vacuum analyze everwarm_feed_default.outbox")
	// An open transaction keeps every deleted row in the index.
	old, err := open(t, url, 1).Begin(t.Context())
	ok(t, err)
	defer func() { ok(t, old.Rollback(t.Context())) }()
	exec(t, old, "insert into t values (0)")
	exec(t, db, "insert into t select generate_series(1, $1::int)", rows)
	drained := 0
	for range 100 {
		changes, err := feed.Drain(t.Context(), d, 50, accept)
		ok(t, err)
		drained += len(changes.IDs)
	}
	exec(t, db, "select pg_stat_force_next_flush()")
	visited := scalar[int](t, db, `select seq_tup_read + idx_tup_read
		from pg_stat_user_tables t join pg_stat_user_indexes using (relid) where t.relname = 'outbox'`)
	if drained != rows || visited < rows || visited > 5*rows {
		t.Errorf("drained %d of %d rows, and visited %d", drained, rows, visited)
	}
}

func TestADatasetCanBeRetiredAndUninstalled(t *testing.T) {
	db := database(t, "create table t (id int)")
	old, kept := watching("old", intKey, "t", "id"), watching("kept", intKey, "t", "id")
	feed, err := postgres.NewFeed(db, "")
	ok(t, err)
	installed := func(want ...string) {
		t.Helper()
		if got, err := feed.Installed(t.Context()); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q, %v, want %q", got, err, want)
		}
	}
	installed()
	ok(t, feed.Retire(t.Context(), "old"))
	install(t, db, "", old, kept)
	installed("kept", "old")

	exec(t, db, "insert into t values (1)")
	before, err := feed.Check(t.Context(), old)
	ok(t, err)
	ok(t, feed.Retire(t.Context(), "old"))
	drains(t, feed, old)
	drains(t, feed, kept, "1")
	if after, err := feed.Check(t.Context(), old); err != nil || after == before {
		t.Errorf("changes were dropped, and the stamp is still %s: %v", after, err)
	}

	says(t, feed.UninstallDataset(t.Context(), "typo"), "installed for kept, old")
	ok(t, feed.UninstallDataset(t.Context(), "old"))
	installed("kept")
	exec(t, db, "insert into t values (2)")
	drains(t, feed, old)
	drains(t, feed, kept, "2")
}
