package command_test

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/dataset"
)

const (
	token   = "0123456789abcdef0123456789abcdef"
	bearer  = "Authorization: Bearer " + token
	noCache = "Cache-Control: no-cache"

	// gatewaySettings follows the datasets.
	gatewaySettings = "gateway: {listen: 127.0.0.1:0, token: " + token + "}\n"

	shop = sku + `    public: true
    ttl: 1h
  secret:
    key: {id: int}
    query: select 100 / (id - 13) as n from skus where id = key.id
  pair:
    key: {region: text, lang: text}
    query: select key.region, key.lang
    public: true
  page:
    key: {path: text}
    query: select key.path
    public: true
  total:
    query: select count(*) from skus
`
)

// serveGateway starts a refresher, and a gateway that has no database credentials.
func (s site) serveGateway() *daemon {
	s.Helper()
	s.serve()
	return s.withoutDatabase().start("gateway")
}

func TestGatewayReadsAsGetDoes(t *testing.T) {
	s := newSite(t, shop+gatewaySettings)
	g := s.serveGateway()
	first := g.call("GET /v1/sku/42", "").with("Cache-Status", "everwarm; fwd=miss").with("Content-Type", "application/json")
	first.is(s.run("get sku 42").stdout)
	g.call("GET /v1/sku/0042?utm=1", "").is(first.body).with("Cache-Status", "everwarm; hit")
	g.call("HEAD /v1/sku/42", "").has(200).with("Content-Length", fmt.Sprint(len(first.body)))
	g.call("GET /v1/pair/eu/de", "").is(s.run("get pair eu/de").stdout)
	g.call("GET /v1/page/a//../b", "").is(`{"path":"a//../b"}`)
	g.call("GET /v1/page/refresh", "").is(`{"path":"refresh"}`)
	g.call("GET /v1/total", "", bearer).is(`{"count":1200}`)

	for line, status := range map[string]int{
		"GET /v1/sku/9999": 404, "GET /v1/sku/x": 400, "GET /v1/sku/": 400, "GET /v1/sku": 400, "GET /v1/sku?id=%zz": 400, "GET /v1/pair/eu": 400,
		"GET /v1/page/%00": 400, "GET /v1/page/" + strings.Repeat("x", 1025): 400, "GET /v1/total/1": 400,
		"GET /v1/nothing/1": 404, "GET /nothing": 404, "DELETE /v1/sku/1": 405, "PUT /v1/sku/refresh": 405, "POST /healthz": 405,
		"GET /v1/sku?id=1" + strings.Repeat("&id=1", 1000): 400,
	} {
		g.call(line, "", bearer).has(status, `{"error":"`).with("Cache-Control", "no-store").with("Content-Type", "application/json")
	}
}

func TestGatewayKeepsAnyTextInAnID(t *testing.T) {
	g := newSite(t, shop+gatewaySettings).serveGateway()
	random, pieces := rand.New(rand.NewPCG(1, 2)), strings.Split(`/ % %2F .. ? # & + ; : {x} " \ é 字 a`+"\n \u2028 ", " ")
	text := func() (s string) {
		for range random.IntN(5) {
			s += pieces[random.IntN(len(pieces))] + strings.Repeat(" ", random.IntN(2))
		}
		return s
	}
	for range 30 {
		region, lang := text(), text()
		var pair struct{ Region, Lang string }
		var page struct{ Path string }
		var pages struct {
			Values map[string]struct{ Path string }
		}
		g.must(json.Unmarshal([]byte(g.call("GET /v1/pair/"+url.PathEscape(region)+"/"+url.PathEscape(lang), "").has(200).body), &pair))
		g.must(json.Unmarshal([]byte(g.call("GET /v1/page/"+url.PathEscape(region), "").has(200).body), &page))
		g.must(json.Unmarshal([]byte(g.call("GET /v1/page?id="+url.QueryEscape(region), "").has(200).body), &pages))
		if pair.Region != region || pair.Lang != lang || page.Path != region || pages.Values[region].Path != region || len(pages.Values) != 1 {
			t.Errorf("%q and %q came back as %q, %q and %q", region, lang, pair, page, pages)
		}
	}
}

func TestGatewayBatches(t *testing.T) {
	s := newSite(t, shop+gatewaySettings)
	g := s.serveGateway()
	whole := g.call("GET /v1/secret?id=14&id=9999&id=15&id=14&id=015", "", bearer).is(`{"values":{"14":{"n":100},"15":{"n":50},"015":{"n":50}},"errors":{}}`)
	if control := whole.header.Get("Cache-Control"); !regexp.MustCompile(`^private, max-age=(2\d|30),`).MatchString(control) {
		t.Errorf("a batch with an absent id outlives null_ttl: %s", control)
	}
	g.call("GET /v1/secret?id=14&id=9999&id=15&id=015", "", bearer, "If-None-Match: "+whole.header.Get("ETag")).has(304)
	g.call("GET /v1/secret?id=14&id=9999&id=15", "", bearer, "If-None-Match: "+whole.header.Get("ETag")).has(200)
	g.call("GET /v1/secret?id=14&id=x&id=13", "", bearer).with("Cache-Control", "no-store").with("ETag", "").
		is(`{"values":{"14":{"n":100}},"errors":{"x":"bad key: \"x\" is not a 64-bit integer","13":"unavailable; try again"}}`)
	g.call("GET /v1/secret?id=13", "", bearer).has(503).with("Retry-After", "1")

	large := g.call("GET /v1/sku?id="+strings.Join(strings.Fields(numbers(1, 1000)), "&id="), "", "Accept-Encoding: br, gzip").with("Content-Encoding", "gzip")
	unzipped, err := gzip.NewReader(strings.NewReader(large.body))
	s.must(err)
	var all struct{ Values map[int]struct{ Name string } }
	if s.must(json.NewDecoder(unzipped).Decode(&all)); len(all.Values) != 1000 || all.Values[777].Name != "sku 777" {
		t.Errorf("got %d values", len(all.Values))
	}
}

func TestGatewayNeedsItsToken(t *testing.T) {
	s := newSite(t, shop+gatewaySettings)
	g := s.serveGateway()
	closed := []string{"GET /v1/secret/1", "GET /v1/secret?id=1", "GET /v1/nothing/1", "POST /v1/sku/refresh", "POST /v1/sku/invalidate", "GET /metrics"}
	for _, line := range closed {
		for _, header := range []string{"Accept: */*", bearer + "0", bearer[:len(bearer)-1], "Authorization: Basic " + token, "Authorization: Bearer"} {
			g.call(line, `{"ids":["1"]}`, header).has(401).with("WWW-Authenticate", `Bearer realm="everwarm"`).with("Cache-Control", "no-store")
		}
	}
	g.call("GET /v1/secret/1", "", "Authorization: bearer  "+token).has(200).with("Vary", "Accept-Encoding, Authorization")
	g.call("GET /metrics", "", bearer).has(200, "go_goroutines")
	g.call("GET /openapi.json", "", bearer).has(200, `"/v1/secret/{id}"`, `"/v1/pair/{region}/{lang}"`, `"/v1/sku/refresh"`, `"/v1/total"`)
	if open := g.call("GET /openapi.json", "").has(200, `"/v1/sku/{id}"`).body; strings.Contains(open, "secret") || strings.Contains(open, "/v1/sku/refresh") {
		t.Errorf("a stranger sees %s", open)
	}

	g.reloads(", token: "+token, "", "only datasets with public: true")
	for _, line := range closed {
		g.call(line, `{"ids":["1"]}`, bearer).has(401)
		g.call(line, `{"ids":["1"]}`, "Authorization: Bearer ").has(401)
	}
	g.call("GET /v1/sku/1", "").has(200)
	if strings.Contains(g.log.String(), token) {
		t.Errorf("the log has the token:\n%s", g.log)
	}
}

func TestOnlyTheGatewayExpandsItsToken(t *testing.T) {
	s := newSite(t, "")
	for written, want := range map[string]string{
		"hunter2":                           "fewer than 32 characters",
		`""`:                                "fewer than 32 characters",
		"$hunter2" + token:                  "write the token's variable as",
		`"hunter2\n` + token + `"`:          "line break",
		`"${EVERWARM_TEST_UNSET}"`:          "EVERWARM_TEST_UNSET is not set",
		`"${EVERWARM_TEST_UNSET:-hunter2}"`: "fewer than 32 characters",
	} {
		s.datasets = sku + "gateway: {token: " + written + "}"
		s.run("status").exits(0)
		if o := s.run("gateway").exits(2, "everwarm.yaml:10: gateway.token:", want); strings.Contains(o.stderr, "hunter2") {
			t.Errorf("the token is shown: %s", o.stderr)
		}
	}
}

func TestGatewayFollowsHTTPCaching(t *testing.T) {
	s := newSite(t, shop+`  watched:
    key: {id: int}
    query: select repeat(name, 500) as text from skus where id = key.id
    ttl: 1h
    max_stale: 10s
    max_lag: 1m
    watch: true
`+gatewaySettings)
	s.run("feed install").exits(0)
	g := s.serveGateway()
	first := g.call("GET /v1/sku/1", "").has(200).with("Vary", "Accept-Encoding")
	if control := first.header.Get("Cache-Control"); !regexp.MustCompile(`^public, max-age=(35\d\d|3600), stale-while-revalidate=60, stale-if-error=60$`).MatchString(control) {
		t.Errorf("Cache-Control: %s", control)
	}
	tag := first.header.Get("ETag")
	g.call("POST /v1/sku/refresh", `{"ids":["1"],"wait":true}`, bearer).has(200, `"unchanged":1`)
	for _, match := range []string{tag, `"other", ` + strings.TrimPrefix(tag, "W/"), "*"} {
		if r := g.call("GET /v1/sku/1", "", "If-None-Match: "+match).has(304).with("ETag", tag).with("Vary", "Accept-Encoding"); r.header.Get("Cache-Control") == "" {
			t.Error("a 304 has no Cache-Control")
		}
	}
	s.exec("update skus set price = 7 where id = 1")
	g.call("POST /v1/sku/invalidate", `{"ids":["1"]}`, bearer).has(200)
	g.call("GET /v1/sku/1", "", "If-None-Match: "+tag).has(200, "7.00")

	plain := g.call("GET /v1/watched/2", "", bearer, "Accept-Encoding: gzip;q=0, *").with("Content-Encoding", "")
	mayBeKept := func(seconds string) {
		t.Helper()
		for _, line := range []string{"GET /v1/watched/2", "GET /v1/watched?id=2&id=3"} {
			sandboxtest.Eventually(t, line+" may be kept for "+seconds+" s", func() bool {
				return g.call(line, "", bearer).header.Get("Cache-Control") == "private, max-age="+seconds+", stale-if-error=10"
			})
		}
	}
	mayBeKept("5")
	g.reloads("max_lag: 1m", "max_lag: 2500ms", "reloaded the file")
	mayBeKept("2")
	g.reloads("    max_lag: 2500ms\n", "", "reloaded the file")
	mayBeKept("1")
	g.reloads("    watch: true\n", "", "reloaded the file")
	mayBeKept("5") // The refreshers still watch it.
	zipped := g.call("GET /v1/watched/2", "", bearer, "Accept-Encoding: GZIP; q=0.5").with("Content-Encoding", "gzip").with("ETag", plain.header.Get("ETag"))
	unzipped, err := gzip.NewReader(strings.NewReader(zipped.body))
	s.must(err)
	text, err := io.ReadAll(unzipped)
	s.must(err)
	plain.is(string(text))
}

func TestGatewayChangesAsTheCommandsDo(t *testing.T) {
	s := newSite(t, shop+gatewaySettings)
	g := s.serveGateway()
	g.call("GET /v1/secret?id=1&id=2", "", bearer).has(200)
	g.call("POST /v1/secret/refresh", `{"ids":["1",2,"02","13","9999"],"wait":true}`, bearer).is(s.run("refresh secret 1 2 13 9999 --wait --json").stdout)
	g.call("POST /v1/secret/refresh", `{"ids":["1","2"]}`, bearer).is(s.run("refresh secret 1 2 --json").stdout).with("Cache-Control", "no-store")
	g.call("POST /v1/secret/invalidate", `{"ids":["1"]}`, bearer).is(s.run("invalidate secret 1 --json").stdout)
	g.call("POST /v1/total/invalidate", "", bearer).is(s.run("invalidate total --json").stdout)
	g.call("POST /v1/sku/refresh", `{"wait":true,"ids":[`+strings.Join(strings.Fields(numbers(1, 1000)), ",")+`]}`, bearer).has(200, `"changed":1000`)

	for i := range 20 {
		s.exec(fmt.Sprintf("update skus set name = 'take %d' where id = 1", i))
		if i%2 == 0 {
			g.call("POST /v1/sku/invalidate", `{"ids":["1"]}`, bearer).has(200)
		} else {
			g.call("POST /v1/sku/refresh", `{"ids":["1"],"wait":true}`, bearer).has(200)
		}
		g.call("GET /v1/sku/1", "").has(200, fmt.Sprintf(`"take %d"`, i))
	}

	for body, want := range map[string]string{
		"": "no id is given", `{"ids":[]}`: "no id is given", `{"id":["1"]}`: "unknown field", `{"ids":["1","x"]}`: "not a 64-bit integer",
		`{"ids":[null]}`: "a string or a number", `{"ids":["1"]}{}`: "more follows", "ids=1": "not JSON", `{"ids":["1"],"wait":true}`: "only a refresh",
		`{"ids":[1` + strings.Repeat(",1", 1000) + `]}`: "the limit is 1000",
	} {
		g.call("POST /v1/sku/invalidate", body, bearer).has(400, want)
	}
	g.call("POST /v1/sku/invalidate", strings.Repeat(" ", 1<<20+1), bearer).has(413, "1 MB")
}

func TestGatewayServesThroughOutagesAndTellsStrangersNoCause(t *testing.T) {
	s := newSite(t, sku+"    public: true\n"+gatewaySettings)
	cache := sandboxtest.Redis(t, sandbox.RedisOptions{})
	s.redis = cache.URL()
	g := s.serveGateway()
	value := g.call("GET /v1/sku/1", "").has(200).body
	const unavailable = `{"error":"unavailable; try again"}` + "\n"

	s.exec("alter table skus rename to moved")
	failed := g.call("GET /v1/sku/2", "").has(503, unavailable).with("Retry-After", "1").with("Cache-Control", "no-store")
	g.log.await(t, `a read failed.*skus`)

	g.call("GET /v1/sku/1", "", bearer, noCache).has(503, unavailable)
	g.call("GET /v1/sku?id=1", "", bearer, noCache).has(503, unavailable)
	s.run("get sku 1 --latest").prints(1, "null")

	s.must(cache.Nodes()[0].Kill())
	sandboxtest.Eventually(t, "the value is served as stale", func() bool {
		r := g.call("GET /v1/sku/1", "").is(value)
		return r.header.Get("Cache-Status") == "everwarm; hit; detail=stale" && strings.Contains(r.header.Get("Cache-Control"), "max-age=0,")
	})
	if r := g.call("GET /v1/sku/3", "").has(503); r.body != unavailable || failed.body != unavailable {
		t.Errorf("a stranger sees %s and %s", r.body, failed.body)
	}
	g.call("GET /v1/sku/1", "", bearer, noCache).has(503, unavailable)
	g.reloads("public: true", "public: true\n    timeout: 3s", "the old one stays")
	g.call("GET /v1/sku/1", "").is(value)
	g.call("GET /readyz", "").has(200)
	g.call("POST /v1/sku/invalidate", `{"ids":["1"]}`, bearer).has(503)
	g.call("GET /v1/sku/1", "").has(503)
}

func TestGatewayReloadsAndDrainsWithNoRequestLost(t *testing.T) {
	s := newSite(t, shop+gatewaySettings)
	began, release := make(chan struct{}, 2), make(chan struct{})
	s.goDatasets = []dataset.Source{dataset.Def[int64, int64]{Name: "slow", Load: func(ctx context.Context, ids []int64) (map[int64]int64, error) {
		began <- struct{}{}
		select {
		case <-release:
		case <-ctx.Done():
		}
		return map[int64]int64{ids[0]: ids[0]}, ctx.Err()
	}}}
	g := s.serveGateway()
	g.call("GET /v1/secret/1", "", bearer).has(200)

	other := strings.ToUpper(token)
	g.reloads(token, other, "reloaded the file")
	g.call("GET /v1/secret/1", "", bearer).has(401)
	g.call("GET /v1/secret/1", "", "Authorization: Bearer "+other).has(200)
	sandboxtest.Eventually(t, "a hit in the local cache, which outlives the reload", func() bool {
		return strings.Contains(g.call("GET /metrics", "", "Authorization: Bearer "+other).body, `everwarm_reads_total{dataset="secret",source="local"} 1`)
	})
	g.reloads(other, token, "reloaded the file")
	g.reloads(token, "short", "fewer than 32 characters")
	g.reloads("ttl: 1h", "ttl: soon", "is not a duration")
	g.reloads("{listen: 127.0.0.1:0", "{listen: "+g.address(), "address already in use")
	g.call("GET /v1/secret/1", "", bearer).has(200)

	var pending sync.WaitGroup
	pending.Go(func() { g.call("GET /v1/slow/1", "", bearer).is("1") })
	<-began
	pending.Go(func() { g.reloads("  secret:", "  renamed:", "reloaded the file") })
	sandboxtest.Eventually(t, "the dataset is gone", func() bool { return g.call("GET /v1/secret/1", "", bearer).status == http.StatusNotFound })
	release <- struct{}{}
	pending.Wait()
	if page := g.call("GET /metrics", "", bearer).body; strings.Contains(page, `dataset="secret"`) {
		t.Error("a dataset that is gone still has metrics")
	}

	g.reloads("{listen: 127.0.0.1:0", "{listen: 127.0.0.1:00", "listening")
	pending.Go(func() { g.call("GET /v1/slow/2", "", bearer).is("2") })
	<-began
	pending.Go(func() { g.stop() })
	g.log.await(t, "draining")
	release <- struct{}{}
	if pending.Wait(); g.stop() != 0 {
		t.Errorf("exit %d", g.stop())
	}
}

func TestGatewayDropsASlowClient(t *testing.T) {
	g := newSite(t, sku+gatewaySettings).withoutDatabase().start("gateway")
	conn, err := net.Dial("tcp", g.address())
	g.must(err)
	defer conn.Close()
	_, err = io.WriteString(conn, "GET /healthz HTTP/1.1\r\nHost: ")
	g.must(err)
	g.must(conn.SetReadDeadline(time.Now().Add(30 * time.Second)))
	if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the connection stays open")
	}
}

func TestGatewayBlamesAKeyOnlyIfTheQueryCannotCastIt(t *testing.T) {
	s := newSite(t, `
  host:
    key: {ip: text}
    query: select name from skus where key.ip is not null and key.ip::inet << '10.0.0.0/8' and id = 1
  day:
    key: {id: int, day: text}
    query: select key.day::date as day from skus where id = key.id::int
  named:
    key: {name: text}
    query: select name::int from skus where name = key.name
  broken:
    key: {id: int}
    query: select ratio() + key.id as n
  board:
    key: {ip: text}
    query: select id, price from skus where key.ip::inet << '10.0.0.0/8' and id < 3
    ranking: {member: id, order: price}
`+gatewaySettings)
	s.exec("create function ratio() returns int language sql immutable as 'select 1'")
	g := s.serveGateway()
	s.exec("create or replace function ratio() returns int language sql immutable as $$select 'x'::text::int$$")
	g.call("GET /v1/host/10.0.0.1", "", bearer).is(`{"name":"sku 1"}`)
	for range 2 { // The second answer is from the failure in Redis.
		for _, path := range []string{"host/nonsense", "day/1/never", "day/9999999999/2027-01-31", "board/nonsense"} {
			g.call("GET /v1/"+path, "", bearer).has(400, "cannot take this id").with("Retry-After", "")
		}
	}
	g.call("GET /v1/host?id=other&id=10.0.0.2", "", bearer).has(200, `"10.0.0.2":{`, `"other":"bad key`)
	g.call("GET /v1/named/sku%201", "", bearer).has(503)
	g.call("GET /v1/broken/1", "", bearer).has(503)
}

func TestGatewayServesARawMessageAsJSON(t *testing.T) {
	s := newSite(t, sku+gatewaySettings)
	type page struct {
		Doc   json.RawMessage `msgpack:"doc"`
		Bytes []byte          `msgpack:"bytes"`
	}
	s.goDatasets = []dataset.Source{goDataset("page", func(int64) page { return page{json.RawMessage("{\"a\":\n[1.50]}"), []byte("1")} })}
	s.serveGateway().call("GET /v1/page/1", "", bearer).is(`{"doc":{"a":[1.50]},"bytes":"MQ=="}`)
}

func TestGatewayTakesABatchAsAPost(t *testing.T) {
	g := newSite(t, shop+gatewaySettings).serveGateway()
	g.call("POST /v1/sku", `{"ids":[1,"02","x",9999]}`).is(g.call("GET /v1/sku?id=1&id=02&id=x&id=9999", "").body)
	g.call("POST /v1/sku", `{"ids":[1]}`, "If-None-Match: *").has(200).with("Cache-Control", "no-store")
	g.call("POST /v1/secret", `{"ids":[14]}`).has(401)
	g.call("POST /v1/secret", `{"ids":[14]}`, bearer, noCache).has(200, `{"n":100}`).with("Cache-Status", "everwarm; fwd=request")
	g.call("POST /v1/total", `{"ids":[1]}`, bearer).has(405)
	g.call("POST /v1/sku?id=1", `{"ids":[1]}`).has(400, "in its body")
	for _, body := range []string{"", `{"ids":[1],"wait":true}`, `{"ids":[1` + strings.Repeat(",1", 1000) + `]}`} {
		g.call("POST /v1/sku", body).has(400)
	}
}

func TestGatewayDoesNotEchoAHugeRequest(t *testing.T) {
	g := newSite(t, shop+gatewaySettings).serveGateway()
	if body := g.call("POST /v1/sku", `{"`+strings.Repeat("\x7f", 100_000)+`":1}`).has(400).body; len(body) > 4000 {
		t.Errorf("the answer has %d bytes", len(body))
	}
}
