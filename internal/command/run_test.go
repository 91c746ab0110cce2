package command_test

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

func TestRunServesProbesMetricsAndAJSONLog(t *testing.T) {
	s := newSite(t, sku)
	log := s.serve("--log-format", "json")
	s.run("get sku 1").exits(0)
	if status, _ := log.fetch(t, "/healthz"); status != http.StatusOK {
		t.Errorf("/healthz: %d", status)
	}
	if _, page := log.fetch(t, "/metrics"); !strings.Contains(page, `dataset="sku"`) || !strings.Contains(page, "go_goroutines") {
		t.Errorf("/metrics:\n%s", page)
	}
	for line := range strings.Lines(log.String()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}

	taken := log.await(t, `"address":"(.+?)"`)[1]
	s.run("run -c "+s.write("second.yaml", "listen: "+taken+"\nredis: "+s.redis+"\npostgres: "+s.postgres+"\ndatasets:"+sku)).
		exits(1, "address already in use", "listen: off")
}

func TestWrongSQLIsRefusedWithItsLine(t *testing.T) {
	s := newSite(t, strings.Replace(sku, "name, price", "title", 1))
	s.run("run").exits(2, "everwarm.yaml:6:", `"title" does not exist`)
	s.run("check").exits(4, "ok postgres", "error sku SQL", "everwarm.yaml:6:")
}

func TestAWrongLoginIsRefusedAndNotShown(t *testing.T) {
	s := newSite(t, sku)
	wrongRedis, wrongPostgres := s, s
	server := sandboxtest.Redis(t, sandbox.RedisOptions{Password: "right"})
	wrongRedis.redis = strings.Replace(server.URL(), "right", "hunter2", 1)
	address, err := url.Parse(s.postgres)
	s.must(err)
	address.User = url.UserPassword("nobody", "hunter2")
	wrongPostgres.postgres = address.String()
	for _, wrong := range []site{wrongRedis, wrongPostgres} {
		for _, o := range []outcome{wrong.run("run").exits(2, "hint: check the user"), wrong.run("check").exits(4)} {
			if strings.Contains(o.stdout+o.stderr, "hunter2") {
				t.Errorf("%s shows the password:\n%s%s", o.line, o.stdout, o.stderr)
			}
		}
	}
}

func TestRunWaitsForServersThatAreDown(t *testing.T) {
	s := newSite(t, sku)
	database, cache := sandboxtest.Postgres(t), sandboxtest.Redis(t, sandbox.RedisOptions{})
	s.postgres, s.redis = database.URL(), cache.URL()
	s.exec(tables)
	// Only Postgres can tell that this query is wrong.
	wrong := s
	wrong.prefix, wrong.datasets = "wrong:", strings.Replace(sku, "keys: select id from skus", "keys: select id from nowhere", 1)
	s.must(database.Stop(t.Context()))
	s.must(cache.Nodes()[0].Kill())

	log, _ := s.launch()
	wrongLog, wait := wrong.launch()
	s.run("check").exits(4, "error redis", "error postgres")
	log.await(t, "waiting for Postgres")
	wrongLog.await(t, "waiting for Postgres")
	s.must(database.Start(t.Context()))
	log.await(t, "refresher started")
	healthy, _ := log.fetch(t, "/healthz")
	if ready, _ := log.fetch(t, "/readyz"); healthy != http.StatusOK || ready != http.StatusServiceUnavailable {
		t.Errorf("without Redis, /healthz is %d and /readyz %d", healthy, ready)
	}
	s.must(cache.Nodes()[0].Start(t.Context()))
	log.awaitReady(t)
	s.run("get sku 1").exits(0, "sku 1")

	if code := wait(); code != 2 || !strings.Contains(wrongLog.String(), `"nowhere" does not exist`) || strings.Contains(wrongLog.String(), "refresher started") {
		t.Errorf("exit %d:\n%s", code, wrongLog)
	}
}
