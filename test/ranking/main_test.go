// Package ranking_test checks rankings from outside: their answers, how commits move their
// members, how they are built, and that they are datasets like the others.
package ranking_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/ranking"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

var servers testbed.Servers

var must = testbed.Must

func TestMain(m *testing.M) { servers.Main(m) }

type score struct {
	Player int64
	Name   string
	Score  int64
}

type (
	scoreReader = ranking.Reader[int64, int64, score]
	scoreAnswer = ranking.Answer[score]
)

const scoresQuery = `
	select s.player, p.name, sum(s.points) as score
	from scores s join players p on p.id = s.player
	where s.game = key.id group by s.player, p.name`

// arcade is a fleet, and a database of its own with players and their scores. Change def before start.
type arcade struct {
	*testbed.Fleet
	db  *pgxpool.Pool
	def dataset.Def[int64, score]

	t    *testing.T
	data *engine.Dataset // the view of a process that only looks on
}

// newArcade has game 1, in which player n has n/2 points. So all but the first and the last tie with another.
func newArcade(t *testing.T, topology sandbox.Topology, players int) *arcade {
	t.Parallel()
	return newArcadeOn(t, servers.Redis(t, topology), players)
}

func newArcadeOn(t *testing.T, server *sandbox.Redis, players int) *arcade {
	a := &arcade{Fleet: testbed.New(t, server), t: t}
	url, err := servers.Postgres(t).NewDatabase(t.Context())
	must(t, err)
	a.db, err = postgres.Open(t.Context(), url, 5)
	must(t, err)
	t.Cleanup(a.db.Close)
	a.exec(fmt.Sprintf(`
		create table players (id bigint primary key, name text not null);
		create table scores (game int not null, player bigint not null, points int not null);
		insert into players select n, 'player ' || n from generate_series(1, %d) n;
		insert into scores select 1, id, id / 2 from players;
		create index on scores (player, game); create index on scores (game); analyze`, players))
	// A slow machine must not make a move so late that its board is marked instead.
	a.def = dataset.Def[int64, score]{Name: "scores", WatchAll: true, NullTTL: time.Hour, MaxLag: 2 * time.Second}
	a.rank(scoresQuery, "player", "score desc")
	a.data = a.Process().Open(testbed.Remote(a.def))
	a.data.State.Follow() // As a reader does. Otherwise awaitFeed's first look at the masters is its last, even if it fails.
	return a
}

// onEach runs a test on one Redis and on a cluster.
func onEach(t *testing.T, players int, test func(*testing.T, *arcade)) {
	t.Parallel()
	for _, topology := range []sandbox.Topology{sandbox.Single, sandbox.Cluster} {
		t.Run(string(topology), func(t *testing.T) { test(t, newArcade(t, topology, players)) })
	}
}

func (a *arcade) rank(query, member, order string) {
	a.def.Query, a.def.Ranking = query, &dataset.Ranking{Member: member, Order: order}
	a.def = postgres.Define(a.db, a.def)
}

func (a *arcade) exec(sql string, args ...any) {
	a.t.Helper()
	_, err := a.db.Exec(context.Background(), sql, args...)
	must(a.t, err)
}

func (a *arcade) until(what string, done func() bool) {
	a.t.Helper()
	sandboxtest.Eventually(a.t, what, done)
}

// start installs the feed, starts a worker, and waits for the marks with which a feed begins.
func (a *arcade) start() *testbed.Worker {
	a.t.Helper()
	w := a.launch(sandboxtest.Client(a.t, a.Redis), a.def)
	if a.def.WatchAll {
		a.awaitFeed()
	}
	return w
}

// launch is start without the wait for the feed.
func (a *arcade) launch(rdb redis.UniversalClient, source dataset.Source) *testbed.Worker {
	a.t.Helper()
	feed, err := postgres.NewFeed(a.db, "")
	must(a.t, err)
	must(a.t, feed.Install(a.t.Context(), source))
	return a.WorkerOn(rdb, worker.Config{Feed: feed}, source)
}

// awaitFeed returns when every earlier commit has reached its boards.
func (a *arcade) awaitFeed() {
	a.t.Helper()
	a.until("the change feed", func() bool {
		_, err := a.data.State.Poll(a.t.Context())
		return err == nil && a.data.Process.Polls.AwaitFeed(a.t.Context(), a.data.State, time.Now())
	})
}

// remote returns the reader of a new process that has no loader.
func (a *arcade) remote() *scoreReader {
	return open[int64, int64](a.t, a.Client(reader.Config{}), testbed.Remote(a.def))
}

func open[K, M comparable, V any](t *testing.T, client *testbed.Client, def dataset.Def[K, V]) *ranking.Reader[K, M, V] {
	t.Helper()
	r, err := ranking.For[K, M](client.Client, def)
	must(t, err)
	return r
}

func (a *arcade) page(ctx context.Context, r *scoreReader, game int64) scoreAnswer {
	a.t.Helper()
	answer, err := r.Page(ctx, game, 0, 1000)
	must(a.t, err)
	return answer
}

// build reads a board, and waits until its envelope is stored.
func (a *arcade) build(r *scoreReader, game int64) envelope.Header {
	a.t.Helper()
	a.page(a.t.Context(), r, game)
	a.until("the board's envelope", func() bool { return a.header(game).Loaded != 0 })
	return a.header(game)
}

func (a *arcade) header(game int64) envelope.Header {
	return a.Header("scores:" + strconv.FormatInt(game, 10))
}

// boardKeys returns the Redis keys that hold members, without those that soon expire.
func (a *arcade) boardKeys() (keys []string) {
	for _, key := range a.Keys("everwarm:board:*") {
		if a.RDB.PTTL(a.t.Context(), a.Prefix+key).Val() == -1 {
			keys = append(keys, key)
		}
	}
	return keys
}

// truth returns the first 1,000 rows of a game, as Postgres ranks them.
func (a *arcade) truth(game int64) []ranking.Row[score] {
	a.t.Helper()
	rows, _ := a.db.Query(a.t.Context(), `
		select rank() over (order by score desc), q.* from (select $1::int as id) as key, lateral (`+scoresQuery+`) as q
		order by 1, player limit 1000`, pgx.QueryExecModeExec, game)
	all, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (r ranking.Row[score], err error) {
		return r, row.Scan(&r.Rank, &r.Value.Player, &r.Value.Name, &r.Value.Score)
	})
	must(a.t, err)
	return all
}

// wantLatest checks a board against Postgres, after every commit so far.
func (a *arcade) wantLatest(r *scoreReader, game int64) {
	a.t.Helper()
	a.awaitFeed()
	testbed.Equal(a.t, "the board", a.page(reader.Latest(a.t.Context()), r, game).Rows, a.truth(game))
}

// wantMoved checks that every commit so far has reached a board without a mark or a build, and that ordinary reads then show it.
func (a *arcade) wantMoved(r *scoreReader, game int64, built envelope.Header) {
	a.t.Helper()
	a.awaitFeed()
	if h := a.header(game); h.Loaded != built.Loaded || h.Marked || h.Generation != a.data.State.Generation().Current {
		a.t.Fatalf("board %d was marked or built again: %+v, and before %+v", game, h, built)
	}
	want := fmt.Sprint(a.truth(game))
	a.until("the board to be "+want[:min(len(want), 300)], func() bool { return fmt.Sprint(a.page(a.t.Context(), r, game).Rows) == want })
}

// brief writes rows as rank:player.
func brief(answer scoreAnswer) string {
	var rows []string
	for _, row := range answer.Rows {
		rows = append(rows, fmt.Sprintf("%d:%d", row.Rank, row.Value.Player))
	}
	return fmt.Sprintf("%s of %d", strings.Join(rows, " "), answer.Size)
}
