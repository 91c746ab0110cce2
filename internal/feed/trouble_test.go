package feed_test

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/spec"
)

const (
	// kinds has a table t whose rows each have a kind, and a table u for an unrelated dataset.
	kinds = `create table kinds (id int, name text); insert into kinds values (1), (2);
		create table t (id int, kind int, v int); create table u (id int);`
	ofKind = "select name, v from t join kinds k on k.id = kind where t.id = key.id"
)

func unrelated() *spec.Dataset { return listing("unrelated", intKey, "u", "id") }

func (r *rig) expectTrouble(dataset int, want string) {
	r.Helper()
	if got := r.caches[dataset].progress().Trouble; (got == "") != (want == "") || !strings.HasPrefix(got, want) {
		r.Errorf("dataset %d has the trouble %q, want %q", dataset, got, want)
	}
}

// afterOnePoll runs some SQL, polls once, and checks what the first datasets were told. Unlike after, it ends no pause.
func (r *rig) afterOnePoll(sql string, want ...string) {
	r.Helper()
	exec(r, r.db, sql)
	r.poll()
	for i := range want {
		if told := strings.Join(r.caches[i].take(), " "); told != want[i] {
			r.Errorf("after %q, dataset %d was told %q, want %q\n%s", sql, i, told, want[i], r.log.String())
		}
	}
}

// block makes each mark of a key wait until release is called.
func (r *recorder) block(t *testing.T) (release func()) {
	released := make(chan struct{})
	r.fail = func(told string) error {
		if told != "STALE" {
			select {
			case <-released:
			case <-t.Context().Done():
			}
		}
		return nil
	}
	return func() { close(released) }
}

// await waits until the first dataset has been told something.
func (r *rig) await(what string) {
	r.Helper()
	sandboxtest.Eventually(r, "the dataset to be told "+what, func() bool { return r.caches[0].wasTold(what) })
}

func TestAFloodMarksItsDatasetsAsAWholeAndHoldsUpNoOther(t *testing.T) {
	db := database(t, kinds+"insert into t select generate_series(1, 500)")
	datasets := []*spec.Dataset{unrelated()}
	for i := range 5 {
		datasets = append(datasets, listing(fmt.Sprint("d", i), intKey, "t", "id"))
	}
	r := follow(t, db, datasets...)
	r.SetPatience(200 * time.Millisecond)
	for _, cache := range r.caches[1:] {
		defer cache.block(t)()
	}
	r.run()
	exec(t, db, "update t set v = 1; insert into u values (7)")
	r.await("7")
	// One dataset has its turn, which does not end, so the turns of the others come too late.
	sandboxtest.Eventually(t, "four datasets to fall back", func() bool {
		fine := slices.DeleteFunc(slices.Clone(r.caches), func(c *recorder) bool {
			return c.marks("public.t backlog") > 0 && strings.HasPrefix(c.progress().Trouble, "backlog: changes to public.t")
		})
		return len(fine) == 2
	})
	exec(t, db, "insert into u values (8)")
	if r.await("8"); r.caches[0].wasTold("STALE") {
		t.Error("the unrelated dataset was marked as a whole")
	}
}

func TestAStalledCacheHoldsUpNoOtherDataset(t *testing.T) {
	db := database(t, kinds+"insert into t select generate_series(1, 3000), 1")
	r := follow(t, db, unrelated(), querying("costly", intKey, ofKind))
	release := r.caches[1].block(t)
	r.run()
	for i := range 3 {
		exec(t, db, fmt.Sprintf("update kinds set name = '%d'; insert into u values (%[1]d)", i))
		r.await(fmt.Sprint(i))
	}
	answers := r.ask()
	sandboxtest.Eventually(t, "the unrelated dataset's answer", func() bool { return answers()["unrelated"] })
	if _, answered := answers()["costly"]; answered || r.outboxRows() == 0 {
		t.Errorf("a stalled dataset gave %v, and %d rows are left", answers(), r.outboxRows())
	}
	release()
	sandboxtest.Eventually(t, "the other answer", func() bool { return answers()["costly"] })
	sandboxtest.Eventually(t, "an empty outbox", func() bool { return r.outboxRows() == 0 })
}

func TestSlowMovesHoldUpNoOtherDataset(t *testing.T) {
	db := database(t, kinds+"insert into t select generate_series(1, 500), 1")
	ranked := querying("ranked", intKey, "select id, v from t where kind = key.id")
	ranked.Boards = &spec.Ranking{Member: "id"}
	r := follow(t, db, listing("plain", intKey, "u", "id"), ranked)
	moving := make(chan struct{})
	r.caches[1].fail = func(string) error {
		select {
		case moving <- struct{}{}:
		case <-t.Context().Done():
		}
		<-t.Context().Done()
		return nil
	}
	r.run()
	exec(t, db, "update t set v = 1")
	<-moving
	exec(t, db, "insert into u select generate_series(1, 500)")
	r.await("500")
}

func TestALockedTableIsTriedAgainAfterAPauseThatDoubles(t *testing.T) {
	db := database(t, kinds+"insert into t values (5, 1)")
	d := querying("d", intKey, ofKind)
	r := follow(t, db, unrelated(), d)
	migration, err := db.Begin(t.Context())
	ok(t, err)
	defer func() { _ = migration.Rollback(t.Context()) }()
	exec(t, migration, "lock table t")
	for i, seconds := range []int{1, 2, 4, 8, 16, 32, 60, 60} {
		r.afterOnePoll(fmt.Sprintf("update kinds set name = '%d'; insert into u values (7)", i), "7", "STALE")
		r.expectTrouble(0, "")
		r.expectTrouble(1, "locked: changes to public.kinds: the search for their keys in public.t")
		if pauses := r.EndPauses(); !slices.Equal(pauses, []time.Duration{time.Duration(seconds) * time.Second}) {
			t.Errorf("pause %d is %v", i, pauses)
		}
	}
	f, err := feed.New(db, "")
	ok(t, err)
	findings, err := feed.Explain(t.Context(), f, d)
	says(t, fmt.Errorf("%v %w", findings, err), "is locked: public.t")
	ok(t, migration.Rollback(t.Context()))
	r.after("update kinds set name = 'free'", "", "5")
	if r.expectTrouble(1, ""); r.caches[1].marks("public.kinds locked") != 8 || r.caches[1].marks("public.kinds key") != 1 {
		t.Errorf("the marks were counted as %v", r.caches[1].causes)
	}
}

func TestSlowReverseQueriesAreGivenUp(t *testing.T) {
	for name, rows := range map[string]int{"one is too slow": 100_000, "they add up": 30} {
		t.Run(name, func(t *testing.T) {
			// The way from a kind to its rows has no index, and costs about a millisecond for each row.
			db := database(t, kinds+fmt.Sprintf("alter table t add label text default 'x'; insert into t select generate_series(1, %d)", rows))
			r := follow(t, db, unrelated(), querying("d", intKey, "select k.id from t join kinds k on name = md5(repeat(label, 200000)) where t.id = key.id"))
			r.SetPatience(300 * time.Millisecond)
			for i := 0; !r.caches[1].wasTold("STALE"); i++ {
				r.afterOnePoll(fmt.Sprintf("update kinds set name = '%d' where id = 1; insert into u values (7)", i), "7")
			}
			r.expectTrouble(1, "slow: changes to public.kinds")
			if r.caches[1].marks("public.kinds slow") != 1 {
				t.Errorf("the marks were counted as %v", r.caches[1].causes)
			}
		})
	}
}

func TestARowThatCannotBeReadStopsNothing(t *testing.T) {
	admin := database(t, "")
	name := admin.Config().ConnConfig.Database + "_ascii"
	address, err := url.Parse(directURL(t, admin))
	ok(t, err)
	address.Path = name
	exec(t, admin, "create database "+name+" encoding 'SQL_ASCII' locale 'C' template template0")
	db := open(t, address.String(), 4)
	exec(t, db, "create table t (name text); create table u (id int)")
	r := follow(t, db, unrelated(), withFilter(listing("d", textKey, "t", "name"), ""))
	r.afterOnePoll(`insert into t values ('tea'), (E'caf' || chr(233)); insert into u values (7)`, "7", "DISTRUST STALE")
	r.expectTrouble(0, "")
	r.expectTrouble(1, "unreadable: changes to public.t")
	if r.after("insert into t values ('milk')", "", "milk"); r.outboxRows() != 0 {
		t.Errorf("%d rows are left", r.outboxRows())
	}
}

func TestSkippingLosesNoInvalidationAndNoKeyOfTheFilter(t *testing.T) {
	for _, c := range []struct{ sql, want string }{
		{"select", ""},
		{"update t set kind = 2", ""},
		{"update t set v = 2", "STALE"},
		{"insert into t values (2)", "DISTRUST STALE"},
		{"select everwarm_feed_default.announce('d', '3')", "DISTRUST STALE"},
		{"insert into everwarm_feed_default.outbox (dataset) values ('d')", "INVALID"},
		{"truncate t", "DISTRUST INVALID"},
	} {
		t.Run(c.sql, func(t *testing.T) {
			db := database(t, kinds+"insert into t values (1)")
			r := follow(t, db, withFilter(querying("d", intKey, "select v from t where id = key.id"), "select id from t"))
			r.caches[0].fail = func(told string) error { return map[string]error{"1": errors.New("down")}[told] }
			r.afterOnePoll("update t set v = 1", "STALE")
			exec(t, db, c.sql)
			r.poll()
			if strings.HasPrefix(c.sql, "truncate") { // That is a gap too, which the poll may have noticed first.
				ok(t, r.CatchUp(t.Context(), r.owner))
				c.want += " STALE"
			}
			if told := strings.Join(r.caches[0].take(), " "); told != c.want {
				t.Errorf("told %q, want %q", told, c.want)
			}
		})
	}
}

func TestRowsThatNobodyDrainsHoldUpNoOne(t *testing.T) {
	db := database(t, kinds)
	d := withFilter(unrelated(), "")
	follow(t, db, d, listing("removed", intKey, "t", "id"))
	exec(t, db, "insert into t select generate_series(1, 3000); insert into u values (7)")
	r := newRig(t, db, "", d)
	r.SetPageSize(10)
	r.SetPatience(time.Nanosecond)

	// A consumer that starts cannot know what is behind those rows, so it marks everything until it has passed them.
	began := time.Now()
	r.poll()
	answers := r.ask()
	r.afterOnePoll("select", "STALE")
	r.expectTrouble(0, "backlog")
	if p := r.caches[0].progress(); !p.Behind || p.Followed.Before(began) || !answers()["unrelated"] {
		t.Errorf("it reported %+v, and answered %v", p, answers())
	}
	r.after("", "7 STALE")
	r.expectTrouble(0, "")

	// From then on they cost it nothing, also while another dataset starts and has to pass them.
	r.afterOnePoll("insert into u values (8)", "8")
	r.after("", "")
	exec(t, db, "insert into t select generate_series(1, 9000); update everwarm_feed_default.datasets set claimed = null")
	for range 3 {
		r.RescanSoon()
		ok(t, r.CatchUp(t.Context(), r.owner))
	}
	if r.outboxRows() != 0 {
		t.Errorf("%d rows are left", r.outboxRows())
	}
}

func TestADatasetThatStartsAgainTakesNoOtherBack(t *testing.T) {
	db := database(t, kinds)
	r := follow(t, db, unrelated(), listing("d", intKey, "t", "id"))
	r.caches[1].outdated.Store(true)
	r.after("insert into t select generate_series(1, 100)", "", "")
	r.caches[1].outdated.Store(false)
	r.SetPageSize(10)
	for i := range 5 {
		r.afterOnePoll(fmt.Sprintf("insert into u values (%d)", i), fmt.Sprint(i))
	}
	ok(t, r.CatchUp(t.Context(), r.owner))
	if told := r.caches[1].take(); len(told) != 100 || r.outboxRows() != 0 {
		t.Errorf("told %q, and %d rows are left", told, r.outboxRows())
	}
}

func TestEachWholeMarkHasItsCause(t *testing.T) {
	db := database(t, kinds+"insert into t select generate_series(1, 10001), 1")
	r := follow(t, db, querying("d", intKey, ofKind+" and exists (select from u)"))
	r.SetPageSize(20_000)
	for _, step := range [][2]string{
		{"insert into u values (1)", "public.u no link"},
		{"update kinds set name = 'x'", "public.kinds fan-out"},
		{"update t set v = 1", "public.t bulk"},
		{"alter table t add note text", "ddl"},
		{"delete from everwarm_feed_default.datasets", "failover"},
	} {
		before := r.caches[0].marks(step[1])
		if r.after(step[0], "STALE"); r.caches[0].marks(step[1]) != before+1 {
			t.Errorf("after %q, the marks were counted as %v", step[0], r.caches[0].causes)
		}
		r.expectTrouble(0, "")
	}
}
