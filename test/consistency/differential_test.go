package consistency

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestRankingsEqualPostgres(t *testing.T) {
	t.Parallel()
	var runs sync.WaitGroup
	for flip, topology := range []sandbox.Topology{sandbox.Single, sandbox.Cluster} {
		runs.Go(func() {
			t.Run(string(topology), func(t *testing.T) {
				d := startDifferential(t, topology, workload{Seed: *seedFlag, Contests: contests(flip)})
				rounds := []round{
					{"moves alone", d.moveOnly},
					{"Refresh", d.rebuildBy(refresh)},
					{"RefreshAll", d.rebuildBy(refreshAll)},
					{"Invalidate", d.rebuildBy(invalidate)},
					{"a bulk write", d.rebuildByBulk()},
					{"kill -9", d.killInBuild},
				}
				d.random.Shuffle(len(rounds), func(i, j int) { rounds[i], rounds[j] = rounds[j], rounds[i] })
				for _, r := range rounds {
					if err := d.play(r); err != nil {
						t.Fatalf("seed %d, %s: %v", d.Seed, r.name, err)
					}
				}
			})
		})
	}
	runs.Wait()
}

func TestDifferentialCatchesABuildThatDropsCommits(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]*sabotage{
		"moves pass the successor by": sabotageOf(t, "board/lua/move.lua", `if call\('HGET', NEXT_ROWS, ''\) == layout then`, "if false then"),
		"pieces replace moved members": sabotageOf(t, "board/lua/add.lua", `if not moved\[i\] then`, `
			if moved[i] and earlier[i] then call('ZREM', NEXT_ORDER, entryOf(ARGV[FIRST + i - 1], earlier[i])) earlier[i] = false end do`),
	} {
		t.Run(name, func(t *testing.T) {
			d := startDifferential(t, sandbox.Single, workload{Seed: *seedFlag, Contests: contests(0)[:1], Sabotage: s})
			if err := d.play(round{"Refresh", d.rebuildBy(refresh)}); !errors.Is(err, errDiffers) {
				t.Errorf("seed %d: want a difference, got %v", d.Seed, err)
			}
		})
	}
}

// differential is a refresher in a process of its own, and the test as its only reader and writer.
type differential struct {
	*fleet
	ctx     context.Context
	rdb     redis.UniversalClient
	random  *rand.Rand
	scorers scorers
	judges  map[string]judge // by contest
}

func startDifferential(t *testing.T, topology sandbox.Topology, w workload) *differential {
	d := &differential{fleet: newFleet(t, sandbox.RedisOptions{Topology: topology}, w), ctx: t.Context(), judges: map[string]judge{}}
	d.rdb = sandboxtest.Client(t, d.redis)
	d.random = rand.New(rand.NewPCG(w.Seed, uint64(len(topology))))
	d.scorers = createScores(d.ctx, d.db, d.random.Uint64())
	var sources []dataset.Source
	for _, c := range w.Contests {
		sources = append(sources, c.define(d.db))
	}
	d.follow(sources)
	d.enlist(member{Name: "refresher", Refresher: true})
	client, err := reader.New(d.rdb, reader.Config{Logger: testbed.NewLog(t).Logger()})
	must(err)
	t.Cleanup(func() { client.Close() })
	for _, c := range w.Contests {
		d.judges[c.Name] = newJudge(client, d.db, c)
	}
	if err := d.compareAll(); err != nil {
		t.Fatalf("seed %d, the first builds: %v", w.Seed, err)
	}
	return d
}

type round struct {
	name    string
	disturb disturbance
}

// A disturbance does something to the boards while commits arrive.
type disturbance func() cutoffs

// cutoffs holds, for the games that a round is about, a time before its commits.
// A build that begins later reads those from Postgres, and would hide a fault.
type cutoffs map[uint32]envelope.Time

// play compares all boards after a round. It repeats the round until most contests have been compared without
// a later build. On a busy machine there may be one, since a slow move or poll has the board built again.
func (d *differential) play(r round) error {
	unproven := maps.Clone(d.judges)
	for deadline := time.Now().Add(3 * time.Minute); time.Now().Before(deadline); {
		began := time.Now()
		before := r.disturb()
		if err := d.compareAll(); err != nil {
			return err
		}
		maps.DeleteFunc(unproven, func(name string, _ judge) bool { return d.builtBefore(name, before) })
		d.t.Logf("%s took %v, and %d contests have only been compared after a later build", r.name, time.Since(began).Round(time.Millisecond), len(unproven))
		if 2*len(unproven) < len(d.judges) {
			return nil
		}
	}
	return fmt.Errorf("%v were always built again before they were compared", slices.Sorted(maps.Keys(unproven)))
}

func (d *differential) compareAll() error {
	d.awaitFeed()
	for _, c := range d.Contests {
		latest := reader.Latest(d.ctx)
		for game := largeGame; game <= tinyGame; game++ {
			if err := d.judges[c.Name].compare(latest, game, d.random); err != nil {
				return fmt.Errorf("%s by %v: %w", c.Name, c.Order, err)
			}
		}
	}
	return nil
}

// builtBefore reports whether the last build of each game began before its time.
func (d *differential) builtBefore(contest string, times cutoffs) bool {
	for game, at := range times {
		d.awaitBuild(contest, game)
		h, err := envelope.ParseHeader(d.rdb.Get(d.ctx, fmt.Sprintf("%s:%d", contest, game)).Val())
		if err != nil || h.Begun > at {
			return false
		}
	}
	return true
}

// moveOnly causes no build.
func (d *differential) moveOnly() cutoffs {
	start := d.redisTime()
	for range 3 {
		d.write(func() {})
	}
	return cutoffs{largeGame: start, smallGame: start}
}

func refresh(ctx context.Context, j judge) error    { return j.Refresh(ctx, largeGame) }
func refreshAll(ctx context.Context, j judge) error { return j.RefreshAll(ctx) }
func invalidate(ctx context.Context, j judge) error { return j.Invalidate(ctx, largeGame) }

func (d *differential) tellJudges(order func(context.Context, judge) error) {
	for _, j := range d.judges {
		must(order(d.ctx, j))
	}
}

func (d *differential) rebuildBy(order func(context.Context, judge) error) disturbance {
	return func() cutoffs { return d.rebuild(func() { d.tellJudges(order) }) }
}

// rebuildByBulk writes in bulk only once. On a busy machine that makes the feed pause, for longer each
// time. So a repeat of the round marks the boards with RefreshAll, as the feed did.
func (d *differential) rebuildByBulk() disturbance {
	written := false
	return func() cutoffs {
		if written {
			return d.rebuildBy(refreshAll)()
		}
		written = true
		return d.rebuild(func() {
			_, err := d.db.Exec(d.ctx, bulkWrite)
			must(err)
			d.awaitFeed()
		})
	}
}

// rebuild has commits race with the start and the end of the large game's builds, and reach Redis in between.
func (d *differential) rebuild(cause func()) cutoffs {
	release := d.holdBuilds(cause)
	held := d.redisTime()
	d.write(func() {})
	d.awaitFeed()
	d.write(release)
	for name := range d.judges {
		d.awaitBuild(name, largeGame)
		d.refundRebuilds(name) // The wait at the gate was the test's doing.
	}
	return cutoffs{largeGame: held}
}

// killInBuild kills the refresher while it builds the large game and moves the members of all.
// Its successor must build the one again, and catch up with the commits to the others.
func (d *differential) killInBuild() cutoffs {
	start, refresher := d.redisTime(), d.children[0]
	release := d.holdBuilds(func() { d.tellJudges(refresh) })
	d.write(func() {})
	d.write(func() { d.kill(refresher) })
	release()
	times := d.rebuild(func() {
		d.spawn(refresher)
		d.awaitFeed()
	})
	times[smallGame] = start
	return times
}

// holdBuilds returns once every contest has a build of the large game that has read its rows, and waits at the gate.
func (d *differential) holdBuilds(cause func()) (release func()) {
	tx, err := d.db.Begin(d.ctx)
	must(err)
	release = func() { _ = tx.Rollback(context.WithoutCancel(d.ctx)) } // The second call fails.
	d.t.Cleanup(release)
	_, err = tx.Exec(d.ctx, "select pg_advisory_xact_lock($1)", gate)
	must(err)
	cause()

	reading, stop := context.WithCancel(d.ctx)
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	d.write(func() {
		for _, j := range d.judges {
			readers.Go(func() { background.Repeat(reading, 20*time.Millisecond, func() { j.glance(reading, largeGame) }) })
		}
	})
	d.until("the builds to reach the gate", "select count(*) >= $1 from pg_locks where locktype = 'advisory' and objid = $2 and not granted", len(d.judges), gate)
	return release
}

func (d *differential) write(meanwhile func()) { d.scorers.during(d.ctx, d.db, meanwhile) }

func (d *differential) awaitFeed() {
	d.until("the feed to take every commit", "select not exists (select from everwarm_feed_default.outbox)")
}

// awaitBuild returns when nobody holds a board's lease.
func (d *differential) awaitBuild(contest string, game uint32) {
	lease := fmt.Sprintf("rebuild:{%s:%d}", contest, game)
	sandboxtest.Eventually(d.t, "the end of "+lease, func() bool { return d.rdb.Exists(d.ctx, lease).Val() == 0 })
}

func (d *differential) until(what, query string, args ...any) {
	sandboxtest.Eventually(d.t, what, func() (done bool) {
		must(d.db.QueryRow(d.ctx, query, args...).Scan(&done))
		return done
	})
}

func (d *differential) redisTime() envelope.Time {
	at, err := d.rdb.Time(d.ctx).Result()
	must(err)
	return envelope.Time(at.UnixMicro())
}
