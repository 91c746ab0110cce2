package maintenance_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

// watchForGood leaves the feed as the only way for a change to be seen.
func (s *shop) watchForGood() {
	s.def.TTL, s.def.NullTTL = time.Hour, time.Hour
	s.watch()
}

func TestEveryKindOfWriteReachesReaders(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"Def", "SQL"} {
		t.Run(source, func(t *testing.T) {
			onEach(t, 5, func(t *testing.T, s *shop) {
				s.watchForGood()
				s.filter()
				ds, err := spec.Of(s.def)
				must(t, err)
				if source == "SQL" {
					ds.Key = cachekey.Shape{{Name: "id", Type: cachekey.Int}}
					pgsql.SQL{
						Key: ds.Key, Query: s.table.SQL("select * from TABLE where id = key.id"), Keys: s.table.SQL("select id from TABLE"),
					}.Bind(s.table.DB, ds)
				}
				s.serve(ds)
				s.serve(ds)
				r := s.reader()
				s.awaitFilter(r)
				step := func(write func(), want map[int64]int64) {
					t.Helper()
					for id := range want {
						s.price(r, id)
					}
					write()
					for id, price := range want {
						s.awaitPrice(r, id, price)
					}
				}
				sql := func(statement string) func() { return func() { s.table.Exec(statement) } }
				step(sql("insert into TABLE values (6, 'new', 6)"), map[int64]int64{6: 6})
				step(sql("update TABLE set price = 50 where id < 3"), map[int64]int64{1: 50, 2: 50, 3: 100})
				step(sql("update TABLE set id = 7 where id = 1"), map[int64]int64{1: gone, 7: 50})
				step(sql("delete from TABLE where id = 2"), map[int64]int64{2: gone})
				step(func() {
					rows := pgx.CopyFromRows([][]any{{2, "back", 20}, {8, "new", 80}})
					_, err := s.table.DB.CopyFrom(t.Context(), pgx.Identifier{s.table.Name}, []string{"id", "name", "price"}, rows)
					must(t, err)
				}, map[int64]int64{2: 20, 8: 80})
				step(sql("truncate TABLE; insert into TABLE values (3, 'kept', 30), (9, 'new', 90)"), map[int64]int64{2: gone, 3: 30, 4: gone, 9: 90})
			})
		})
	}
}

func TestTheFeedLoadsOnlyCachedKeys(t *testing.T) {
	onEach(t, 4500, func(t *testing.T, s *shop) {
		s.watchForGood()
		s.start()
		r := s.reader()
		s.expect(r, 4500, 100)
		s.table.Exec("update TABLE set price = 50")
		s.awaitDrained()
		s.until("a rebuild that no read asked for", func() bool { return s.table.Loads(4500) == 2 })
		s.awaitPrice(r, 4500, 50)
		if keys := s.Keys("sku:*"); len(keys) != 1 || !slices.Equal(s.table.Batches(), []int{1, 1}) {
			t.Errorf("%d keys are cached after queries of %v ids", len(keys), s.table.Batches())
		}
	}, sandbox.Sentinel)
}

func TestAChangeCountsWhenItsTransactionCommits(t *testing.T) {
	s := onSingle(t, 3)
	s.watchForGood()
	s.start()
	r := s.reader()
	s.expectAll(r, span(1, 3))
	for _, c := range []struct {
		id, want int64
		end      func(pgx.Tx, context.Context) error
	}{{1, 50, pgx.Tx.Commit}, {2, 100, pgx.Tx.Rollback}} {
		tx, err := s.table.DB.Begin(t.Context())
		must(t, err)
		t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
		_, err = tx.Exec(t.Context(), s.table.SQL("update TABLE set price = 50 where id = $1"), c.id)
		must(t, err)
		// A later transaction overtakes it in the outbox.
		s.table.Set(3, c.id)
		s.awaitPrice(r, 3, c.id)
		s.expect(r, c.id, 100)
		must(t, c.end(tx, t.Context()))
		s.awaitDrained()
		s.awaitPrice(r, c.id, c.want)
	}
	if loads := s.table.Loads(2); loads != 1 {
		t.Errorf("the row that was rolled back was loaded %d times", loads)
	}
}

func TestAChangeDuringTheFirstLoadIsNotLost(t *testing.T) {
	onEach(t, 2, func(t *testing.T, s *shop) {
		s.watchForGood()
		s.start()
		r := s.reader()
		for id, want := range map[int64]int64{1: 50, 2: gone, 3: 50} {
			hold, read := s.table.Hold(), make(chan struct{})
			go func() {
				defer close(read)
				_, _ = r.Get(t.Context(), id)
			}()
			hold.Wait()
			if want == gone {
				s.table.Delete(id)
			} else {
				s.table.Set(id, want)
			}
			s.awaitDrained()
			hold.Release()
			<-read
			s.awaitPrice(r, id, want)
		}
	})
}

func TestAnotherWorkerTakesOverFromAFrozenFeed(t *testing.T) {
	onEach(t, 10, func(_ *testing.T, s *shop) {
		s.watchForGood()
		s.filter()
		freeze := s.startFreezable()
		r := s.reader()
		s.awaitFilter(r)
		s.expect(r, 1, 100)
		s.start()
		freeze()
		s.insert(11, 60)
		s.table.Set(1, 50)
		s.awaitDrained()
		s.awaitPrice(r, 1, 50)
		s.awaitFilter(r)
		s.expectAll(r, span(11, 60))
	})
}

func TestAKeylessDatasetFollowsItsTable(t *testing.T) {
	type total struct{ Sum int64 }
	onEach(t, 3, func(t *testing.T, s *shop) {
		def := dataset.Def[struct{}, total]{
			Name: "total", TTL: time.Hour, Watch: []dataset.Watch{{Table: s.table.Name}},
			Load: postgres.Load[struct{}, total](s.table.DB, s.table.SQL("select coalesce(sum(price), 0)::bigint as sum from TABLE")),
		}
		s.install(def)
		s.serve(def)
		r := testbed.For(s.Client(reader.Config{}), testbed.Remote(def))
		for _, step := range []struct {
			sql  string
			want int64
		}{{"select 1", 300}, {"update TABLE set price = 1", 3}, {"delete from TABLE where id = 1", 2}, {"truncate TABLE", 0}} {
			s.table.Exec(step.sql)
			s.until("the sum after "+step.sql, func() bool {
				got, err := r.Get(t.Context(), struct{}{})
				must(t, err)
				return got.Sum == step.want
			})
		}
	})
}

func TestListsFollowRowsThatMoveBetweenThem(t *testing.T) {
	onEach(t, 2, func(t *testing.T, s *shop) {
		ds := &spec.Dataset{
			Def: spec.Def{
				Name: "named", Rows: dataset.Many, TTL: time.Hour, NullTTL: time.Hour,
				Watch: []dataset.Watch{{Table: s.table.Name, Key: []string{"name"}}}, Bloom: &dataset.Bloom{},
			},
			Key: cachekey.Shape{{Name: "name", Type: cachekey.Text}},
		}
		pgsql.SQL{
			Key: ds.Key, Rows: ds.Rows,
			Query: s.table.SQL("select * from TABLE where name = key.name order by id"), Keys: s.table.SQL("select name from TABLE"),
		}.Bind(s.table.DB, ds)
		s.install(ds)
		s.serve(ds)
		r := testbed.For(s.Client(reader.Config{}), dataset.Def[string, []testbed.SKU]{Name: "named"})
		await := func(name string, want ...int64) {
			t.Helper()
			s.until("the list of "+name, func() bool {
				rows, err := r.Get(t.Context(), name)
				must(t, err)
				return slices.EqualFunc(rows, want, func(row testbed.SKU, id int64) bool { return row.ID == id })
			})
		}
		s.until("the filter to answer with an empty list", func() bool {
			e, err := r.Lookup(t.Context(), time.Now().String())
			return err == nil && len(e.Value) == 0 && e.Source == reader.FromFilter
		})
		const odd = "a:{b}/%"
		await(odd)
		await("sku 1", 1)
		s.table.Exec("update TABLE set name = $1", odd)
		await(odd, 1, 2)
		await("sku 1")
		s.table.Exec("update TABLE set name = 'sku 1' where id = 2")
		await(odd, 1)
		await("sku 1", 2)
	})
}

func TestAnnounceRefreshesAKeyOnCommit(t *testing.T) {
	s := onSingle(t, 1)
	// The triggers are on another table, so only Announce tells of changes.
	other := testbed.NewTable(t, s.table.DB, 0)
	s.def.TTL, s.def.Watch = time.Hour, []dataset.Watch{{Table: other.Name, Key: []string{"id"}}}
	s.install(s.def)
	s.filter()
	s.start()
	r := s.reader()
	s.awaitFilter(r)
	s.expect(r, 1, 100)
	must(t, pgx.BeginFunc(t.Context(), s.table.DB, func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), s.table.SQL("update TABLE set price = 50; insert into TABLE values (2, 'new', 7)"))
		return errors.Join(err, postgres.Announce[int64](t.Context(), tx, s.deployment, "sku", 1, 2))
	}))
	s.awaitPrice(r, 1, 50)
	s.awaitPrice(r, 2, 7)
}

func TestTwoDeploymentsOnOneDatabaseBothSeeEveryChange(t *testing.T) {
	a := onSingle(t, 1)
	b := shopOn(t, a.Redis, a.table)
	b.deployment += "_b"
	readers := map[*shop]*skuReader{}
	for _, s := range []*shop{a, b} {
		s.watchForGood()
		s.start()
		readers[s] = s.reader()
	}
	for price := range int64(5) {
		a.table.Set(1, price)
		for s, r := range readers {
			s.awaitPrice(r, 1, price)
		}
	}
}

func TestASecondFleetWithTheSameDeploymentNameIsRefused(t *testing.T) {
	a := onSingle(t, 1)
	b := shopOn(t, a.Redis, a.table)
	for _, s := range []*shop{a, b} {
		s.watchForGood()
		s.filter()
	}
	owner, ra := a.start(), a.reader()
	a.awaitFilter(ra)
	second := b.Launch(sandboxtest.Client(t, b.Redis), worker.Config{Feed: b.feed()}, b.def)
	rb := b.reader()
	b.until("the refusal", func() bool { return b.Log.Has("`deployment` name") })
	b.until("the refused worker to be unready", func() bool { return errors.Is(second.Ready(), feed.ErrClaimed) })
	must(t, owner.Ready())
	b.expect(rb, 1, 100)
	for price := range int64(5) {
		a.table.Set(1, price)
		a.awaitPrice(ra, 1, price)
	}
	a.insert(2, 3)
	a.awaitDrained()
	b.expect(rb, 2, 100)

	// When the owner has been gone for a while, the other takes over and drops all that it knew.
	owner.Stop()
	a.table.Exec("select setval('everwarm_feed_" + a.deployment + ".pulse', 1)")
	b.awaitPrice(rb, 1, 4)
	b.awaitFilter(rb)
	b.expect(rb, 3, 100)
	b.until("the new owner to be ready", func() bool { return second.Ready() == nil })
}

func TestRunRefusesMissingTriggers(t *testing.T) {
	s := onSingle(t, 1)
	s.watch()
	for _, damage := range []string{"alter table TABLE disable trigger user", "drop schema everwarm_feed_TABLE cascade"} {
		s.table.Exec(damage)
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		err := s.idle(s.RDB).Run(ctx)
		cancel()
		if !errors.Is(err, postgres.ErrNotInstalled) || !strings.Contains(err.Error(), "feed install") {
			t.Errorf("after %q, Run returned %v", damage, err)
		}
	}
}

func TestMinIntervalSpacesRebuildsAndKeepsTheLastChange(t *testing.T) {
	onEach(t, 1, func(t *testing.T, s *shop) {
		s.def.MinInterval = time.Second
		s.watchForGood()
		s.guard.MaxEager = 16 // On a busy machine these writes would outrun the usual budget, which the last rebuild needs.
		s.start()
		s.start()
		r, began := s.reader(), time.Now()
		// A read that waits for a refresher may ask twice, and MinInterval does not hold up a read.
		loading := s.Client(reader.Config{})
		s.expect(testbed.For(loading, s.def), 1, 100)
		must(t, loading.Close())
		var price int64
		for ; s.table.Calls() < 3; price++ {
			s.price(r, 1)
			s.table.Set(1, price)
			time.Sleep(20 * time.Millisecond)
		}
		s.table.Set(1, price)
		s.awaitDrained()
		// No read asks for the last rebuild.
		s.until("a last rebuild", func() bool { h := s.Header("sku:1"); return !h.Marked && !h.Void && !h.Absent })
		s.expect(s.reader(), 1, price)
		if loads, took := s.table.Calls(), time.Since(began); loads > 1+int(took/time.Second) {
			t.Errorf("%d loads in %v", loads, took)
		}
	})
}
