package command_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestStatusCountsMarksByHand(t *testing.T) {
	s := newSite(t, shop+gatewaySettings)
	g := s.serveGateway()
	s.run("status pair --json").exits(0, `"marks":[]`)
	for _, line := range []string{"refresh pair a/1 a/2", "refresh pair a/3 --wait", "invalidate pair --where lang=3", "invalidate pair --all", "refresh pair --all"} {
		s.run(line).exits(0)
	}
	s.run("status pair").exits(0, "DATASET TABLE MARKED REASON pair - whole, 2 times by hand pair - 4 keys by hand")

	g.call("POST /v1/secret/invalidate", `{"ids":[1,2]}`, bearer).has(200)
	g.call("POST /v1/secret/refresh", `{"ids":[3]}`, bearer).has(200)
	g.call("GET /metrics", "", bearer).has(200, `everwarm_marks_total{dataset="secret",reason="key by hand",scope="key",table=""} 3`)
	s.eventually("status secret --json", `"marks":[{"table":"","whole":false,"reason":"key by hand","count":3}]`)
}

func TestStatusAndMetricsCountTheMarksOfCommits(t *testing.T) {
	s := newSite(t, sku+`    watch: true
    max_lag: 1m
  cheaper:
    key: {price: int}
    query: select count(*) from skus where price < key.price
    watch: true
    max_lag: 1m
`)
	s.run("feed install").exits(0)
	r := s.start("run")
	// A feed that has just started may mark whole datasets for another reason.
	sandboxtest.Eventually(t, "a write is counted for both datasets", func() bool {
		s.exec("update skus set price = price + 1 where id = 1")
		status := s.run("status --json").stdout
		return strings.Contains(status, `skus","whole":false,"reason":"key"`) && strings.Contains(status, `skus","whole":true,"reason":"no link"`)
	})
	r.call("GET /metrics", "").has(200, `everwarm_marks_total{dataset="cheaper",reason="no link",scope="whole",table="`)
}

func TestStatusCountsMarksFromGo(t *testing.T) {
	s := newSite(t, shop)
	s.serve()
	client, err := reader.New(s.client(), reader.Config{Prefix: s.prefix})
	s.must(err)
	defer client.Close()
	type pair struct{ Region, Lang string }
	pairs, err := reader.For(client, dataset.Def[pair, map[string]any]{Name: "pair"})
	s.must(err)
	ctx, key := t.Context(), pair{"eu", "de"}
	s.must(errors.Join(
		pairs.RefreshAndWait(ctx, key), pairs.RefreshWhere(ctx, key, "region"), pairs.InvalidateWhere(ctx, key, "region"),
		pairs.Refresh(ctx, key), pairs.Invalidate(ctx, key, pair{}), pairs.RefreshAll(ctx), pairs.InvalidateAll(ctx),
	))
	s.eventually("status pair --json", `"reason":"by hand","count":2},{"table":"","whole":false,"reason":"key by hand","count":6}]`)
}

func TestCountsOfMarksKeepAnyTableNameAndStayBounded(t *testing.T) {
	s := newSite(t, sku)
	data, rdb, key := s.parts("sku"), s.client(), s.prefix+"everwarm:{sku}:marks"
	data.Reporter.CountMarks("skus", report.ByKey, 0)
	data.Process.Traffic.Send(t.Context())
	if rdb.Exists(t.Context(), key).Val() != 0 {
		t.Error("counts were sent, though there were none")
	}
	for minute := range report.MarksWindow {
		s.must(rdb.HSet(t.Context(), key, minute, "1\n9 \"ddl\" \"long ago\"\n").Err())
	}
	for range 2 {
		data.Reporter.CountMarks(`shop."Order Lines"`, report.ByKey, 700)
		data.Reporter.CountMarks("a\n1 \"b\"\t%s字\xff", report.NoLink, 1)
		data.Process.Traffic.Send(t.Context())
	}
	o := s.run("status").exits(0, `REASON sku "a\n1 \"b\"\t%s字\xff" whole, 2 times no link sku shop."Order Lines" 1400 keys commit`)
	if strings.Contains(o.stdout, "long ago") || rdb.PTTL(t.Context(), key).Val() <= 0 {
		t.Errorf("old counts do not lapse:\n%s", o.stdout)
	}

	for i := range 500 {
		data.Reporter.CountMarks(fmt.Sprint("table", i), report.Bulk, 1)
	}
	data.Process.Traffic.Send(t.Context())
	type status struct {
		Datasets []struct{ Marks []struct{ Count int } }
	}
	marks, total := decode[status](s.run("status --json")).Datasets[0].Marks, 0
	for _, m := range marks {
		total += m.Count
	}
	if len(marks) > 70 || total != 1902 {
		t.Errorf("%d causes have %d marks", len(marks), total)
	}
}
