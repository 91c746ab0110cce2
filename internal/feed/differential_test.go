package feed_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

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
	random  generator
	queries []string
	cached  []map[string]string // for each query, each key's value
	writers [3]pgx.Tx

	changed, traced int
}

func newTrial(t *testing.T, seed uint64, m mistake) *trial {
	db := database(t, randomTables)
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
		names := map[int]string{1: "id, name", 2: "id, part, name"}[len(key)]
		tr.queries = append(tr.queries, fmt.Sprintf(
			"select name, (select coalesce(string_agg(q::text, '' order by q::text), '') from (%s) q) from (%s) as key(%s)", query, keys, names))
	}
	tr.rig = follow(t, db, datasets...)
	for i := range tr.queries {
		tr.cached = append(tr.cached, tr.load(i))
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
				tr.apply(false)
			}
		}
		tr.SetPageSize(100)
		if missed := tr.apply(true); missed != "" {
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
			return
		}
	}
}

// apply polls once and reloads the keys that the feed names. If that drained the outbox, it compares the others too.
func (tr *trial) apply(drained bool) (missed string) {
	if tr.random.mistake == noOldValues {
		exec(tr, tr.db, "update everwarm_feed_default.outbox set old_values = new_values")
	}
	_, err := tr.Poll(tr.Context(), tr.owner)
	ok(tr, err)
	for i, cache := range tr.caches {
		told := cache.take()
		if len(told) == 0 && !drained {
			continue
		}
		for id, value := range tr.load(i) {
			// A reverse query with all the joins finds only the keys that have rows now.
			traced := slices.Contains(told, id) && (tr.random.mistake != otherJoinsKept || value != "")
			switch was := tr.cached[i][id]; {
			case value == was:
			case slices.Contains(told, "STALE"):
				tr.cached[i][id], tr.changed = value, tr.changed+1
			case traced:
				tr.cached[i][id], tr.changed, tr.traced = value, tr.changed+1, tr.traced+1
			case drained:
				return fmt.Sprintf("key %s went from %q to %q, and the feed named %q\n%s", id, was, value, told, tr.queries[i])
			}
		}
	}
	return ""
}
