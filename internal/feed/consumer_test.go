package feed_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

func TestEveryKindOfWrite(t *testing.T) {
	for name, c := range map[string]struct{ setup, direct string }{
		"plain":     {"create table t (id int unique, v int)", "t"},
		"inherited": {"create table t (id int unique, v int); create table low () inherits (t)", "low"},
		"partitioned": {`create table t (id int unique, v int) partition by range (id);
			create table low partition of t for values from (0) to (5); create table rest partition of t default`, "low"},
	} {
		t.Run(name, func(t *testing.T) {
			db := database(t, c.setup)
			r := follow(t, db, listing("listed", intKey, "t", "id"), querying("d", intKey, "select v from t where id = key.id"), listing("whole", nil, "t"))
			for _, step := range [][2]string{
				{"insert into t values (1), (2), (null)", "1 2"},
				{"update t set v = 1 where id = 1", "1"},
				{"update t set id = 9 where id = 2", "2 9"},
				{"insert into t values (1), (3) on conflict (id) do update set v = 2", "1 3"},
				{"delete from t where id = 1", "1"},
				{"insert into " + c.direct + " values (4)", "4"},
				{"set local session_replication_role = replica; insert into t values (5)", "5"},
			} {
				r.after(step[0], step[1], step[1], "VALUE")
			}
			r.after("delete from t where false", "", "", "")
			r.after("begin; delete from t; rollback", "", "", "")
			_, err := db.CopyFrom(t.Context(), pgx.Identifier{"t"}, []string{"id"}, pgx.CopyFromRows([][]any{{1}, {8}}))
			ok(t, err)
			r.after("", "1 8", "1 8", "VALUE")
			r.after("truncate t", "INVALID STALE", "INVALID STALE", "INVALID STALE VALUE")
			if left := r.outboxRows(); left != 0 {
				t.Errorf("%d rows are left", left)
			}
		})
	}
}

func TestAnUpdateCountsOnlyForThoseWhoReadItsColumns(t *testing.T) {
	db := database(t, `create table t (id int, price numeric, doc json, secret text, views int); insert into t values (1, 1.0, '{}', 'x', 0)`)
	r := follow(t, db, querying("price", intKey, "select price from t where id = key.id"), querying("doc", intKey, "select doc, secret from t where id = key.id"))
	exec(t, db, "update t set views = 1, price = price")
	if rows := r.outboxRows(); rows != 0 {
		t.Errorf("%d rows were logged", rows)
	}
	r.after("update t set price = 1.00", "1", "")
	exec(t, db, `update t set doc = '{ }', secret = 'hunter2'`)
	if row := scalar[string](t, db, "select o::text from everwarm_feed_default.outbox o"); strings.Contains(row, "hunter2") {
		t.Errorf("the outbox holds %s", row)
	}
	r.after("", "", "1")

	listed := querying("listed", intKey, "select price from t where id = key.id")
	listed.Watch, listed.Unwatched = listing("", intKey, "t", "id").Watch, []string{"t"}
	follow(t, db, listed).after("update t set views = 2", "1")
}

func TestManyKeysMarkTheDatasetStale(t *testing.T) {
	db := database(t, `create table kinds (id int, name text); insert into kinds values (1), (2);
		create table t as select id, 1 + (id > 10001)::int as kind, 0 as v from generate_series(1, 10002) id`)
	r := follow(t, db, withFilter(querying("d", intKey, "select name, v from t join kinds k on k.id = kind where t.id = key.id"), "select id from t"))
	r.after("update kinds set name = 'rare' where id = 2", "10002")
	r.after("update kinds set name = 'common' where id = 1", "STALE")

	exec(t, db, "insert into t select -id from generate_series(1, 30000) id")
	if rows := r.outboxRows(); rows != 10_001 {
		t.Errorf("30,000 inserts logged %d rows", rows)
	}
	ok(t, r.CatchUp(t.Context(), r.owner))
	if told := r.caches[0].take(); !slices.Contains(told, "STALE") || !slices.Contains(told, "DISTRUST") || slices.Contains(told, "INVALID") {
		t.Errorf("told %q", told[len(told)-3:])
	}
	r.after("insert into t values (0)", "0")
}

func TestTheFilterGetsEveryNewKeyOrIsDistrusted(t *testing.T) {
	db := database(t, `create table t (id int, shop int, v int); create table shops (id int, open bool); create table settings (top int);
		insert into t values (1, 7), (2, 7), (3, 8); insert into shops values (7, false), (8, false)`)
	d := withFilter(querying("d", intKey, "select v from t where id = key.id"),
		"select t.id from t join shops s on s.id = shop where open and t.id < (select max(top) from settings)")
	r := follow(t, db, d)
	filter := func() string { return r.caches[0].progress().Filter }
	r.after("update shops set open = true where id = 7", "+1 +2")
	first := filter()
	r.after("insert into settings values (5)", "DISTRUST")
	if r.after("", ""); first == "" || filter() == "" || filter() == first {
		t.Errorf("the filter went from %q to %q", first, filter())
	}
	// The next one waits for a minute, even under another consumer.
	r.after("insert into settings values (6)", "DISTRUST")
	r = newRig(t, db, "", d)
	if r.after("", ""); filter() != "" {
		t.Error("a second filter came within a minute")
	}
	if r.after("update everwarm_feed_default.datasets set filter_renewed = now() - interval '61s'", ""); filter() == "" {
		t.Error("no filter came after a minute")
	}
}

func TestARebuildByHandRestoresADistrustedFilterAtOnce(t *testing.T) {
	db := database(t, "create table t (id int)")
	d := withFilter(querying("d", intKey, "select from t where id = key.id"), "select generate_series(1, max(id)) from t")
	r := follow(t, db, d)
	r.after("update everwarm_feed_default.datasets set filter_renewed = now(); insert into t values (2)", "2 DISTRUST")
	name, err := feed.FilterName(t.Context(), install(t, db, "", d), d)
	ok(t, err)
	if r.after("", ""); name == "" || r.caches[0].progress().Filter != name {
		t.Errorf("the filter was built as %q, and the feed reports %+v", name, r.caches[0].progress())
	}
}

func TestAFilterIsPausedWhileItsCommitsWait(t *testing.T) {
	db := database(t, "create table t (id int)")
	r := follow(t, db, withFilter(listing("d", intKey, "t", "id"), ""))
	cache := r.caches[0]
	inUse := func() bool { return !cache.paused() && cache.progress().Filter != "" }
	awaitResumed := func() {
		sandboxtest.Eventually(t, "the filter to be in use", func() bool {
			ok(t, r.CatchUp(t.Context(), r.owner))
			return inUse()
		})
	}
	awaitResumed()
	cache.fail = func(string) error {
		sandboxtest.Eventually(t, "a pause for a slow mark", cache.paused)
		return nil
	}
	r.after("insert into t values (1)", "1")
	awaitResumed()

	// Each page of a backlog is quick, but the last commit waits for them all.
	cache.fail = nil
	r.SetPageSize(1)
	exec(t, db, "insert into t select generate_series(1, 9000)")
	sandboxtest.Eventually(t, "a pause for the backlog", func() bool {
		if !r.poll() {
			t.Fatal("the backlog ended with no pause")
		}
		return cache.paused()
	})
	r.SetPageSize(2000)
	awaitResumed()

	stop := r.run()
	sandboxtest.Eventually(t, "the filter to be in use", inUse)
	if stop(); !cache.paused() {
		t.Error("the consumer stopped, and left the filter in use")
	}
}

func TestAnOutdatedConsumerLeavesTheChangesAlone(t *testing.T) {
	db := database(t, "create table t (id int, a int, b int)")
	before, after := querying("d", intKey, "select a, b from t where id = key.id"), querying("d", intKey, "select b from t where id = key.id")
	old := follow(t, db, before)
	old.caches[0].outdated.Store(true)
	if old.after("insert into t values (1)", ""); old.outboxRows() != 1 {
		t.Errorf("%d rows are left", old.outboxRows())
	}
	current := newRig(t, db, "", after)
	current.after("", "1 STALE")
	old.after("insert into t values (2)", "")
	current.after("", "2")

	// The deployment is rolled back.
	old.caches[0].outdated.Store(false)
	old.after("insert into t values (3)", "3 STALE")
}

func TestAFailingCacheHoldsUpNoOtherAndLosesNothing(t *testing.T) {
	db := database(t, "create table t (id int)")
	r := follow(t, db, listing("a", intKey, "t", "id"), listing("b", intKey, "t", "id"))
	down := errors.New("down")
	r.caches[0].fail = func(string) error { return down }
	r.after("insert into t values (1)", "", "1")
	r.after("insert into t values (2)", "", "2")
	r.caches[0].fail = nil
	r.after("", "1 2", "")

	// As when one master of a Cluster is down.
	r.caches[0].fail = func(told string) error { return map[string]error{"3": down}[told] }
	r.after("insert into t values (3)", "STALE", "3")
	r.after("insert into t values (4)", "4", "4")
	if left := r.outboxRows(); left != 0 {
		t.Errorf("%d rows are left", left)
	}
}

func TestRefreshersOfDifferentDatasetsShareTheOutbox(t *testing.T) {
	db := database(t, "create table t (id int, other int)")
	a, b := listing("a", intKey, "t", "id"), listing("b", intKey, "t", "other")
	install(t, db, "", a)
	second, first := follow(t, db, b), newRig(t, db, "", a).start()
	first.after("insert into t values (1, 2)", "1")
	first.after("", "")
	if second.after("", "2"); second.outboxRows() != 0 {
		t.Error("the row is left")
	}
}

func TestAnotherFleetIsRefusedAndThenTakesOver(t *testing.T) {
	db := database(t, "create table t (id int)")
	d := listing("d", intKey, "t", "id")
	first, second := follow(t, db, d), newRig(t, db, "", d)
	second.owner = "other"
	second.after("insert into t values (1)", "")
	f, err := feed.New(db, "")
	ok(t, err)
	if err := f.CheckClaim(t.Context(), d, "other"); !errors.Is(err, feed.ErrClaimed) || !second.ClaimedElsewhere("d") || first.ClaimedElsewhere("d") {
		t.Errorf("got %v", err)
	}
	first.after("", "1")

	second.caches[0].fail = func(string) error { return errors.New("down") }
	second.after(lapse, "")
	// The first has not noticed yet, and must leave the change to its successor.
	exec(t, db, "insert into t values (2)")
	_, err = first.Poll(t.Context(), first.owner)
	ok(t, err)
	second.caches[0].fail = nil
	second.after("", "2 INVALID")
	second.after("", "")
}

// Writers commit and roll back in a random order, between polls of a few rows.
func TestPollsLoseNothingAndRepeatNothing(t *testing.T) {
	db := database(t, "create table t (id int)")
	r, random := follow(t, db, listing("d", intKey, "t", "id")), rand.New(rand.NewPCG(3, 4))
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
		default:
			limit := 1 + random.IntN(3)
			r.SetPageSize(limit)
			more, err := r.Poll(t.Context(), r.owner)
			told := r.caches[0].take()
			if want := min(limit, len(waiting)); err != nil || len(told) != want || more != (want == limit) {
				t.Fatalf("step %d: got %q, %v, %v with %d rows waiting", step, told, more, err, len(waiting))
			}
			for _, id := range told {
				if !waiting[id] {
					t.Fatalf("step %d: %s was not waiting", step, id)
				}
				delete(waiting, id)
			}
		}
	}
}

func TestPollsDoNotWalkOverDeletedRows(t *testing.T) {
	const rows = 3000
	url := servers.Database(t)
	db := open(t, url, 1)
	exec(t, db, "create table t (id int)")
	r := follow(t, db, listing("d", intKey, "t", "id"))
	exec(t, db, "vacuum analyze everwarm_feed_default.outbox")
	// An open transaction keeps every deleted row in the index.
	old, err := open(t, url, 1).Begin(t.Context())
	ok(t, err)
	defer func() { ok(t, old.Rollback(t.Context())) }()
	exec(t, old, "insert into t values (0)")
	exec(t, db, "insert into t select generate_series(1, $1::int)", rows)
	r.SetPageSize(50)
	for range 100 {
		r.poll()
	}
	ok(t, r.CatchUp(t.Context(), r.owner))
	db.Reset() // A session reports its statistics when it ends.
	var visited int
	sandboxtest.Eventually(t, "the statistics", func() bool {
		visited = scalar[int](t, db, `select (n_tup_del / 3000) * (seq_tup_read + idx_tup_read)
			from pg_stat_user_tables t join pg_stat_user_indexes using (relid) where t.relname = 'outbox'`)
		return visited > 0
	})
	if drained := len(r.caches[0].take()); drained != rows || visited > 6*rows {
		t.Errorf("drained %d of %d rows, and visited %d", drained, rows, visited)
	}
}
