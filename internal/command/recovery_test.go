package command_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/maintenance"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

func TestRefreshAllCoversARowThatWasDeleted(t *testing.T) {
	s := newSite(t, strings.Replace(sku, "select id from skus", "select id from skus where id < 10", 1)+"    ttl: 1h\n")
	s.serve()
	s.run("get sku 1").exits(0, "sku 1")
	s.run("inspect sku 1").exits(0, "fresh")
	s.exec("delete from skus where id = 1")
	s.run("refresh sku --all --wait").exits(0, "8 changed")
	s.run("inspect sku 1").exits(0, "stale")
	sandboxtest.Eventually(t, "reads to find it gone", func() bool { return strings.Contains(s.run("get sku 1").stderr, "not found") })
}

func TestAFullRedisShowsUntilARefresherMakesRoom(t *testing.T) {
	s := newSite(t, `
  sku:
    key: {id: int}
    query: select id, (select string_agg(md5(id || '/' || n), '') from generate_series(1, 256) n) as noise from skus where id = key.id
    keys: select id from skus
    batch: 20
`)
	server := sandboxtest.Redis(t, sandbox.RedisOptions{})
	rdb := sandboxtest.Client(t, server)
	s.redis = server.URL()
	s.must(rdb.ConfigSet(t.Context(), "maxmemory", "512kb").Err())
	s.run("check").exits(4, "error redis memory", "new values cannot be stored")

	s.must(rdb.ConfigSet(t.Context(), "maxmemory", "0").Err())
	log := s.serve()
	s.run("refresh sku --all --wait").exits(0, "1200 changed")
	used := maintenance.ReadMemory(redisconn.Info(rdb.Info(t.Context(), "memory").Val())).Used
	s.must(rdb.ConfigSet(t.Context(), "maxmemory", fmt.Sprint(used*9/10)).Err()) // so that it refuses writes

	s.eventually("status", "Keys of sku were evicted")
	s.run("status").exits(0, "of its maxmemory")
	s.run("check").exits(0, "warning sku memory")
	s.eventually("get sku 1200 1199 1198 1197", "noise")
	if _, page := log.fetch(t, "/metrics"); !strings.Contains(page, `everwarm_keys_evicted_total{dataset="sku"}`) ||
		strings.Contains(page, `everwarm_keys_evicted_total{dataset="sku"} 0`) {
		t.Errorf("no eviction is counted in\n%s", page)
	}
}
