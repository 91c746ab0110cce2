package main

import (
	"encoding/json"
	"net"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/lab"
	"github.com/everwarm/everwarm/cmd/reader-demo/internal/shop"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/ranking"
)

func TestOwnServers(t *testing.T) {
	t.Parallel()
	// Postgres may run as another user, who cannot enter t.TempDir.
	scratch, err := os.MkdirTemp("", "demo")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(scratch)) })
	must(t, os.Chmod(scratch, 0o755))
	p := start(t, []string{"TMPDIR=" + scratch})

	checkShop(p)
	checkLeaderboard(p)
	checkRefusals(p)
	checkPage(p)
	checkAbsentIDs(p)
	// Cache-aside asks once for each read, so anything more would be the everyday traffic's.
	if r := checkHotKey(p, "from its local cache"); r.Aside.Value > int64(r.Aside.Reads) {
		t.Errorf("hot key: %+v", r)
	}

	if code := p.end(syscall.SIGINT); code != 0 || p.refresherRuns() {
		t.Errorf("after Ctrl-C: exit code %d, refresher running: %v", code, p.refresherRuns())
	}
	if left, _ := os.ReadDir(scratch); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func checkShop(p *process) {
	t := p.t
	if got, want := get[shop.SKU](p, "/sku/1001"), (shop.SKU{ID: 1001, Name: "Walnut keycap set", Category: "Keyboards", Price: "56.99", Stock: 253}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	// The change feed marks everything stale when it first starts.
	sandboxtest.Eventually(t, "the headers of a fresh value", func() bool {
		_, header := p.expect(http.StatusOK, "GET", "/sku/1001")
		_, err := strconv.Atoi(header.Get("X-Cache-Age-Ms"))
		return err == nil && header.Get("X-Cache-Source") != "" && header.Get("X-Cache-Stale") == "false"
	})
	if best := get[[]shop.Champion](p, "/champions"); len(best) != 10 || best[0].Score <= best[9].Score {
		t.Errorf("champions: %v", best)
	}
	if posts := get[[]shop.Post](p, "/feed/eu/de"); len(posts) != 10 || !strings.HasPrefix(posts[0].Body, "kaufte") {
		t.Errorf("feed: %v", posts)
	}
	if body, _ := p.expect(http.StatusOK, "GET", "/feed/o'x/a%2Fb"); body != "[]\n" {
		t.Errorf("an unknown feed is %q", body)
	}
	p.expect(http.StatusNotFound, "GET", "/sku/999999")
	for _, path := range []string{"/sku/abc", "/leaderboard/99999999999999999999", "/leaderboard/x/player-0001", "/feed/eu/" + strings.Repeat("x", 2000)} {
		p.expect(http.StatusBadRequest, "GET", path)
	}
	sandboxtest.Eventually(t, "reads in /metrics", func() bool {
		body, _ := p.expect(http.StatusOK, "GET", "/metrics")
		return strings.Contains(body, `everwarm_reads_total{dataset="sku"`)
	})
}

func checkLeaderboard(p *process) {
	t := p.t
	// Nobody scores in game 2, so its answers agree with each other.
	top := get[shop.Board](p, "/leaderboard/2")
	if top.Size != 200 || len(top.Rows) != shop.PageSize || top.Rows[0].Rank != 1 || top.Rows[0].Value.Score <= top.Rows[9].Value.Score {
		t.Fatalf("the first page: %+v", top)
	}
	if around := get[shop.Board](p, "/leaderboard/2/"+top.Rows[4].Value.Player); !reflect.DeepEqual(around.Rows, top.Rows[2:7]) {
		t.Errorf("around the fifth of %+v: %+v", top.Rows, around.Rows)
	}
	p.expect(http.StatusNotFound, "GET", "/leaderboard/2/nobody")

	sandboxtest.Eventually(t, "a score that is newer than the board's last build", func() bool {
		body, header := p.expect(http.StatusOK, "GET", "/leaderboard/1")
		age, err := time.ParseDuration(header.Get("X-Cache-Age-Ms") + "ms")
		must(t, err)
		built := time.Now().Add(-age)
		var live shop.Board
		must(t, json.Unmarshal([]byte(body), &live))
		return slices.ContainsFunc(live.Rows, func(row ranking.Row[shop.Standing]) bool { return row.Value.Reached.After(built) })
	})
}

func checkRefusals(p *process) {
	p.expect(http.StatusMethodNotAllowed, "GET", "/demo/scenarios/flush")
	p.expect(http.StatusNotFound, "POST", "/demo/scenarios/nothing")
	p.expect(http.StatusForbidden, "POST", "/demo/scenarios/flush", "Origin", "http://other.example")
	p.expect(http.StatusForbidden, "POST", "/demo/scenarios/flush", "Sec-Fetch-Site", "cross-site")
	p.expect(http.StatusForbidden, "POST", "/demo/scenarios/flush", "Host", "other.example")
	if state := get[lab.State](p, "/demo/state"); state.Running != "" {
		p.t.Errorf("a refused request started %s", state.Running)
	}
}

func TestCluster(t *testing.T) {
	t.Parallel()
	p := start(t, nil, "--cluster", "--rate", "0")
	checkEdit(p)
	checkHotKey(p, "on 3 of the nodes. Cache-aside used 1 of")
	checkFlush(p)
	checkOutage(p)
	checkWarnings(p)
	samples := get[lab.State](p, "/demo/state").Samples
	if last := samples[len(samples)-1]; len(last.Everwarm.Nodes) != 3 || len(last.Aside.Nodes) != 3 {
		t.Errorf("want the load of 3 nodes: %+v", last)
	}
}

func TestBadFlags(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	_, port, _ := net.SplitHostPort(taken.Addr().String())
	refuse(t, "choose another --port", "--port", port)
	refuse(t, "--cluster starts the demo's own Redis", "--cluster", "--redis", "redis://"+taken.Addr().String())
	refuse(t, "--rate must be", "--rate", "-1")
	refuse(t, "only flags", "serve")
}
