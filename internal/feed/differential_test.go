package feed_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/spec"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the differential test")
	seedCount = flag.Uint64("seeds", 1, "how many seeds the differential test tries")
	rounds    = flag.Int("rounds", 30, "how many rounds of commits it makes for each seed")
)

// No key may keep a value that differs from the database's, whatever the query and the order of the commits.
// No mark may claim that a value was right after a commit changed it, and no answer to a reader may come before a mark.
// After a change to package lineage, run it with -seeds 20 -rounds 60. It uses the postgres that is first on PATH.
func TestNoChangedKeyIsMissed(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			trial := newTrial(t, seed, noMistake)
			if missed := trial.run(*rounds); missed != "" {
				t.Fatal(missed)
			}
			t.Logf("Postgres %s: %d keys changed, and %d of them were refreshed by their id",
				scalar[string](t, trial.db, "show server_version"), trial.changed, trial.traced)
			if trial.traced < trial.changed/10 {
				t.Error("too many changes marked the whole dataset stale, which hides mistakes")
			}
		})
	}
}

func TestTheDifferentialTestCatchesEachMistake(t *testing.T) {
	for _, m := range []mistake{noOldValues, outerBothWays, otherJoinsKept, pastLimit, pastWindow, negationsIgnored} {
		t.Run(string(m), func(t *testing.T) {
			t.Parallel()
			if newTrial(t, 1, m).run(100) == "" {
				t.Error("no key was missed")
			}
		})
	}
}

// trial keeps a model cache of random queries up to date through the feed.
type trial struct {
	*rig
	random         generator
	names, queries []string
	// These hold something for each key of each query.
	cached, actual []map[string]string
	wrongSince     []map[string]time.Time // the first commit that made the two differ
	writers        [3]pgx.Tx

	changed, traced int
}

func newTrial(t *testing.T, seed uint64, m mistake) *trial {
	db := withOptions(t, database(t, randomTables), "-c bytea_output=escape -c extra_float_digits=-3 -c datestyle=German")
	tr := &trial{random: generator{Rand: rand.New(rand.NewPCG(seed, 0)), mistake: m}}
	for i := range 10 * tableCount {
		exec(t, db, tr.random.insert(fmt.Sprint("t", i%tableCount)))
	}
	exec(t, db, "analyze t0, t1, t2, t3, t4")
	var datasets []*spec.Dataset
	for i := uint64(1); len(datasets) < map[bool]int{true: 70, false: 40}[m == noMistake]; i++ {
		key, keys := intKey, fmt.Sprintf("select id, id::text from generate_series(0, %d) id", spread)
		if i%8 == 0 {
			key = cachekey.Shape{intKey[0], {Name: "part", Type: cachekey.Int}}
			keys = fmt.Sprintf("select id, part, id || '/' || part from generate_series(0, %d) id, generate_series(0, 3) part", spread)
		}
		write := func(m mistake) string {
			return (&generator{Rand: rand.New(rand.NewPCG(seed, i)), mistake: m, twoParts: len(key) == 2}).query()
		}
		query, analyzed := write(noMistake), write(m)
		if query == analyzed && !slices.Contains([]mistake{noMistake, noOldValues, otherJoinsKept}, m) {
			continue
		}
		datasets = append(datasets, querying(fmt.Sprint("q", i), key, analyzed))
		tr.names = append(tr.names, fmt.Sprint("q", i))
		names := map[int]string{1: "id, name", 2: "id, part, name"}[len(key)]
		tr.queries = append(tr.queries, fmt.Sprintf(
			"select name, (select coalesce(string_agg(q::text, '' order by q::text), '') from (%s) q) from (%s) as key(%s)", query, keys, names))
	}
	tr.rig = follow(t, db, datasets...)
	for i := range tr.queries {
		tr.actual = append(tr.actual, tr.load(i))
		tr.cached, tr.wrongSince = append(tr.cached, maps.Clone(tr.actual[i])), append(tr.wrongSince, map[string]time.Time{})
		tr.caches[i].cached = slices.Collect(maps.Keys(tr.cached[i]))
	}
	t.Cleanup(func() {
		for _, tx := range tr.writers {
			if tx != nil {
				ok(t, tx.Rollback(context.Background()))
			}
		}
	})
	return tr
}

func (tr *trial) load(query int) map[string]string {
	values := map[string]string{}
	var batch pgx.Batch
	batch.Queue("select set_config('jit', 'off', true)")
	if query%2 == 0 { // These print values as the SQL loader does, and the others as a loader in Go.
		batch.Queue("select set_config('bytea_output', 'hex', true), set_config('extra_float_digits', '1', true), set_config('datestyle', 'ISO', true)")
	}
	batch.Queue(tr.queries[query]).Query(func(rows pgx.Rows) error {
		var id, value string
		_, err := pgx.ForEachRow(rows, []any{&id, &value}, func() error { values[id] = value; return nil })
		return err
	})
	ok(tr, tr.db.SendBatch(tr.Context(), &batch).Close())
	return values
}

// run describes the first key that was missed, if any was.
func (tr *trial) run(rounds int) (missed string) {
	for round := range rounds {
		for range 1 + tr.random.IntN(2) {
			tr.commitOne()
			if tr.random.IntN(4) == 0 {
				// The cache reloads some keys while other changes are still waiting.
				tr.SetPageSize(1)
				missed = cmp.Or(missed, tr.apply(func() {}))
			}
		}
		tr.SetPageSize(100)
		if missed = cmp.Or(missed, tr.askForPoll()); missed != "" {
			return fmt.Sprintf("round %d: %s", round, missed)
		}
	}
	if tr.log.Len() > 0 {
		tr.Error(tr.log.String())
	}
	return ""
}

// commitOne lets the writers take turns until one of them commits. The others stay open.
func (tr *trial) commitOne() {
	for {
		i := tr.random.IntN(len(tr.writers))
		tx := tr.writers[i]
		if tx == nil {
			var err error
			tx, err = tr.db.Begin(tr.Context())
			ok(tr, err)
		}
		exec(tr, tx, tr.random.write(i, len(tr.writers)))
		switch tr.writers[i] = nil; tr.random.IntN(10) {
		case 0:
			ok(tr, tx.Rollback(tr.Context()))
		case 1, 2, 3, 4:
			tr.writers[i] = tx
		default:
			ok(tr, tx.Commit(tr.Context()))
			tr.noteChanges(time.Now())
			return
		}
	}
}

func (tr *trial) noteChanges(committed time.Time) {
	for i := range tr.queries {
		tr.actual[i] = tr.load(i)
		for id, value := range tr.actual[i] {
			if value == tr.cached[i][id] {
				delete(tr.wrongSince[i], id)
			} else if tr.wrongSince[i][id].IsZero() {
				tr.wrongSince[i][id] = committed
			}
		}
	}
}

// askForPoll polls until each dataset has answered a request, and by then it must have marked all earlier commits.
func (tr *trial) askForPoll() (missed string) {
	asked, answers := time.Now(), tr.ask()
	for len(answers()) < len(tr.queries) && missed == "" {
		missed = tr.apply(func() {
			if tr.random.IntN(3) == 0 {
				tr.commitOne()
			}
		})
		for i, name := range tr.names {
			followed, answered := answers()[name]
			if answered && !followed {
				return "the feed did not vouch for " + tr.queries[i]
			}
			for id, since := range tr.wrongSince[i] {
				if answered && since.Before(asked) {
					return fmt.Sprintf("key %s went from %q to %q, and was not marked\n%s", id, tr.cached[i][id], tr.actual[i][id], tr.queries[i])
				}
			}
		}
	}
	return missed
}

// apply polls once, and reloads the keys that the feed marks. It calls between after the poll and before its reverse queries.
func (tr *trial) apply(between func()) (mistimed string) {
	if tr.random.mistake == noOldValues {
		exec(tr, tr.db, "update everwarm_feed_default.outbox set old_values = new_values")
	}
	ok(tr, tr.PollAround(tr.Context(), tr.owner, between))
	for i, cache := range tr.caches {
		told := cache.takeTimes()
		for id, since := range tr.wrongSince[i] {
			rightAt, traced := told[id]
			// A reverse query with all the joins finds only the keys that have rows now.
			traced = traced && (tr.random.mistake != otherJoinsKept || tr.actual[i][id] != "")
			if allRightAt, all := told["STALE"]; all {
				rightAt = allRightAt
			} else if traced {
				tr.traced++
			} else {
				continue
			}
			if rightAt.IsZero() || rightAt.After(since) {
				mistimed = fmt.Sprintf("key %s changed at %v, and was marked as right at %v\n%s", id, since, rightAt, tr.queries[i])
			}
			tr.cached[i][id], tr.changed = tr.actual[i][id], tr.changed+1
			delete(tr.wrongSince[i], id)
		}
	}
	return mistimed
}
