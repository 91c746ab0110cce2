package ranking_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
)

// unwatch makes the ranking one that only its ttl and refreshes keep up to date.
func (a *arcade) unwatch() { a.def.WatchAll, a.def.MaxLag = false, 0 }

// awaitTruth waits until game 1 is fresh and right.
func (a *arcade) awaitTruth(r *scoreReader) {
	a.t.Helper()
	a.until("a fresh and right board", func() bool {
		answer, err := r.Page(a.t.Context(), 1, 0, 1000)
		return err == nil && !answer.Stale && brief(answer) == brief(scoreAnswer{Size: answer.Size, Rows: a.truth(1)})
	})
}

func TestAnExpiredBoardIsServedWhileAJobBuildsIt(t *testing.T) {
	onEach(t, 3, func(t *testing.T, a *arcade) {
		a.unwatch()
		a.def.TTL = 300 * time.Millisecond
		a.start()
		r := a.remote()
		built := a.build(r, 1)
		testbed.Equal(t, "keys that never expire", len(a.boardKeys()), 2)
		a.exec("update scores set points = 9 where player = 1")
		a.until("the board to expire", func() bool { return a.data.Clock.Now() > built.Loaded.Add(2*built.TTL) })
		old := a.page(t.Context(), a.remote(), 1)
		testbed.Equal(t, "the expired board", []any{brief(old), old.Stale}, []any{"1:2 1:3 3:1 of 3", true})
		a.until("the new board", func() bool { return brief(a.page(t.Context(), r, 1)) == "1:1 2:2 2:3 of 3" })
	})
}

func TestChangesByHand(t *testing.T) {
	onEach(t, 3, func(t *testing.T, a *arcade) {
		a.unwatch()
		a.start()
		r, ctx := a.remote(), t.Context()
		testbed.Equal(t, "the default ttl in hours", int(a.build(r, 1).TTL.Hours()), 1)
		for i, c := range []struct {
			change func() error
			atOnce bool
		}{
			{func() error { return r.RefreshAndWait(ctx, 1) }, true},
			{func() error { return r.Invalidate(ctx, 1) }, true},
			{func() error { return r.InvalidateAll(ctx) }, true},
			{func() error { return r.Refresh(ctx, 1) }, false},
			{func() error { return r.RefreshAll(ctx) }, false},
		} {
			a.exec("update scores set points = $1 where player = $2", 10+i, 1+i%3)
			must(t, c.change())
			if c.atOnce {
				testbed.Equal(t, "the board after a change", a.page(ctx, r, 1).Rows, a.truth(1))
			}
			a.awaitTruth(r)
		}
		a.exec("update scores set points = 99 where player = 3")
		testbed.Equal(t, "the latest board", a.page(reader.Latest(ctx), r, 1).Rows, a.truth(1))

		must(t, r.Invalidate(ctx, 1))
		testbed.Equal(t, "the keys of an invalidated board", a.boardKeys(), nil)
	})
}

func TestLatestSeesEachCommitWithoutABuild(t *testing.T) {
	onEach(t, 5, func(t *testing.T, a *arcade) {
		a.start()
		r := a.remote()
		a.build(r, 1)
		unbuilt := 0
		for i := range 20 {
			built := a.header(1).Loaded
			a.exec("insert into scores values (1, $1, 3)", 1+i%5)
			testbed.Equal(t, "the latest board", a.page(reader.Latest(t.Context()), r, 1).Rows, a.truth(1))
			if a.header(1).Loaded == built {
				unbuilt++
			}
		}
		// A read builds the board only if the feed has not answered it in time.
		testbed.Equal(t, "some reads needed no build", unbuilt > 0, true)
	})
}

func TestRebuildsKeepToTheirBudget(t *testing.T) {
	a := newArcade(t, sandbox.Single, 3)
	a.rank(scoresQuery+" limit 100", "player", "score desc") // The limit hides the member from commits.
	a.def.Timeout, a.def.MaxLag = 2*time.Second, 200*time.Millisecond
	w := a.start()
	remote := a.remote()
	local, _ := a.builder()
	a.awaitTruth(remote)
	spent := func() int64 {
		state, err := a.data.State.Poll(t.Context())
		must(t, err)
		return int64(state.RebuildsFrom)
	}
	before := spent()
	a.exec("update scores set points = 9 where player = 1")
	a.awaitTruth(remote)
	testbed.Equal(t, "a rebuild is charged", spent() > before, true)

	must(t, a.data.State.SpendOnRebuild(t.Context(), time.Minute))
	builds := w.Counts.Of(dataset.KeyLoaded)
	a.exec("update scores set points = 20 where player = 2")
	a.until("the board to be late", func() bool {
		h := a.header(1)
		return a.data.State.Judge(&h, a.data.Clock.Now()).Late
	})
	var latest []func() (scoreAnswer, error)
	for _, r := range []*scoreReader{remote, local} {
		latest = append(latest, startPage(reader.Latest(t.Context()), r, 1))
		a.until("a stale answer", func() bool { return a.page(t.Context(), r, 1).Stale })
		testbed.Equal(t, "the old board", brief(a.page(t.Context(), r, 1)), "1:1 2:2 2:3 of 3")
	}
	for _, wait := range latest {
		if _, err := wait(); !errors.Is(err, reader.ErrUnavailable) {
			t.Fatalf("Latest got %v", err)
		}
	}
	testbed.Equal(t, "builds", w.Counts.Of(dataset.KeyLoaded), builds)

	// Neither an order nor a board that is not there waits for the budget.
	must(t, remote.RefreshAndWait(t.Context(), 1))
	testbed.Equal(t, "the refreshed board", a.page(t.Context(), remote, 1).Rows, a.truth(1))
	a.exec("insert into scores values (2, 1, 1)")
	testbed.Equal(t, "a new board", brief(a.page(t.Context(), remote, 2)), "1:1 of 1")
}

func TestAWaitForRedisIsNotChargedToTheBudget(t *testing.T) {
	a := newArcade(t, sandbox.Single, 3000) // Its query has to wait for the first pieces.
	a.unwatch()                             // So each read with Latest rebuilds the board.
	r, tap := a.builder()
	a.build(r, 1)
	rebuildsFrom := func() envelope.Time {
		state, err := a.data.State.Poll(t.Context())
		must(t, err)
		return state.RebuildsFrom
	}
	must(t, a.data.State.SpendOnRebuild(t.Context(), 3*time.Second)) // The next charge now moves that time by all of its worth.
	before, began := rebuildsFrom(), time.Now()

	hold := tap.HoldRequest(piece)
	wait := startPage(reader.Latest(t.Context()), r, 1)
	hold.Wait()
	const stall = 800 * time.Millisecond
	stalled := time.Now()
	a.until("Redis to have stalled", func() bool { return time.Since(stalled) > stall })
	hold.Release()
	_, err := wait()
	must(t, err)
	if charged, rest := rebuildsFrom().Sub(before)/fleet.RebuildRatio, time.Since(began)-stall; charged <= 0 || charged > rest+stall/2 {
		t.Errorf("the rebuild was charged %v, and took %v beside the stall", charged, rest)
	}
}

func TestTheBudgetIsATenthAfterABurst(t *testing.T) {
	a := newArcade(t, sandbox.Single, 1)
	pause := func(took time.Duration) time.Duration {
		must(t, a.data.State.SpendOnRebuild(t.Context(), took))
		state, err := a.data.State.Poll(t.Context())
		must(t, err)
		return state.RebuildsFrom.Sub(a.data.Clock.Now())
	}
	if wait := pause(2 * time.Second); wait > 0 {
		t.Errorf("the burst has a pause of %v", wait)
	}
	if wait := pause(100 * time.Second); wait < 800*time.Second || wait > 1000*time.Second {
		t.Errorf("100 s of builds have a pause of %v", wait)
	}
}

func TestWhatMarksWholeBoards(t *testing.T) {
	onEach(t, 3, func(_ *testing.T, a *arcade) {
		a.start()
		r := a.remote()
		for _, commit := range []string{
			"insert into scores select 1, 1, 1 from generate_series(1, 10001)",
			"alter table scores alter points type numeric; update scores set points = 1e6 where player = 2",
			"truncate scores; insert into scores values (1, 3, 3)",
		} {
			a.awaitTruth(r)
			a.exec(commit)
			a.wantLatest(r, 1)
		}
		a.awaitTruth(r)
		built := a.header(1)
		a.exec("insert into scores values (1, 2, 4)")
		a.wantMoved(r, 1, built)
	})
}

func TestAMoveThatHangsMarksTheBoard(t *testing.T) {
	a := newArcade(t, sandbox.Single, 3)
	a.def.MaxLag = 400 * time.Millisecond
	a.start()
	r := a.remote()
	a.awaitTruth(r)
	tx, err := a.db.Begin(t.Context())
	must(t, err)
	defer tx.Rollback(t.Context()) //nolint:errcheck // It has usually ended.
	_, err = tx.Exec(t.Context(), "lock table players")
	must(t, err)
	a.exec("update scores set points = 9 where player = 1")
	a.until("a stale answer", func() bool { return a.page(t.Context(), r, 1).Stale })
	must(t, tx.Rollback(t.Context()))
	a.awaitTruth(r)
}

func TestAChangeOfOrder(t *testing.T) {
	onEach(t, 4, func(t *testing.T, a *arcade) {
		a.start()
		r := a.remote()
		outdated, _ := a.builder()
		a.build(r, 1)
		a.exec("insert into scores select 2, player, points from scores")

		a.rank(scoresQuery, "player", "score")
		a.start()
		a.until("the new definition", func() bool {
			state, err := a.data.State.Poll(t.Context())
			return err == nil && len(state.Outdated) == 1
		})
		a.awaitFeed()
		a.exec("update scores set points = -1 where player = 3")
		const want = "1:3 2:1 3:2 4:4 of 4"
		a.until("the new order", func() bool { return brief(a.page(t.Context(), r, 1)) == want })
		testbed.Equal(t, "a board that an outdated process asks for", brief(a.page(t.Context(), outdated, 2)), want)
	})
}

func TestAReadThatNeedsANewColumnWaitsForIt(t *testing.T) {
	a := newArcade(t, sandbox.Single, 1)
	old := a.start()
	a.build(a.remote(), 1)
	old.Stop()
	a.rank("select *, 'gold' as medal from ("+scoresQuery+") as q", "player", "score desc")
	a.start()
	type awarded struct{ Medal string }
	answer, err := open[int64, int64](t, a.Client(reader.Config{}), dataset.Def[int64, awarded]{Name: "scores"}).Rank(t.Context(), 1, 1)
	must(t, err)
	testbed.Equal(t, "the row", answer.Rows[0].Value, awarded{"gold"})
}

func TestADatasetThatStopsBeingARanking(t *testing.T) {
	a := newArcade(t, sandbox.Single, 3)
	a.unwatch()
	w := a.start()
	a.build(a.remote(), 1)
	w.Stop()

	plain := dataset.Def[int64, string]{Name: "scores", Version: "2", Retain: time.Second}
	plain.Load = postgres.Load[int64, string](a.db, "select name from players where id = key.id")
	a.Worker(plain)
	r := testbed.For(a.Client(reader.Config{}), testbed.Remote(plain))
	a.until("the board to be swept while its key is read", func() bool {
		name, err := r.Get(t.Context(), 1)
		must(t, err)
		testbed.Equal(t, "the value", name, "player 1")
		return a.boardKeys() == nil
	})
}

func TestAnUnreadBoardIsSweptThoughItIsWritten(t *testing.T) {
	onEach(t, 3, func(t *testing.T, a *arcade) {
		a.def.Retain = 2 * time.Second
		a.exec("insert into scores values (2, 1, 1)")
		w := a.start()
		r := a.remote()
		a.build(r, 1)
		a.build(r, 2)
		a.until("the unread board to go", func() bool {
			a.exec("update scores set points = points + 1 where player = 1")
			a.page(t.Context(), r, 2)
			return !strings.Contains(strings.Join(a.boardKeys(), " "), "scores:1}")
		})
		testbed.Equal(t, "its envelope", a.Raw("scores:1"), "")
		a.awaitFeed()
		queries := w.Counts.Of(dataset.QueryDone)
		a.exec("update scores set points = 0 where game = 1")
		a.awaitFeed()
		testbed.Equal(t, "queries for later commits", w.Counts.Of(dataset.QueryDone), queries)
	})
}

func TestAFullRedisEvictsBoards(t *testing.T) {
	t.Parallel()
	a := newArcadeOn(t, sandboxtest.Redis(t, sandbox.RedisOptions{Args: []string{"--maxmemory", "16mb"}}), 1)
	a.rank("select n as player, key.id as score, repeat('x', 2000) as name from generate_series(1, 100) n", "player", "score")
	a.unwatch()
	w := a.start()
	r, game := a.remote(), int64(0)
	a.until("boards to be evicted", func() bool {
		game++
		_, _ = r.Page(t.Context(), game, 0, 0) // One may come while Redis is full.
		return w.Counts.Of(dataset.KeyEvicted) > 0
	})
	a.until("their members to go with them", func() bool { return len(a.boardKeys()) == 2*len(a.Keys("scores:*")) })
	for earlier := range game {
		a.until("an evicted board to be built again", func() bool {
			answer, err := r.Rank(t.Context(), earlier+1, 100)
			return err == nil && answer.Size == 100
		})
	}
}

func TestAnEmptyBoardLeavesNothingOnceItsMarkerHasGone(t *testing.T) {
	a := newArcade(t, sandbox.Single, 1)
	a.unwatch()
	a.def.NullTTL = time.Second
	a.start()
	testbed.Equal(t, "the size", a.page(t.Context(), a.remote(), 2).Size, 0)
	// Its note would otherwise expire by itself, long after the marker.
	a.RDB.Persist(t.Context(), a.Prefix+"everwarm:board:{"+a.Prefix+"scores:2}:rows")
	a.until("the board's keys to go", func() bool { return len(a.Keys("everwarm:board:*")) == 0 })
}

func TestABoardThatRedisHasLostIsBuiltAgain(t *testing.T) {
	onEach(t, 3, func(t *testing.T, a *arcade) {
		a.start()
		r := a.remote()
		board := a.Prefix + "everwarm:board:{" + a.Prefix + "scores:1}:"
		for _, lost := range [][]string{{board + "rows"}, {board + "order"}, {board + "rows", board + "order", a.Prefix + "scores:1"}} {
			a.build(r, 1)
			must(t, a.RDB.Del(t.Context(), lost...).Err())
			answer, err := r.Rank(t.Context(), 1, 1)
			must(t, err)
			testbed.Equal(t, "the rank", brief(answer), "3:1 of 3")
		}
	})
}

func TestOutages(t *testing.T) {
	a := newArcade(t, sandbox.Single, 3)
	w := a.start()
	r, tap := a.builder()
	a.build(r, 1)
	a.until("the page to be cached", func() bool { return a.page(t.Context(), r, 1).Source == reader.FromLocal })

	tap.Break()
	a.exec("update scores set points = 9 where player = 1")
	a.until("the page to be stale", func() bool { return a.page(t.Context(), r, 1).Stale })
	testbed.Equal(t, "the page without Redis", brief(a.page(t.Context(), r, 1)), "1:2 1:3 3:1 of 3")
	_, rankErr := r.Rank(t.Context(), 1, 1)
	_, latestErr := r.Page(reader.Latest(t.Context()), 1, 0, 1000)
	_, coldErr := r.Page(t.Context(), 2, 0, 1)
	for _, err := range []error{rankErr, latestErr, coldErr} {
		if !errors.Is(err, reader.ErrUnavailable) {
			t.Errorf("without Redis: %v", err)
		}
	}
	tap.Mend()
	a.awaitTruth(r)

	w.Stop()
	remote := a.remote()
	a.until("the silent feed to be noticed", func() bool { return a.page(t.Context(), remote, 1).Stale })
	answer, err := remote.Rank(t.Context(), 1, 1)
	must(t, err)
	testbed.Equal(t, "a rank without a refresher", brief(answer), "1:1 of 3")
}

func TestSchedulesAndFilters(t *testing.T) {
	a := newArcade(t, sandbox.Single, 3)
	a.def.KeysQuery = "select distinct game from scores"
	a.def.Schedule, a.def.Bloom = "@every 1h", &dataset.Bloom{}
	a.start()
	a.until("the schedule to build the board", func() bool { return a.header(1).Loaded != 0 })
	r, game := a.remote(), int64(100)
	a.until("the filter to answer", func() bool {
		game++
		return a.page(t.Context(), r, game).Source == reader.FromFilter
	})
	a.exec("insert into scores values ($1, 2, 1)", game)
	a.wantLatest(r, game)
	testbed.Equal(t, "the new board", a.page(t.Context(), a.remote(), game).Size, 1)
}
