package feed_test

import (
	"maps"
	"testing"
	"time"
)

func TestOnlyADatasetWhoseCommitsAreAllSeenIsVouchedFor(t *testing.T) {
	db := database(t, kinds)
	partly := querying("partly", intKey, ofKind)
	partly.Unwatched = []string{"kinds"}
	r := follow(t, db, unrelated(), querying("d", intKey, "select v from t where id = key.id"), partly)
	expect := func(sql string, unrelated, d bool) {
		t.Helper()
		exec(t, db, sql)
		answers := r.ask()
		r.poll()
		if want := map[string]bool{"unrelated": unrelated, "d": d, "partly": false}; !maps.Equal(answers(), want) {
			t.Errorf("after %q, the answers are %v", sql, answers())
		}
	}
	expect("insert into t values (1)", true, true)
	r.after("", "", "1", "1")

	// However lately the catalog was looked at, a request has it looked at again.
	expect("alter table t alter v type bigint using 7", true, false)
	r.after("", "", "STALE", "STALE")
	expect("truncate t", true, false)
	r.after("", "", "INVALID STALE", "INVALID STALE")
	expect("alter table u disable trigger all", false, true)
	r.after("", "STALE", "", "")
	expect("select", false, true)
	if p := r.caches[0].progress(); !p.Followed.IsZero() || p.Trouble == "" {
		t.Errorf("a dataset without triggers reported %+v", p)
	}
	r.after("", "", "", "")
}

func TestAnAnswerWaitsForEveryPage(t *testing.T) {
	db := database(t, kinds)
	r := follow(t, db, unrelated())
	r.SetPageSize(2)
	exec(t, db, "insert into u select generate_series(1, 5)")
	answers := r.ask()
	for r.poll() {
		if len(answers()) > 0 {
			t.Fatalf("it answered after %q", r.caches[0].take())
		}
	}
	if told := r.caches[0].take(); len(told) != 5 || !answers()["unrelated"] {
		t.Errorf("it answered %v after %q", answers(), told)
	}
}

func TestACommitThatOutrunsAReverseQueryHidesNoEarlierOne(t *testing.T) {
	db := database(t, kinds+"create table sorts (id int, name text); insert into sorts values (1); alter table kinds add sort int default 1; insert into t values (5, 1)")
	r := follow(t, db, querying("d", intKey, "select s.name from t join kinds k on k.id = kind join sorts s on s.id = sort where t.id = key.id"))
	exec(t, db, "update sorts set name = 'new'")
	committed, answers := time.Now(), r.ask()
	for _, outrun := range []string{"update kinds set sort = 2", "update t set kind = 3"} {
		ok(t, r.PollAround(t.Context(), r.owner, func() { exec(t, db, outrun) }))
		if told := r.caches[0].take(); len(told)+len(answers()) > 0 {
			t.Fatalf("after %q, it told %q and answered %v", outrun, told, answers())
		}
	}
	r.poll()
	if rightAt, marked := r.caches[0].takeTimes()["5"]; !marked || rightAt.After(committed) || !answers()["d"] {
		t.Errorf("marked: %v, as right %v after the commit, with the answers %v", marked, rightAt.Sub(committed), answers())
	}
}

func TestAGapCountsFromTheLastLookAtTheCatalog(t *testing.T) {
	db := database(t, kinds)
	r := follow(t, db, unrelated())
	exec(t, db, "alter table u add note text")
	altered := time.Now()
	r.poll() // This one need not look at the catalog.
	ok(t, r.CatchUp(t.Context(), r.owner))
	if rightAt := r.caches[0].takeTimes()["STALE"]; rightAt.IsZero() || rightAt.After(altered) {
		t.Errorf("the DDL was at %v, and the values count as right at %v", altered, rightAt)
	}
}
