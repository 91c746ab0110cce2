package ranking_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/ranking"
	"github.com/everwarm/everwarm/pkg/reader"
)

// piece is in the round trips that add rows to a successor, and in no other: the share of maxmemory that they may fill.
const piece = "0.9"

// builder returns a reader that has the loader, in a process whose round trips the test controls.
func (a *arcade) builder() (*scoreReader, *testbed.Tap) {
	tap := a.Tap()
	return open[int64, int64](a.t, a.ClientOn(tap.UniversalClient, reader.Config{}), a.def), tap
}

func startPage(ctx context.Context, r *scoreReader, game int64) func() (scoreAnswer, error) {
	return testbed.Start(func() (scoreAnswer, error) { return r.Page(ctx, game, 0, 1000) })
}

func TestCommitsDuringABuildAreKept(t *testing.T) {
	onEach(t, 1200, func(t *testing.T, a *arcade) {
		a.exec(longNames)
		a.start()
		r, pause := a.pausingBuilder(1200)
		first := startPage(t.Context(), r, 1)
		pause.await()
		// Some of these are in the piece that has been added, and the others are yet to come.
		a.exec("update scores set points = 5000 - player where player % 29 = 0")
		a.exec("delete from scores where player % 43 = 0")
		a.exec("insert into players values (0, 'new'); insert into scores values (1, 0, 9999)")
		a.awaitFeed()
		pause.end()
		answer, err := first()
		must(t, err)
		testbed.Equal(t, "the first answer", answer.Rows, a.truth(1))
		a.wantMoved(r, 1, a.build(r, 1))
	})
}

func TestACommitJustAfterAnEmptyBuild(t *testing.T) {
	a := newArcade(t, sandbox.Single, 1)
	a.start()
	r, tap := a.builder()
	hold := tap.HoldRequest("ew1") // The absent marker is about to be stored.
	a.page(t.Context(), r, 2)
	hold.Wait()
	a.exec("insert into scores values (2, 1, 1)")
	a.awaitFeed()
	hold.Release()
	testbed.Equal(t, "the board", brief(a.page(t.Context(), r, 2)), "1:1 of 1")
}

func TestACommitMarksABoardOfAnotherLayoutButNotItsBuild(t *testing.T) {
	a := newArcade(t, sandbox.Single, 1200)
	a.exec(longNames)
	old := a.start()
	a.build(a.remote(), 1)
	old.Stop()
	a.rank(scoresQuery, "player", "score desc, player")
	a.start()
	r, pause := a.pausingBuilder(1200)
	rebuilt := testbed.Start(func() (struct{}, error) { return struct{}{}, r.RefreshAndWait(t.Context(), 1) })
	pause.await()
	a.exec("update scores set points = 9999 where player = 1")
	a.awaitFeed()
	testbed.Equal(t, "the old board lags", a.header(1).LagFrom != 0, true)
	pause.end()
	_, err := rebuilt()
	must(t, err)
	answer, err := r.Rank(t.Context(), 1, 1)
	must(t, err)
	testbed.Equal(t, "the new board", []any{brief(answer), a.header(1).Marked}, []any{"1:1 of 1200", false})
}

func TestAMoveThatABuildHasOvertakenIsRepeated(t *testing.T) {
	a := newArcade(t, sandbox.Single, 3)
	a.def.Unwatched = []string{"players"}
	tap := a.Tap()
	feed := a.startUnvouched(tap)
	r, _ := a.builder()
	a.until("a fresh board", func() bool { return !a.page(t.Context(), r, 1).Stale && a.header(1).Loaded != 0 })

	hold := tap.HoldRequest("player 1") // The move has read the old name.
	a.exec("update scores set points = 50 where player = 1")
	hold.Wait()
	a.exec("update players set name = 'renamed' where id = 1")
	must(t, r.RefreshAndWait(t.Context(), 1))
	hold.Release()
	feed()
	answer, err := r.Rank(t.Context(), 1, 1)
	must(t, err)
	testbed.Equal(t, "the row", answer.Rows[0].Value, score{1, "renamed", 50})
}

// startUnvouched starts a worker for a dataset with unwatched tables, for which the feed never vouches. It returns what awaitFeed would do.
func (a *arcade) startUnvouched(tap *testbed.Tap) (awaitFeed func()) {
	a.launch(tap.UniversalClient, a.def)
	awaitFeed = func() {
		since := a.data.Clock.Now()
		a.until("the change feed", func() bool {
			state, err := a.data.State.Poll(a.t.Context())
			return err == nil && state.CaughtUp > since
		})
	}
	awaitFeed()
	return awaitFeed
}

func TestTheFleetBuildsABoardOnce(t *testing.T) {
	onEach(t, 1200, func(t *testing.T, a *arcade) {
		counts := []*testbed.Counts{a.start().Counts, a.start().Counts}
		var readers []*scoreReader
		for _, def := range []dataset.Def[int64, score]{a.def, a.def, testbed.Remote(a.def), testbed.Remote(a.def)} {
			client := a.Client(reader.Config{})
			readers, counts = append(readers, open[int64, int64](t, client, def)), append(counts, client.Counts)
		}
		var reads sync.WaitGroup
		for i := range 40 {
			reads.Go(func() {
				if answer, err := readers[i%4].Rank(t.Context(), 1, int64(i+1)); err != nil || answer.Size != 1200 {
					t.Errorf("%s, %v", brief(answer), err)
				}
			})
		}
		reads.Wait()
		builds := 0
		for _, c := range counts {
			builds += c.Of(dataset.QueryDone)
		}
		testbed.Equal(t, "builds", builds, 1)
	})
}

func TestTimeoutLimitsEachPieceOfABuild(t *testing.T) {
	a := newArcade(t, sandbox.Single, 1)
	// Each 5,000 rows take a fifth of the timeout, and all of them more than the whole.
	a.rank(`select n as player, n as score, case when n % 5000 = 1 then pg_sleep(0.4)::text else '' end as name
		from generate_series(1, 30000) n where n >= key.id`, "player", "score desc")
	a.unwatch()
	a.def.Timeout = 2 * time.Second
	a.exec("alter database " + a.db.Config().ConnConfig.Database + " set statement_timeout = '2s'")
	a.db.Reset()
	w := a.Worker(a.def)
	r := a.remote()
	_, err := r.Page(t.Context(), 1, 0, 1)
	testbed.Equal(t, "the first read is unavailable", errors.Is(err, reader.ErrUnavailable), true)
	must(t, r.RefreshAndWait(t.Context(), 1))
	testbed.Equal(t, "its size", a.page(t.Context(), r, 1).Size, 30000)
	testbed.Equal(t, "failed builds", w.Counts.Of(dataset.QueryFailed), 0)
}

func TestABuildThatLosesAPieceStartsAgain(t *testing.T) {
	for _, lost := range []string{"next:rows", "next:order", "build"} {
		t.Run(lost, func(t *testing.T) {
			a := newArcade(t, sandbox.Single, 1200)
			a.start()
			r, tap := a.builder()
			hold := tap.HoldReply(piece)
			first := startPage(t.Context(), r, 1)
			hold.Wait()
			testbed.Equal(t, "keys removed", a.RDB.Del(t.Context(), a.Prefix+"everwarm:board:{"+a.Prefix+"scores:1}:"+lost).Val(), 1)
			hold.Release()
			answer, err := first()
			must(t, err)
			testbed.Equal(t, "the size", answer.Size, 1200)
		})
	}
}

func TestRoundTripsThatAreSentTwice(t *testing.T) {
	a := newArcade(t, sandbox.Single, 1200)
	a.start()
	r, tap := a.builder()
	tap.Around(func(trip testbed.Trip, send func() error) error {
		if trip.Has(piece) {
			_ = send()
		}
		return send()
	})
	testbed.Equal(t, "the board", a.page(t.Context(), r, 1).Rows, a.truth(1))
}

func TestRowsThatNoBoardCanHold(t *testing.T) {
	for want, spoil := range map[string]string{
		`member "1" has more than one row`:                              "insert into scores values (1, 1, 0)", // in another piece
		`member "600" has more than one row`:                            "insert into scores values (1, 600, 0)",
		`the column "player", is NULL`:                                  "alter table scores alter player drop not null; insert into scores values (1, null, 0)",
		`member "9": its row takes 20007 bytes, and the limit is 16 KB`: "update players set name = repeat('x', 20000) where id = 9",
	} {
		t.Run(want, func(t *testing.T) {
			a := newArcade(t, sandbox.Single, 600)
			a.rank("select player, points as score, (select name from players where id = player) from scores where game = key.id", "player", "score desc")
			a.exec(spoil + "; insert into scores values (2, 1, 1)")
			a.start()
			r := a.remote()
			other := startPage(t.Context(), r, 2)
			if _, err := r.Page(t.Context(), 1, 0, 1); !errors.Is(err, reader.ErrUnavailable) || !strings.Contains(err.Error(), want) {
				t.Fatalf("got %v", err)
			}
			answer, err := other()
			must(t, err)
			testbed.Equal(t, "another board", brief(answer), "1:1 of 1")
			testbed.Equal(t, "the keys of boards", len(a.boardKeys()), 2)

			a.exec("delete from scores where player is null or player = 9 or player in (1, 600) and points = 0")
			a.awaitTruth(r)
		})
	}
}

func TestACommitThatRepeatsAMember(t *testing.T) {
	a := newArcade(t, sandbox.Single, 3)
	a.rank("select player, points as score, '' as name from scores where game = key.id", "player", "score desc")
	a.start()
	r := a.remote()
	a.build(r, 1)
	a.exec("insert into scores values (1, 2, 7)")
	a.awaitFeed()
	if _, err := r.Page(reader.Latest(t.Context()), 1, 0, 9); err == nil || !strings.Contains(err.Error(), `member "2" has more than one row`) {
		t.Fatalf("the latest board: %v", err)
	}
	old := a.page(t.Context(), r, 1)
	testbed.Equal(t, "the old board", []any{brief(old), old.Stale}, []any{"1:2 1:3 3:1 of 3", true})

	a.exec("delete from scores where player = 2 and points = 1")
	a.until("the mended board", func() bool {
		answer := a.page(t.Context(), r, 1)
		return !answer.Stale && brief(answer) == "1:2 2:3 3:1 of 3"
	})
}

func TestWrongSettings(t *testing.T) {
	a := newArcade(t, sandbox.Single, 1)
	a.unwatch()
	for _, c := range []struct{ member, order, want string }{
		{"", "score", "Ranking.Member: \"\" is not the name"},
		{"player, name", "score", "Ranking.Member"},
		{"player", "", "Ranking.Order"},
		{"player", "score desc,", "Ranking.Order"},
		{"player", "score + 1", "an expression must be a column of the query"},
		{"player", "score nulls first", "NULLs always come last"},
		{"player", "a, b, c, d, e", "it has 5 columns, and the limit is 4"},
		{"nobody", "score", `the query has no column "nobody"; its columns are "player", "name", "score", "Mean", "flag", "code"`},
		{"player", "mean", `Ranking.Order: the query has no column "mean"`},
		{"player", "score, name", `column "name" is text, whose order depends on a collation`},
		{"player", "flag", `column "flag" is boolean; order by integers`},
		{`"Mean"`, "score", `column "Mean" is numeric, and a member is an integer, text or a UUID`},
		{"code", "score", `column "code" is bpchar, whose values have several spellings; cast it to text`},
		{" PLAYER ", `"Mean" DESC NULLS LAST , Score asc`, ""},
	} {
		a.def.Name += "x"
		a.rank(`select *, 1.5 as "Mean", true as flag, 'a'::char(2) as code from (`+scoresQuery+`) as q; -- The end.`, c.member, c.order)
		r, err := ranking.For[int64, int64](a.Client(reader.Config{}).Client, a.def)
		if err == nil {
			_, err = r.Page(t.Context(), 1, 0, 1)
		}
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("member %q and order %q: got %v, want %q", c.member, c.order, err, c.want)
		}
	}
	for want, spoil := range map[string]func(*dataset.Def[int64, score]){
		"Ranking: has no database": func(d *dataset.Def[int64, score]) {
			*d = dataset.Def[int64, score]{Name: d.Name, Query: d.Query, Ranking: d.Ranking}
		},
		"Load: has no effect": func(d *dataset.Def[int64, score]) {
			d.Load = func(context.Context, []int64) (map[int64]score, error) { return nil, nil }
		},
		"Fallback: has no effect": func(d *dataset.Def[int64, score]) {
			d.Fallback = func(context.Context, int64) (score, error) { return score{}, nil }
		},
	} {
		def := a.def
		spoil(&def)
		if _, err := ranking.For[int64, int64](a.Client(reader.Config{}).Client, def); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestABoardThatWouldFillRedisIsRefused(t *testing.T) {
	for _, policy := range []string{"noeviction", "allkeys-lru"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			server := sandboxtest.Redis(t, sandbox.RedisOptions{Args: []string{"--maxmemory", "8mb", "--maxmemory-policy", policy}})
			a := newArcadeOn(t, server, 1)
			a.rank("select n as player, n as score, repeat('x', 2000) as name from generate_series(1, key.id) n", "player", "score")
			a.unwatch()
			w := a.Worker(a.def)
			r := a.remote()
			small := a.build(r, 10)
			if _, err := r.Page(t.Context(), 9000, 0, 1); err == nil || !strings.Contains(err.Error(), "does not fit under Redis's maxmemory") {
				t.Fatalf("got %v", err)
			}
			testbed.Equal(t, "the keys of boards", len(a.boardKeys()), 2)
			testbed.Equal(t, "the other board's load", a.header(10).Loaded, small.Loaded)
			testbed.Equal(t, "evicted keys", w.Counts.Of(dataset.KeyEvicted), 0)
			stats := a.RDB.Info(t.Context(), "all").Val()
			if strings.Contains(stats, "errorstat_OOM") || !strings.Contains(stats, "evicted_keys:0\r") {
				t.Errorf("Redis has been full:\n%s", stats)
			}
		})
	}
}
