package command_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

func TestOnlyTheTokenGetsTheLatestValue(t *testing.T) {
	s := newSite(t, shop+gatewaySettings)
	g := s.serveGateway()
	old := g.call("GET /v1/sku/1", "").has(200)
	g.call("GET /v1/sku/9999", "").has(404)
	s.exec("update skus set name = 'renamed' where id <= 2; insert into skus values (9999, 'new', 1)")

	for _, headers := range [][]string{
		{noCache}, {noCache, bearer + "0"},
		{bearer, "Cache-Control: max-age=10, no-store, no-cached, max-age, max-age=, min-fresh=0"},
		{bearer, `Cache-Control: note="a\", no-cache, b"`},
	} {
		g.call("GET /v1/sku/1", "", headers...).is(old.body).with("Cache-Status", "everwarm; hit")
		g.call("GET /v1/sku?id=1", "", headers...).has(200, `"sku 1"`).with("Cache-Status", "everwarm; hit")
	}
	latest := g.call("GET /v1/sku/1", "", bearer, noCache, "If-None-Match: "+old.header.Get("ETag")).has(200, "renamed").with("Vary", "Accept-Encoding")
	g.call("GET /v1/sku/1", "", bearer, noCache, "If-None-Match: "+latest.header.Get("ETag")).has(304).with("Cache-Status", "everwarm; fwd=request")
	g.call("GET /v1/sku?id=1&id=9999", "", bearer, noCache).has(200, "renamed", "new").with("Cache-Status", "everwarm; fwd=request")
	for _, headers := range [][]string{
		{"Cache-Control: max-age=0"}, {`Cache-Control: note="a,b" ,, Max-Age="00"`}, {"Cache-Control: no-transform", "cache-control: a,\tNO-CACHE"},
	} {
		g.call("GET /v1/sku/1", "", append(headers, bearer)...).with("Cache-Status", "everwarm; fwd=request")
	}
	g.call("GET /openapi.json", "").has(200, `"#/components/parameters/latest"`, `"name":"Cache-Control"`)

	s.exec("update skus set name = 'again' where id = 1")
	g.reloads(", token: "+token, "", "only datasets with public: true")
	g.call("GET /v1/sku/1", "", "Authorization: Bearer ", noCache).has(200, "renamed")
	s.run("get sku 1").exits(0, "renamed")
	s.withoutDatabase().run("get sku 1 --latest").exits(0, "again")
}

func TestLatestReadsOfAWatchedDatasetSeeEachCommit(t *testing.T) {
	s := newSite(t, watchedSKU+"    ttl: 1h\n    max_lag: 1m\n"+gatewaySettings)
	s.run("feed install").exits(0)
	g := s.serveGateway()
	for i, read := range []func(id int) string{
		func(id int) string { return g.call(fmt.Sprint("GET /v1/sku/", id), "", bearer, noCache).body },
		func(id int) string { return g.call(fmt.Sprint("GET /v1/sku?id=7&id=", id), "", bearer, noCache).body },
		func(id int) string { return s.withoutDatabase().run(fmt.Sprint("get sku --latest ", id)).stdout },
	} {
		id := 5000 + i
		read(id)
		for _, name := range []string{"inserted", "updated"} {
			s.exec(fmt.Sprintf("insert into skus values (%d, '%s') on conflict (id) do update set name = excluded.name", id, name))
			if got := read(id); !strings.Contains(got, name) {
				t.Errorf("id %d was %s, and reads as %s", id, name, got)
			}
		}
	}
	sandboxtest.Eventually(t, "a key that has not changed needs no load", func() bool {
		return g.call("GET /v1/sku/7", "", bearer, noCache).header.Get("Cache-Status") == "everwarm; hit; detail=latest"
	})
}
