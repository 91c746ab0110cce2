package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
)

const (
	byHand, placeOnly = "a sorted set by hand", "ZREVRANK alone"

	rankRate, topRate = "ranks/s", "first 100/s"
	cpuPerWrite       = "Postgres µs a write"
	buildTime         = "build s"
	bytesPerMember    = "Redis B a member"

	rankCallers, scoreWrites = 64, 1000
)

func rankingRows() []row {
	const smaller = us + ", 10,000 members"
	million := arena{boards: 1, members: 1_000_000}
	first := million.row("rank", "A board of 1M members, 64 callers and 1,000 writes/s", ranks,
		atLeast(us, rankRate, 0.9).times(byHand), atLeast(us, topRate, 10).times(byHand), atMost(us, p99, 100),
		atMost(us, cpuPerWrite, 2).times(smaller), atMost(us, buildTime, 10), atMost(us, bytesPerMember, 250),
		atMost(us, refresherPeak, 200), atMost(us, slowestCommand, 20))
	first.contestants = append(first.contestants,
		contestant{placeOnly, floor, million.play(placesOnly)}, contestant{smaller, ours, arena{boards: 1, members: 10_000}.play(rankedByUs)})
	largest := arena{boards: 1, members: 10_000_000}.row("rank-10m", "A board of 10M members, 64 callers and 1,000 writes/s", huge)
	largest.rounds = 1
	return []row{
		first, largest,
		arena{1, 1_000_000, time.Millisecond}.row("rank-1ms", "The board of 1M members, 1 ms to each server", ranks),
		arena{boards: 1, members: 100}.row("rank-100", "A board of 100 members, 64 callers and 1,000 writes/s", ranks),
		arena{boards: 10_000, members: 100}.row("rank-boards", "10,000 boards of 100 members, 64 callers and 1,000 writes/s", ranks),
		{
			name: "rank-http", title: "The board of 1M members through the gateway, 64 connections under wrk and 1,000 writes/s", group: ranks, rounds: 3,
			contestants: []contestant{{us, ours, million.playOverHTTP}},
		},
	}
}

// An arena is some boards of the same size. The games and the players of each count from 0.
type arena struct {
	boards, members int
	link            time.Duration // added to each round trip to Redis and to Postgres
}

func (a arena) row(name, title string, g group, targets ...target) row {
	return row{name: name, title: title, group: g, rounds: 3, targets: targets,
		contestants: []contestant{{us, ours, a.play(rankedByUs)}, {byHand, peer, a.play(rankedByHand)}}}
}

// player returns the id of a game's nth player. Each plays one game.
func (a arena) player(game, n int64) int64 { return game*int64(a.members) + n }

func (a arena) start(t *trial) database {
	db := t.startDatabase(fmt.Sprintf(`
		create table players as select id, 'player ' || id as name from generate_series(0, %d::bigint * %d - 1) as id;
		create table scores as select (id / %[2]d)::int as game, id as player, (random() * 1e6)::int as points,
			timestamptz '2027-01-01' + random() * interval '1 day' as at from players;
		alter table players add primary key (id); alter table scores add primary key (game, player); create index on scores (player)`,
		a.boards, a.members))
	t.startRedis(sandbox.RedisOptions{})
	if a.link > 0 {
		t.addLatency()
		db.Pool = t.openPool()
		connectAll(t.ctx, db.Pool)
	}
	return db
}

// A scoreboard is how a contestant keeps the boards. Its functions end the process if they read a wrong value.
type scoreboard struct {
	// scored follows each write. It may be nil, and so may around and friends.
	scored          func(ctx context.Context, game, player, points int64)
	rank            func(ctx context.Context, game, player int64) (points int64)
	top             func(ctx context.Context, game int64)
	around, friends func(ctx context.Context, game, player int64)
	// follows says that a rank shows a write only some time after its commit.
	follows bool
	done    func()
}

// play builds the boards, and then times each kind of read while the scores are being written.
func (a arena) play(keep func(*trial, arena, database) scoreboard) func(*trial) {
	return func(t *trial) {
		if t.Part {
			t.serveSlowLinks(a.link)
			return
		}
		db := a.start(t)
		s := keep(t, a, db)
		defer s.done()
		pick := func(c *caller) (game, player int64) {
			game = c.pick(a.boards)
			return game, a.player(game, c.pick(a.members))
		}
		anyRank := func(c *caller) func() {
			return func() {
				game, player := pick(c)
				s.rank(c.ctx, game, player)
			}
		}
		defer a.keepWriting(t, db, s)()
		t.report(cpuPerWrite, t.steadyRate(db.cpuSeconds, func(w window) { time.Sleep(time.Until(w.to)) })*1e6/scoreWrites)
		t.report(rankRate, 1e9/t.measure(rankCallers, anyRank).ns)
		if s.top != nil {
			t.each(a.boards, s.top)
			t.report(topRate, 1e9/t.measure(rankCallers, func(c *caller) func() { return func() { s.top(c.ctx, c.pick(a.boards)) } }).ns)
		}
		if !s.follows {
			return
		}
		for _, read := range []struct {
			figure string
			ask    func(context.Context, int64, int64)
		}{{"5 around/s", s.around}, {"20 friends/s", s.friends}} {
			t.report(read.figure, 1e9/t.measure(rankCallers, func(c *caller) func() {
				return func() {
					game, player := pick(c)
					read.ask(c.ctx, game, player)
				}
			}).ns)
		}

		const probes, gap = 500, 10 * time.Millisecond
		var reading sync.WaitGroup
		reading.Go(func() { t.drive(rankCallers, probes*gap, anyRank) })
		t.latency(probes, gap, func(id int64) time.Duration {
			game, player := pick(&caller{state: seeded(int(id)).Uint64()})
			points := score(t.ctx, db, game, player)
			return await("the new rank", time.Minute, func() bool { return s.rank(t.ctx, game, player) >= points })
		})
		reading.Wait()
	}
}

// score gives a player more points, and returns the new total.
func score(ctx context.Context, db database, game, player int64) (points int64) {
	const write = "update scores set points = points + 1000, at = now() where game = $1 and player = $2 returning points"
	check(db.QueryRow(ctx, write, game, player).Scan(&points))
	return points
}

// keepWriting writes scores until stop is called, which reports how many a second those were.
func (a arena) keepWriting(t *trial, db database, s scoreboard) (stop func()) {
	var over atomic.Bool
	var written atomic.Int64
	var writing sync.WaitGroup
	began := time.Now()
	writing.Go(func() {
		t.together(12, func(c *caller) {
			for !over.Load() {
				// A write that is late is not dropped, so that a busy contestant gets no fewer.
				time.Sleep(time.Until(began.Add(time.Duration(written.Add(1)) * time.Second / scoreWrites)))
				game := c.pick(a.boards)
				player := a.player(game, c.pick(a.members))
				if points := score(c.ctx, db, game, player); s.scored != nil {
					s.scored(c.ctx, game, player, points)
				}
			}
		})
	})
	return func() {
		over.Store(true)
		writing.Wait()
		t.report("writes/s", float64(written.Load())/time.Since(began).Seconds())
	}
}

func (a arena) playOverHTTP(t *trial) {
	db := a.start(t)
	url := t.startGatewayOf(t.refresher(rankingSettings)) + "/0"
	t.awaitFeed()
	fetch(url)
	defer a.keepWriting(t, db, scoreboard{})()
	t.report(rankRate, t.wrk(url+"?member=4242"))
	t.report(topRate, t.wrk(url))
}
