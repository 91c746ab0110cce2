package ranking_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestCommitsMoveMembers(t *testing.T) {
	// Each names its member and joins its tables in another way.
	for name, query := range map[string]string{
		"by the scores": scoresQuery,
		"by the players": `
			select p.id as player, p.name, sum(s.points) as score
			from players p join scores s on s.player = p.id where s.game = key.id group by p.id`,
		"through a subquery": `
			select id as player, name, score from players,
				(select player, sum(points) as score from scores where game = key.id group by player) as sums where sums.player = id`,
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, 10, func(_ *testing.T, a *arcade) {
				a.rank(query, "player", "score desc")
				a.exec("insert into scores values (2, 1, 5)")
				a.start()
				r := a.remote()
				first, second := a.build(r, 1), a.build(r, 2)
				for _, commit := range []string{
					"insert into scores values (1, 1, 100)",
					"update scores set points = -7 where player = 10",
					"insert into players values (11, 'new'); insert into scores values (1, 11, 3)",
					"delete from scores where player = 4",
					"update scores set game = 2 where player = 6",
					"update scores set player = 2 where player = 9",
					"update players set name = 'renamed' where id = 1",
					"delete from players where id = 7",
					"delete from scores where game = 2",
					"insert into scores values (2, 3, 1)",
				} {
					a.exec(commit)
					a.wantMoved(r, 1, first)
					a.wantMoved(r, 2, second)
				}
			})
		})
	}
}

func TestACommitThatNamesNoBoardMovesItsMemberInAll(t *testing.T) {
	onEach(t, 5, func(_ *testing.T, a *arcade) {
		a.rank(`select p.id as player, p.name, (select coalesce(sum(points), 0) from scores where player = p.id and game = key.id) as score
			from players p`, "player", "score desc")
		a.exec("insert into scores select 2, id, 9 - id from players")
		a.start()
		r := a.remote()
		first, second := a.build(r, 1), a.build(r, 2)
		a.exec("update players set name = 'renamed' where id = 3; delete from players where id = 4")
		a.exec("insert into scores values (2, 5, 50)")
		a.wantMoved(r, 1, first)
		a.wantMoved(r, 2, second)
	})
}

func TestAPageDoesNotGoBackBehindARank(t *testing.T) {
	a := newArcade(t, sandbox.Single, 3)
	a.unwatch()
	a.start()
	r := a.remote()
	a.build(r, 1)
	a.until("the page to be cached", func() bool { return a.page(t.Context(), r, 1).Source == reader.FromLocal })

	// This process has another channel, so the reader hears nothing of its move.
	mover := a.Process().Open(a.def)
	mover.Topic.Channel += ":lost"
	a.exec("update scores set points = 9 where player = 1")
	must(t, mover.MoveMembers(t.Context(), map[string][]string{"1": {"1"}}, 0, time.Now().Add(time.Minute)))
	answer, err := r.Rank(t.Context(), 1, 1)
	must(t, err)
	testbed.Equal(t, "the rank", brief(answer), "1:1 of 3")
	testbed.Equal(t, "the page after it", brief(a.page(t.Context(), r, 1)), "1:1 2:2 2:3 of 3")
}

func TestACommitToAnEvictedBoardEndsItsCachedPages(t *testing.T) {
	onEach(t, 3, func(t *testing.T, a *arcade) {
		a.start()
		client := a.Client(reader.Config{})
		r := open[int64, int64](t, client, testbed.Remote(a.def))
		a.build(r, 1)
		a.until("the page to be cached", func() bool { return a.page(t.Context(), r, 1).Source == reader.FromLocal })
		var heard atomic.Bool
		seal.Open(client.Client).Process.Named("scores").Topic.Listen(notify.Listener{Changed: func(all []notify.Announcement) {
			if all[0].Kind == notify.Removed {
				heard.Store(true)
			}
		}})

		must(t, a.RDB.Del(t.Context(), a.Prefix+"scores:1").Err())
		a.exec("update scores set points = 9 where player = 1; insert into scores values (2, 1, 1)")
		a.until("the announcement", heard.Load)
		testbed.Equal(t, "the page", brief(a.page(t.Context(), r, 1)), "1:1 2:2 2:3 of 3")
	})
}

func TestAMemberThatFailsTheQueryMarksOnlyItsBoard(t *testing.T) {
	a := newArcade(t, sandbox.Single, 4)
	a.rank("select player, '' as name, points + 0 / (points + 1) as score from scores where game = key.id", "player", "score desc")
	a.exec("insert into scores select 2, player, points from scores")
	a.start()
	r := a.remote()
	built := a.build(r, 1)
	a.build(r, 2)
	a.exec("update scores set points = case when (game, player) = (2, 3) then -1 else 10 - player end")
	a.awaitFeed()
	h := a.header(1)
	testbed.Equal(t, "board 1 is as it was loaded", []any{h.Loaded, h.Marked, h.Generation}, []any{built.Loaded, false, a.data.State.Generation().Current})
	testbed.Equal(t, "board 2 is marked", a.header(2).Marked, true)
	a.until("the moves in board 1", func() bool { return brief(a.page(t.Context(), r, 1)) == "1:1 2:2 3:3 4:4 of 4" })
}

func TestABoardWithoutAKey(t *testing.T) {
	a := newArcade(t, sandbox.Single, 4)
	a.rank("select player, sum(points) as score, '' as name from scores group by player", "player", "score desc")
	def := postgres.Define(a.db, dataset.Def[struct{}, score]{Name: "scores", Query: a.def.Query, Ranking: a.def.Ranking, WatchAll: true, MaxLag: a.def.MaxLag})
	a.launch(a.RDB, def)
	a.awaitFeed()
	r := open[struct{}, int64](t, a.Client(reader.Config{}), testbed.Remote(def))
	_, err := r.Page(t.Context(), struct{}{}, 0, 1)
	must(t, err)
	built := a.Header("scores:")
	a.exec("insert into scores values (7, 1, 100)")
	a.awaitFeed()
	answer, err := r.Rank(t.Context(), struct{}{}, 1)
	must(t, err)
	testbed.Equal(t, "the rank", brief(answer), "1:1 of 4")
	testbed.Equal(t, "the board's load", a.Header("scores:").Loaded, built.Loaded)
}

func TestTheFirstMemberOfAnEmptyBoard(t *testing.T) {
	onEach(t, 3, func(t *testing.T, a *arcade) {
		a.start()
		r := a.remote()
		testbed.Equal(t, "the empty board is absent", a.build(r, 2).Absent, true)
		testbed.Equal(t, "its lasting keys", a.boardKeys(), nil)
		a.exec("insert into scores values (2, 3, 1)")
		a.until("the first member", func() bool { return brief(a.page(t.Context(), r, 2)) == "1:3 of 1" })
	})
}

func TestCommitsToABoardThatIsNotCachedRunNoQuery(t *testing.T) {
	a := newArcade(t, sandbox.Single, 3)
	w := a.start()
	a.exec("update scores set points = 9")
	a.awaitFeed()
	testbed.Equal(t, "queries", w.Counts.Of(dataset.QueryDone), 0)
	testbed.Equal(t, "keys", a.Keys("everwarm:board:*"), nil)
}
