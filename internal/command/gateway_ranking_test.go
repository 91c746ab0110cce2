package command_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

const firstBoard = "/v1/scores/" + firstGame

func TestGatewayAsksABoard(t *testing.T) {
	s := newArcade(t, scores+"    public: true\n"+names+sku+gatewaySettings)
	g := s.serveGateway()
	for query, want := range answers {
		g.call("GET "+firstBoard+"?"+query, "").is(want)
	}
	for query, want := range refusals {
		g.call("GET "+firstBoard+"?"+query, "").has(400, want).with("Cache-Control", "no-store")
	}
	g.call("GET "+firstBoard+"?utm=1", "").is(s.run("get scores " + firstGame).stdout)
	g.call("GET /v1/scores/3/2027-01-31?member=1", "").is(`{"size":0,"rows":[]}`)
	g.call("GET /v1/names?member=a,b", "", bearer).is(`{"size":3,"rows":[{"rank":1,"value":{"name":"a,b","n":3}}]}`)
	g.call("GET /v1/names", "").has(401)
	for path, want := range map[string]string{
		"/v1/scores?id=1/2027-01-31&id=2/2027-01-31": "one board at a time, at /v1/scores/{game}/{day}",
		"/v1/scores":             "one board at a time",
		"/v1/names?id=1":         "one board at a time",
		"/v1/scores/1":           "bad key",
		"/v1/names?member=%zz":   "invalid URL escape",
		"/v1/names?member=%00":   "member: bad key",
		"/v1/sku/1?member=1":     "member is only for rankings",
		"/v1/sku?id=1&offset=10": "offset is only for rankings",
	} {
		g.call("GET "+path, "", bearer).has(400, want)
	}

	var described struct{ Paths map[string]json.RawMessage }
	s.must(json.Unmarshal([]byte(g.call("GET /openapi.json", "").has(200).body), &described))
	get := string(described.Paths["/v1/scores/{game}/{day}"])
	if len(described.Paths) != 1 || !strings.Contains(get, "parameters/around") || !strings.Contains(get, "responses/board") || strings.Contains(get, "404") {
		t.Errorf("got %s", described.Paths)
	}
}

func TestGatewayLetsCachesKeepABoard(t *testing.T) {
	s := newArcade(t, scores+"    public: true\n"+gatewaySettings)
	g := s.serveGateway()
	const get = "GET " + firstBoard
	first := g.call(get, "").has(200).with("Cache-Status", "everwarm; fwd=miss").with("Age", "")
	if control := first.header.Get("Cache-Control"); !regexp.MustCompile(`^public, max-age=3[56]\d\d, stale-while-revalidate=60`).MatchString(control) {
		t.Errorf("the ttl of an hour gives %s", control)
	}
	unchanged := "If-None-Match: " + first.header.Get("ETag")
	g.call(get, "", unchanged).has(304).with("Cache-Status", "everwarm; hit")
	g.call(get+"?limit=99", "", unchanged).has(200)
	g.call(get, "", "Accept-Encoding: gzip").with("Content-Encoding", "gzip")
	g.call("HEAD "+firstBoard, "").has(200).with("Content-Length", fmt.Sprint(len(first.body)))

	// The dataset is not watched, so only these show a change.
	raise := func(points int) string {
		s.exec(fmt.Sprint("update scores set points = ", points, " where player = 42"))
		return fmt.Sprintf(`{"rank":1,"value":{"player":42,"points":%d}}`, points)
	}
	top := raise(1001)
	g.call(get, "", noCache).is(first.body)
	g.call(get, "", noCache, bearer, unchanged).has(200, top).with("Cache-Status", "everwarm; fwd=request")
	top = raise(1002)
	g.call("POST /v1/scores/refresh", `{"ids":["`+firstGame+`"],"wait":true}`, bearer).has(200, `"changed":1`)
	g.call(get, "").has(200, top)
	top = raise(1003)
	g.call("POST /v1/scores/invalidate", `{"ids":["`+firstGame+`"]}`, bearer).has(200, `"invalidated":1`)
	g.call(get, "").has(200, top)
}

func TestGatewayFollowsABoard(t *testing.T) {
	s := newArcade(t, scores+"    watch: true\n    max_lag: 3s\n"+gatewaySettings)
	s.run("feed install").exits(0)
	g := s.serveGateway()
	const get = "GET " + firstBoard + "?limit=1"
	g.call(get, "", bearer, noCache).is(gameRows([2]int{1, 1200}))
	s.exec("update scores set points = 999 where player = 42")
	sandboxtest.Eventually(t, "the page has the commit, and may be kept for max_lag", func() bool {
		page := g.call(get, "", bearer).has(200).with("Age", "")
		return strings.Contains(page.body, `"points":999`) && page.header.Get("Cache-Control") == "private, max-age=3, stale-if-error=60"
	})
	s.exec("delete from scores where player = 42")
	g.call(get, "", bearer, noCache).has(200, `{"size":1199,`)
}

func TestGatewayNamesTheMemberThatFailsABoard(t *testing.T) {
	s := newArcade(t, scores+"    public: true\n"+gatewaySettings)
	s.exec("insert into scores (game, player, points) values (1, 42, 0), (2, null, 0)")
	g := s.serveGateway()
	g.call("GET "+firstBoard, "", bearer).has(503, `member \"42\" has more than one row`)
	g.call("GET /v1/scores/2/2027-01-31", "", bearer).has(503, `the column \"player\", is NULL`)
	g.call("GET "+firstBoard, "").has(503, `{"error":"unavailable; try again"}`)
	s.run("get scores "+firstGame).exits(1, `member "42" has more than one row`)
}

func TestAReloadTurnsADatasetIntoARankingAndBack(t *testing.T) {
	const plain = "    rows: many\n"
	s := newArcade(t, strings.Replace(scores, scoreRanking, plain, 1)+gatewaySettings)
	r, g := s.start("run"), s.start("gateway")
	const get, row = "GET /v1/scores/2/2027-01-31", `{"player":1,"points":5}`
	// Until the fleet has agreed, a read may fail, but it never gets what the other kind of dataset has stored.
	becomes := func(want string) {
		t.Helper()
		sandboxtest.Eventually(t, "the gateway serves "+want, func() bool {
			got := g.call(get, "", bearer)
			return got.status != 503 && got.is(want).status == 200
		})
	}
	becomes("[" + row + "]")
	for _, d := range []*daemon{g, r} {
		d.reloads(plain, scoreRanking, "reloaded the file")
	}
	becomes(`{"size":1,"rows":[{"rank":1,"value":` + row + "}]}")
	for _, d := range []*daemon{r, g} {
		d.reloads(scoreRanking, plain, "reloaded the file")
	}
	becomes("[" + row + "]")
}
