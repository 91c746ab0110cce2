package main

import (
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hibiken/asynq"
	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/shop"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

func TestUsersServers(t *testing.T) {
	t.Parallel()
	const password = "redis-secret"
	ctx, pg := t.Context(), sandboxtest.Postgres(t)
	server := sandboxtest.Redis(t, sandbox.RedisOptions{Password: password})
	rdb, flags := sandboxtest.Client(t, server), []string{"--redis", server.URL(), "--postgres", pg.URL()}
	db, err := pgx.Connect(ctx, pg.URL())
	must(t, err)
	defer db.Close(ctx)
	run := func(sql string) {
		t.Helper()
		_, err := db.Exec(ctx, sql)
		must(t, err)
	}
	expectTables := func(want string) {
		t.Helper()
		var got string
		must(t, db.QueryRow(ctx, `
			select string_agg(concat_ws('.', nspname, tablename), ' ' order by nspname)
			from pg_namespace left join pg_tables on schemaname = nspname
			where nspname !~ '^(pg_|information_schema)'`).Scan(&got))
		if got != want {
			t.Errorf("tables: %s, want %s", got, want)
		}
	}

	run("create table skus (id int); create schema everwarm_demo; create table everwarm_demo.skus (id int)")
	output := refuse(t, "the demo did not create it", flags...)
	expectTables("everwarm_demo.skus public.skus")
	run("drop schema everwarm_demo cascade")

	must(t, rdb.Set(ctx, "sku:1001", "mine", 0).Err())
	_, err = asynq.NewClientFromRedisClient(rdb).Enqueue(asynq.NewTask("welcome", nil), asynq.Queue("mail"))
	must(t, err)
	allKeys := func() []string { return slices.Sorted(slices.Values(rdb.Keys(ctx, "*").Val())) }
	keysBefore := allKeys()
	killed := start(t, nil, flags...)
	killed.expect(http.StatusForbidden, "POST", "/demo/scenarios/flush")
	killed.expect(http.StatusForbidden, "POST", "/demo/scenarios/outage")
	output += refuse(t, "another reader-demo", flags...)
	killed.end(syscall.SIGKILL)
	sandboxtest.Eventually(t, "the refresher to follow its parent", func() bool { return !killed.refresherRuns() })
	sandboxtest.Eventually(t, "Postgres to release the demo's lock", func() (released bool) {
		must(t, db.QueryRow(ctx, `select not exists (
			select from pg_locks l join pg_database d on d.oid = l.database where locktype = 'advisory' and datname = current_database())`).Scan(&released))
		return released
	})

	p := start(t, nil, flags...)
	get[shop.SKU](p, "/sku/1001")
	must(t, server.Nodes()[0].Freeze())
	if _, header := p.expect(http.StatusServiceUnavailable, "GET", "/leaderboard/3"); header.Get("X-Cache-Source") != "" {
		t.Errorf("a failed read has a source: %v", header)
	}
	must(t, server.Nodes()[0].Thaw())
	if code := p.end(syscall.SIGINT); code != 0 {
		t.Errorf("exit code %d", code)
	}

	expectTables("public.skus")
	queues, err := asynq.NewInspectorFromRedisClient(rdb).Queues()
	must(t, err)
	if keys := allKeys(); !slices.Equal(keys, keysBefore) || !slices.Equal(queues, []string{"mail"}) || rdb.Get(ctx, "sku:1001").Val() != "mine" {
		t.Errorf("Redis is not as it was: keys %q, queues %q", keys, queues)
	}
	if output += killed.output() + p.output(); strings.Contains(output, password) || strings.Contains(output, db.Config().Password) {
		t.Error("a password is in the output")
	}
}

func TestEmbeddedRedis(t *testing.T) {
	t.Parallel()
	p := start(t, []string{"PATH=" + t.TempDir()}, "--rate", "0", "--postgres", sandboxtest.Postgres(t).URL())
	if !strings.Contains(p.output(), "embedded miniredis") {
		t.Error("it does not say which Redis it uses")
	}
	if sku := get[shop.SKU](p, "/sku/2000"); sku.Name != "Cedar keycap set" {
		t.Errorf("got %+v", sku)
	}
	checkLeaderboard(p)
}
