package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/ranking"
	"github.com/everwarm/everwarm/pkg/reader"
)

const rankingSettings = `query: "select s.player, p.name, sum(s.points) as score, max(s.at) as reached ` +
	`from scores s join players p on p.id = s.player where s.game = key.id group by s.player, p.name", ` +
	`ranking: {member: player, order: "score desc, reached"}, watch: true`

type playerScore struct {
	Player  int64
	Name    string
	Score   int64
	Reached time.Time
}

// timeBuild reports how long the boards take to get into Redis, and what they take there.
func (a arena) timeBuild(t *trial, build func()) {
	server := t.redis()
	before, start := t.info(server, "memory", "used_memory"), time.Now()
	build()
	t.report(buildTime, time.Since(start).Seconds())
	t.report(bytesPerMember, (t.info(server, "memory", "used_memory")-before)/float64(a.boards*a.members))
}

// rankedByUs has a refresher build the boards as they are first read.
func rankedByUs(t *trial, a arena, _ database) scoreboard {
	member := t.refresher(rankingSettings).start()
	t.awaitFeed()
	client := openClient(t.redis(), reader.Config{})
	t.closeLater(client)
	r := must(ranking.For[int64, int64](client, dataset.Def[int64, playerScore]{Name: datasetName}))
	reportSlowest := t.watchSlowLog()
	a.timeBuild(t, func() {
		t.each(a.boards, func(ctx context.Context, game int64) {
			// A read waits only for the dataset's timeout, and the largest board takes longer.
			await("the board", 10*time.Minute, func() bool {
				_, err := r.Page(ctx, game, 0, 0)
				return !errors.Is(err, reader.ErrUnavailable)
			})
		})
	})
	reportSlowest()
	rows := func(want int) func(ranking.Answer[playerScore], error) []ranking.Row[playerScore] {
		return func(answer ranking.Answer[playerScore], err error) []ranking.Row[playerScore] {
			if err != nil || answer.Stale || answer.Size != a.members || len(answer.Rows) < want {
				check(fmt.Errorf("a stale or short answer, of %d rows of %d: %w", len(answer.Rows), answer.Size, err))
			}
			return answer.Rows
		}
	}
	one, hundred := rows(1), rows(100)
	return scoreboard{
		follows: true,
		rank: func(ctx context.Context, game, player int64) int64 {
			row := one(r.Rank(ctx, game, player))[0]
			if row.Value.Player != player {
				misread(player, nil)
			}
			return row.Value.Score
		},
		top:    func(ctx context.Context, game int64) { hundred(r.Page(ctx, game, 0, 100)) },
		around: func(ctx context.Context, game, player int64) { one(r.Around(ctx, game, player, 5)) },
		friends: func(ctx context.Context, game, player int64) {
			friends := make([]int64, 20)
			for i := range friends {
				friends[i] = a.player(game, (player+int64(i)*7919)%int64(a.members))
			}
			one(r.Among(ctx, game, friends))
		},
		done: func() { t.report(refresherPeak, member.peakMB()) },
	}
}

// rankedByHand keeps a sorted set for each game, and writes each score twice. It has no rows, no ties and one order column.
func rankedByHand(t *trial, a arena, db database) scoreboard {
	client := redis.NewClient(t.redisOptions())
	t.closeLater(client)
	// This kind of pipelining lets a caller's two commands share a round trip, which is nearly twice as fast as the other.
	rdb := must(client.AsyncAutoPipeline())
	a.timeBuild(t, func() {
		rows, _ := db.Query(t.ctx, "select game, player, points from scores") // which also holds Query's error
		var game, player, points, filling int64
		var members []redis.Z
		flush := func() {
			check(client.ZAdd(t.ctx, decimal(filling), members...).Err())
			members = nil
		}
		must(pgx.ForEachRow(rows, []any{&game, &player, &points}, func() error {
			if len(members) == 1000 || game != filling {
				flush()
			}
			filling, members = game, append(members, redis.Z{Score: float64(points), Member: player})
			return nil
		}))
		flush()
	})
	return scoreboard{
		scored: func(ctx context.Context, game, player, points int64) {
			check(rdb.ZAdd(ctx, decimal(game), redis.Z{Score: float64(points), Member: player}).Err())
		},
		rank: func(ctx context.Context, game, player int64) int64 {
			points, place := rdb.ZScore(ctx, decimal(game), decimal(player)), rdb.ZRevRank(ctx, decimal(game), decimal(player))
			check(place.Err())
			return int64(must(points.Result()))
		},
		top: func(ctx context.Context, game int64) {
			if len(must(rdb.ZRevRangeWithScores(ctx, decimal(game), 0, 99).Result())) != 100 {
				misread(game, nil)
			}
		},
		done: func() {},
	}
}

// placesOnly asks only for a member's place, without its score.
func placesOnly(t *trial, a arena, db database) scoreboard {
	s := rankedByHand(t, a, db)
	rdb := peerRedis(t, rankCallers, true)
	s.top, s.rank = nil, func(ctx context.Context, game, player int64) int64 {
		return must(rdb.ZRevRank(ctx, decimal(game), decimal(player)).Result())
	}
	return s
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }
