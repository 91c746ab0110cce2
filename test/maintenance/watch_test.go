package maintenance_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

type number struct{ N int64 }

// watchingAll returns a dataset that follows its query, and has no other way to see a change.
func watchingAll[K comparable](s *shop, query string) dataset.Def[K, number] {
	return postgres.Define(s.table.DB, dataset.Def[K, number]{
		Name: "number", TTL: time.Hour, NullTTL: time.Hour, Query: s.table.SQL(query), WatchAll: true,
	})
}

func awaitNumber[K comparable](s *shop, r *reader.Reader[K, number], key K, want int64) (found reader.Entry[number]) {
	s.t.Helper()
	s.until(fmt.Sprint("a fresh ", want, " for ", key), func() bool {
		var err error
		found, err = r.Lookup(s.t.Context(), key)
		return err == nil && !found.Stale && found.Value.N == want
	})
	return found
}

func TestAScoreRefreshesTheRanksOfItsGameAndNoOthers(t *testing.T) {
	type key struct {
		Name   string
		Player int64
	}
	onEach(t, 4, func(t *testing.T, s *shop) {
		s.table.Exec("update TABLE set name = case when id < 3 then 'chess' else 'go' end, price = id")
		def := watchingAll[key](s, `select n from (select id, name, rank() over (partition by name order by price desc) as n from TABLE) ranks
			where name = key.name and id = key.player`)
		s.install(def)
		s.serve(def)
		// Starting the feed and the index each mark the dataset stale.
		marks := func() []any {
			return s.RDB.HMGet(t.Context(), s.Prefix+"everwarm:{number}:state", "index", "mark_pending", "generation").Val()
		}
		s.until("the index", func() bool { state := marks(); return state[0] != nil && state[1] != "1" })
		r, before := testbed.For(s.Client(reader.Config{}), testbed.Remote(def)), marks()[2]
		for player, rank := range map[key]int64{{"chess", 1}: 2, {"chess", 2}: 1, {"go", 3}: 2, {"go", 4}: 1} {
			awaitNumber(s, r, player, rank)
		}
		_, absent := r.Get(t.Context(), key{"chess", 5})
		otherGame := s.Header("number:go/3").Version

		s.table.Exec("insert into TABLE values (5, 'chess', 50)")
		for player, rank := range map[key]int64{{"chess", 1}: 3, {"chess", 2}: 2, {"chess", 5}: 1} {
			awaitNumber(s, r, player, rank)
		}
		if absent == nil || marks()[2] != before || s.Header("number:go/3").Version != otherGame {
			t.Errorf("the new player was read with error %v, and the generation went from %v to %v, or the other game was refreshed", absent, before, marks()[2])
		}
	})
}

func TestACitextKeyIsFoundAndRefreshedInAnySpelling(t *testing.T) {
	t.Parallel()
	for _, watched := range []bool{true, false} {
		t.Run(fmt.Sprint("watched=", watched), func(t *testing.T) {
			t.Parallel()
			s := shopOn(t, servers.Redis(t, sandbox.Single), testbed.NewTable(t, testbed.Pool(t, servers.Database(t)), 1))
			s.table.Exec("create extension citext; alter table TABLE alter name type citext; update TABLE set name = 'Kim'")
			def := watchingAll[string](s, "select price as n from TABLE where name = key.id")
			def.KeysQuery = s.table.SQL("select name from TABLE")
			def.WatchAll, def.Bloom = watched, &dataset.Bloom{WritesAnnounced: !watched}
			s.install(def)
			s.serve(def)
			r := testbed.For(s.Client(reader.Config{}), testbed.Remote(def))
			awaitNumber(s, r, "kim", 100)
			if watched {
				s.table.Exec("update TABLE set price = 50")
				awaitNumber(s, r, "kim", 50)
			} else if !s.Log.Has("several spellings") {
				t.Error("the log does not say why the filter is not used")
			}
			if label := s.RDB.HGet(t.Context(), s.Prefix+"everwarm:{number}:state", "filter_stamp").Val(); label != "" {
				t.Errorf("readers are told to use the filter %s", label)
			}
		})
	}
}

func TestARowInsertedBehindABulkUpdateIsNotHiddenByTheFilter(t *testing.T) {
	const rows = 30_000
	s := onSingle(t, rows)
	s.watchForGood()
	s.filter()
	s.start()
	r := s.reader()
	s.awaitFilter(r)
	s.expect(r, rows, 100)

	// The feed cannot delete the update's first row, so it never gets as far as the insert.
	tx, err := s.table.DB.Begin(t.Context())
	must(t, err)
	defer func() { _ = tx.Rollback(t.Context()) }()
	s.table.Exec(`create function everwarm_feed_TABLE.hold() returns trigger language plpgsql as
		'begin perform pg_advisory_xact_lock(hashtext(tg_table_schema)); return null; end';
		create trigger hold before delete on everwarm_feed_TABLE.outbox execute function everwarm_feed_TABLE.hold()`)
	_, err = tx.Exec(t.Context(), s.table.SQL("select pg_advisory_xact_lock(hashtext('everwarm_feed_TABLE'))"))
	must(t, err)
	s.table.Exec("update TABLE set price = 50")
	s.table.Set(rows+1, 7)
	s.awaitPrice(r, rows+1, 7)
	if waiting := s.undrained(); waiting != 10_002 {
		t.Errorf("%d rows are waiting", waiting)
	}

	must(t, tx.Rollback(t.Context()))
	s.awaitPrice(r, rows, 50)
	s.awaitDrained()
	s.awaitFilter(r)
	s.expect(r, rows+1, 7)
}

func TestAHundredWatchedDatasetsShareThreeConnections(t *testing.T) {
	s := onSingle(t, 1)
	s.watchForGood()
	var sources []dataset.Source
	var datasets []*spec.Dataset
	for i := range 100 {
		s.def.Name = fmt.Sprint("sku", i)
		ds, err := spec.Of(s.def)
		must(t, err)
		sources, datasets = append(sources, ds), append(datasets, ds)
	}
	db, err := postgres.Open(t.Context(), s.table.DB.Config().ConnString(), 100)
	must(t, err)
	t.Cleanup(db.Close)
	feed, err := postgres.NewFeed(db, s.deployment)
	must(t, err)
	must(t, seal.Open(feed).Install(t.Context(), append(datasets, &spec.Dataset{Def: spec.Def{Name: "sku"}})))
	s.WorkerOn(sandboxtest.Client(t, s.Redis), worker.Config{Feed: feed}, sources...)
	r := s.reader()
	s.awaitFeed(s.def.Name)
	s.expect(r, 1, 100)
	s.table.Set(1, 50)
	s.awaitPrice(r, 1, 50)
	s.awaitDrained()
	if connections := db.Stat().TotalConns(); connections > 3 {
		t.Errorf("the feed has %d connections", connections)
	}
}

func TestTheFeedFollowsANewQueryBesideAnOldRefresherAndARollback(t *testing.T) {
	s := onSingle(t, 1)
	old := watchingAll[int64](s, "select price as n from TABLE where id = key.id")
	current := watchingAll[int64](s, "select price + length(name) as n from TABLE where id = key.id")
	s.install(old)
	s.serve(old)
	r := testbed.For(s.Client(reader.Config{}), testbed.Remote(old))
	awaitNumber(s, r, 1, 100)

	s.install(current)
	w := s.serve(current)
	awaitNumber(s, r, 1, 105)
	s.table.Exec("update TABLE set name = 'x'") // Only the new query reads this column.
	awaitNumber(s, r, 1, 101)

	w.Stop()
	awaitNumber(s, r, 1, 100)
	s.table.Exec("update TABLE set price = 7")
	awaitNumber(s, r, 1, 7)
}
