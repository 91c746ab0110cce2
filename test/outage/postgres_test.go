package outage_test

import (
	"context"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestOldValuesAreServedWhilePostgresIsDown(t *testing.T) {
	t.Parallel()
	server := sandboxtest.Postgres(t)
	g := newRig(t, servers.Redis(t, sandbox.Cluster), server.URL())
	g.def.TTL = 200 * time.Millisecond
	w, r := g.start(), g.remote()
	g.expect(r, 1, 100)
	must(t, server.Stop(t.Context()))
	began, before := time.Now(), g.table.Calls()

	g.awaitStale(r)
	for _, id := range span(2, 50) {
		if err := g.expectUnavailable(r, id); !strings.Contains(err.Error(), "postgres") {
			t.Fatalf("the error does not name the cause: %v", err)
		}
		g.expect(r, 1, 100)
	}
	g.until("the breaker to open", func() bool { return w.Counts.Level(dataset.BreakerOpen) == 1 })
	if queries, took := g.table.Calls()-before, time.Since(began); queries > 10+int(took/time.Second) {
		t.Errorf("%d queries in %v", queries, took)
	}
	if err := w.Ready(); err != nil {
		t.Errorf("the worker is not ready: %v", err)
	}

	must(t, server.Start(t.Context()))
	g.until("Postgres", func() bool { return g.table.DB.Ping(t.Context()) == nil })
	g.table.Set(1, 50)
	g.awaitFresh(r, 1, 50)
	g.awaitFresh(r, 2, 100)
}

func TestAWorkerStartsWhilePostgresIsDown(t *testing.T) {
	t.Parallel()
	server := sandboxtest.Postgres(t)
	g := newRig(t, servers.Redis(t, sandbox.Single), server.URL())
	g.watch()
	g.def.Bloom = &dataset.Bloom{}
	g.expect(g.loading(), 1, 100)
	g.table.Set(1, 50)
	must(t, server.Stop(t.Context()))
	w, r := g.start(), g.remote()
	g.expect(r, 1, 100)
	_ = g.expectUnavailable(r, 2)

	must(t, server.Start(t.Context()))
	g.awaitFresh(r, 1, 50)
	g.awaitFresh(r, 2, 100)
	g.until("the filter", func() bool { return w.Counts.Level(dataset.FilterInUse) == 1 })
}

func TestASilentPostgresHoldsUpNoStaleRead(t *testing.T) {
	t.Parallel()
	address, err := url.Parse(servers.Postgres(t).URL())
	must(t, err)
	proxy := sandboxtest.Proxy(t, address.Host)
	address.Host = proxy.Addr()
	g := newRig(t, servers.Redis(t, sandbox.Single), address.String())
	g.def.TTL, g.def.Timeout = 200*time.Millisecond, time.Second
	w, r := g.start(), g.remote()
	g.awaitFresh(r, 1, 100)

	proxy.Pause()
	defer proxy.Resume()
	id := int64(1)
	g.until("the breaker to open", func() bool {
		id++
		_ = g.expectUnavailable(r, id)
		return w.Counts.Level(dataset.BreakerOpen) == 1
	})
	ctx, cancel := context.WithCancel(t.Context())
	cancel() // a read that waited for anything would fail
	g.awaitStale(r)
	if e, err := r.Lookup(ctx, 1); err != nil || !e.Stale {
		t.Errorf("a stale read gave %+v, %v", e, err)
	}
	proxy.Resume()
	g.table.Set(1, 50)
	g.awaitFresh(r, 1, 50)
}

func TestTheTimeoutEndsAQueryInPostgres(t *testing.T) {
	g := sharedRig(t, sandbox.Single)
	g.def.Timeout = time.Second
	g.def.Load = postgres.Load[int64, testbed.SKU](g.table.DB,
		g.table.SQL("select id, name, price from TABLE, pg_sleep(case key.id when 1 then 100 else 0 end) where id = key.id"))
	w, r := g.start(), g.remote()
	_ = g.expectUnavailable(r, 1)
	g.until("the query to fail, and to end in Postgres", func() bool {
		var running int
		must(t, g.table.DB.QueryRow(t.Context(),
			"select count(*) from pg_stat_activity where wait_event = 'PgSleep' and strpos(query, $1) > 0", g.table.Name).Scan(&running))
		return w.Counts.Of(dataset.QueryFailed) > 0 && running == 0
	})
	g.awaitFresh(r, 2, 100)
}

func TestAnIDThatIsBadSyntaxToPostgresFailsAlone(t *testing.T) {
	g := sharedRig(t, sandbox.Single)
	type match struct{ Hit bool }
	r := testbed.For(g.client(), dataset.Def[string, match]{
		Name: "search", Load: postgres.Load[string, match](g.table.DB, "select to_tsvector('red shoes') @@ to_tsquery(key.id) as hit"),
	})
	found, err := r.GetMany(t.Context(), []string{"red", "two words", "blue"})
	if err == nil || len(found) != 2 || !found["red"].Hit || found["blue"].Hit {
		t.Fatalf("found %v: %v", found, err)
	}
	for n := range 10 {
		_, err := r.Get(t.Context(), strings.Repeat("more ", n+1)+"words")
		if err == nil || !strings.Contains(err.Error(), "42601") || strings.Contains(err.Error(), "circuit breaker") {
			t.Fatalf("bad id %d: %v", n, err)
		}
	}
	if shoes, err := r.Get(t.Context(), "shoes"); err != nil || !shoes.Hit {
		t.Errorf("a good id read as %v, %v", shoes, err)
	}
}

func TestABatchThatOutlastsTheRolesTimeoutIsSplit(t *testing.T) {
	t.Parallel()
	address := servers.Database(t)
	_, err := testbed.Pool(t, address).Exec(t.Context(),
		`do $$ begin execute format('alter role current_user in database %I set statement_timeout = 2000', current_database()); end $$`)
	must(t, err)
	heavy := &spec.Dataset{Def: spec.Def{Name: "heavy", Timeout: 10 * time.Minute}, Key: cachekey.Shape{{Name: "id", Type: cachekey.Int}}}
	pgsql.SQL{Key: heavy.Key, Query: "select key.id as id from pg_sleep(0.04 + 0 * key.id)"}.Bind(testbed.Pool(t, address), heavy)
	f := testbed.New(t, servers.Redis(t, sandbox.Single))
	w := f.Worker(heavy)
	r := testbed.For(f.Client(reader.Config{}), dataset.Def[int64, struct{ ID int64 }]{Name: heavy.Name, Timeout: heavy.Timeout})
	if found, err := r.GetMany(t.Context(), span(1, 300)); err != nil || len(found) != 300 {
		t.Fatalf("found %d ids: %.300v", len(found), err)
	}
	if w.Counts.Of(dataset.QueryFailed) == 0 {
		t.Error("no batch was too heavy")
	}
}
