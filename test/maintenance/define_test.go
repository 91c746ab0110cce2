package maintenance_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

func TestDefineLoadsListsAndWatchesByOneText(t *testing.T) {
	s := onSingle(t, 5)
	s.def = postgres.Define(s.table.DB, dataset.Def[int64, testbed.SKU]{
		Name: "sku", TTL: time.Hour, NullTTL: time.Hour, WatchAll: true, Bloom: &dataset.Bloom{},
		Query: s.table.SQL("select id, name, 7 as price from TABLE where id = key.id"), KeysQuery: s.table.SQL("select id from TABLE"),
	})
	s.install(s.def)
	w, r := s.start(), s.reader()
	s.expect(r, 1, 7)
	s.awaitFilter(r)
	s.insert(6, 6)
	s.awaitPrice(r, 6, 7)

	// Editing the text alone changes what is loaded, which columns are watched, and the fleet's definition.
	w.Stop()
	s.table.Set(1, 8)
	s.def.Query = s.table.SQL("select id, name, price from TABLE where id = key.id")
	s.install(s.def)
	s.start()
	s.awaitPrice(r, 1, 8)
	s.table.Set(1, 9)
	s.awaitPrice(r, 1, 9)
}

// Each replica of a program that has no separate refresher installs the feed as it starts.
func TestReplicasCanInstallAtOnceAndAgainWhileATableIsWritten(t *testing.T) {
	s := onSingle(t, 1)
	def, feed := watchingAll[int64](s, "select price as n from TABLE where id = key.id"), s.feed()
	installAtOnce := func() {
		var replicas errgroup.Group
		for range 3 {
			replicas.Go(func() error { return feed.Install(t.Context(), def) })
		}
		must(t, replicas.Wait())
	}
	installAtOnce()
	must(t, pgx.BeginFunc(t.Context(), s.table.DB, func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), s.table.SQL("update TABLE set price = 5"))
		installAtOnce()
		return err
	}))
	s.serve(def)
	awaitNumber(s, testbed.For(s.Client(reader.Config{}), def), 1, 5)
}

func TestAFeedRefusesADatasetThatLoadsFromAnotherDatabase(t *testing.T) {
	s := onSingle(t, 1)
	const query = "select price as n from TABLE where id = key.id"
	s.install(watchingAll[int64](s, query))
	url, err := servers.Postgres(t).NewDatabase(t.Context())
	must(t, err)
	other := testbed.Pool(t, url)
	_, err = other.Exec(t.Context(), s.table.SQL("create table TABLE (id int, price int)"))
	must(t, err)
	elsewhere := postgres.Define(other, watchingAll[int64](s, query))

	w, err := worker.New(s.RDB, worker.Config{Prefix: s.Prefix, Feed: s.feed(), Logger: s.Log.Logger()})
	must(t, err)
	must(t, w.Add(elsewhere))
	for _, err := range []error{s.feed().Install(t.Context(), elsewhere), w.Run(t.Context())} {
		if !errors.Is(err, postgres.ErrNotInstalled) || !strings.Contains(err.Error(), "it loads from the database") {
			t.Errorf("got %v", err)
		}
	}
}

func TestANewFieldIsANewDefinition(t *testing.T) {
	type wider struct {
		N    int64
		Name string `everwarm:"optional"`
	}
	s := onSingle(t, 1)
	old := watchingAll[int64](s, "select price as n, 'kettle' as name from TABLE where id = key.id")
	s.install(old)
	s.serve(old)
	awaitNumber(s, testbed.For(s.Client(reader.Config{}), testbed.Remote(old)), 1, 100)

	next := postgres.Define(s.table.DB, dataset.Def[int64, wider]{Name: old.Name, Query: old.Query, TTL: time.Hour, WatchAll: true})
	s.serve(next)
	r := testbed.For(s.Client(reader.Config{}), testbed.Remote(next))
	s.until("the new field", func() bool {
		got, _ := r.Get(t.Context(), 1)
		return got == wider{100, "kettle"}
	})
}

func TestAWorkerRefusesAWrongQueryBeforeItTakesOver(t *testing.T) {
	s := onSingle(t, 1)
	for columns, want := range map[string]string{"id, title, price": `column "title" does not exist`, "id, name": "field Price: it is missing"} {
		query := s.table.SQL("select " + columns + " from TABLE where id = key.id")
		s.def = postgres.Define(s.table.DB, dataset.Def[int64, testbed.SKU]{Name: "sku", Query: query})
		if err := s.idle(s.RDB).Run(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	testbed.Equal(t, "it has left a definition", s.RDB.HExists(t.Context(), s.Prefix+"everwarm:{sku}:state", "definition").Val(), false)
}

func TestAWorkerWaitsForAMigrationThatOutlastsItsLockTimeout(t *testing.T) {
	s := onSingle(t, 1)
	migration, err := s.table.DB.Begin(t.Context())
	must(t, err)
	_, err = migration.Exec(t.Context(), s.table.SQL("lock table TABLE"))
	must(t, err)
	impatient := testbed.Pool(t, servers.Postgres(t).URL()+"&lock_timeout=10")
	s.def = postgres.Define(impatient, dataset.Def[int64, testbed.SKU]{Name: "sku", Query: s.table.SQL("select * from TABLE where id = key.id")})
	w := s.Launch(s.RDB, worker.Config{}, s.def)
	s.until("the worker to wait", func() bool { return s.Log.Has("lock timeout") })
	must(t, migration.Rollback(t.Context()))
	s.until("the worker to serve", func() bool { return w.Ready() == nil })
}

func TestASecondFleetLeavesTheTriggersToTheFirst(t *testing.T) {
	s := onSingle(t, 1)
	first, feed := watchingAll[int64](s, "select price as n from TABLE where id = key.id"), s.feed()
	must(t, feed.Install(t.Context(), first))
	s.WorkerOn(s.RDB, worker.Config{Feed: feed}, first)
	s.awaitFeed(first.Name)

	other, second, otherFeed := testbed.New(t, s.Redis), watchingAll[int64](s, "select length(name) as n from TABLE where id = key.id"), s.feed()
	must(t, otherFeed.Install(t.Context(), second))
	other.WorkerOn(other.RDB, worker.Config{Feed: otherFeed}, second)
	s.until("the second fleet to give up", func() bool { return other.Log.Has("were made for other columns") })
	r := testbed.For(s.Client(reader.Config{}), testbed.Remote(first))
	awaitNumber(s, r, 1, 100)
	s.table.Set(1, 5)
	awaitNumber(s, r, 1, 5)
}

func TestAReplicaPutsItsTriggersBackOnceACanaryHasGone(t *testing.T) {
	s := onSingle(t, 1)
	start := func(query string) (*testbed.Worker, *reader.Reader[int64, number]) {
		def, feed := watchingAll[int64](s, query), s.feed()
		must(t, feed.Install(t.Context(), def))
		return s.WorkerOn(s.RDB, worker.Config{Feed: feed}, def), testbed.For(s.Client(reader.Config{}), testbed.Remote(def))
	}
	_, r := start("select price as n from TABLE where id = key.id")
	awaitNumber(s, r, 1, 100)
	canary, _ := start("select key.id + 6 as n")
	awaitNumber(s, r, 1, 7)
	canary.Stop()
	awaitNumber(s, r, 1, 100)
	s.until("the triggers", func() (back bool) {
		must(t, s.table.DB.QueryRow(t.Context(), "select exists (select from pg_trigger where tgrelid = $1::regclass)", s.table.Name).Scan(&back))
		return back
	})
	s.table.Set(1, 5)
	awaitNumber(s, r, 1, 5)
}

func TestDefineLoadsAListIntoAnySlice(t *testing.T) {
	type ids []int32
	s := onSingle(t, 3)
	r := testbed.For(s.Client(reader.Config{}), postgres.Define(s.table.DB, dataset.Def[int64, ids]{
		Name: "above", Rows: dataset.Many, Query: s.table.SQL("select id from TABLE where id > key.id order by id desc"),
	}))
	found, err := r.GetMany(t.Context(), []int64{0, 2})
	must(t, err)
	testbed.Equal(t, "the lists", found, map[int64]ids{0: {3, 2, 1}, 2: {3}})
	none, err := r.Get(t.Context(), 3)
	must(t, err)
	testbed.Equal(t, "the list of a key without rows", none, ids{})
}

func TestDefineRefusesASecondSourceOfTheSameThing(t *testing.T) {
	type def = dataset.Def[int64, int]
	s := onSingle(t, 0)
	client := s.Client(reader.Config{}).Client
	load := func(context.Context, []int64) (map[int64]int, error) { return nil, nil }
	for want, wrong := range map[string]def{
		"Query: is missing":        {},
		"Load: has no effect":      {Query: "select 1", Load: load},
		"Keys: has no effect":      {Query: "select 1", KeysQuery: "select 1", Keys: s.keys},
		"Rows: Many needs a slice": {Query: "select 1", Rows: dataset.Many},
	} {
		wrong.Name = "wrong"
		if _, err := reader.For(client, postgres.Define(s.table.DB, wrong)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
