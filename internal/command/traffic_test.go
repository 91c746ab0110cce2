package command_test

import (
	"math"
	"regexp"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

func TestStatusSumsTheFleetsTraffic(t *testing.T) {
	s := newSite(t, `
  slow:
    key: {id: int}
    query: select key.id, pg_sleep(0.05)::text
    public: true
  idle: {query: select 1}
`+gatewaySettings)
	gateways := []*daemon{s.serveGateway(), s.withoutDatabase().start("gateway")}
	for i := range 20 {
		gateways[i%2].call("GET /v1/slow/1", "").has(200)
	}
	type status struct {
		Datasets []struct {
			Reads float64  `json:"reads_per_second"`
			Hits  *float64 `json:"hit_ratio"`
			Load  *float64 `json:"load_seconds"`
		}
	}
	var got status
	sandboxtest.Eventually(t, "status has 20 reads in 10 s, and a load", func() bool {
		got = decode[status](s.run("status --json"))
		return got.Datasets[0].Reads == 2 && got.Datasets[0].Load != nil
	})
	if slow, idle := got.Datasets[0], got.Datasets[1]; math.Abs(*slow.Hits-0.95) > 1e-9 || *slow.Load < 0.05 || idle.Reads != 0 || idle.Hits != nil || idle.Load != nil {
		t.Errorf("the hit ratio is %v, the load time %v, and the idle dataset has %+v", *slow.Hits, *slow.Load, idle)
	}
	if table := s.run("status").exits(0, "READS/S HITS LOAD TIME", "0.0 - -").stdout; !regexp.MustCompile(`2\.0 +95\.0% +[\d.]+m?s`).MatchString(table) {
		t.Errorf("status printed\n%s", table)
	}
	rdb := s.client()
	if keys := rdb.Keys(t.Context(), s.prefix+"*traffic").Val(); len(keys) != 1 || rdb.PTTL(t.Context(), keys[0]).Val() <= 0 {
		t.Errorf("want one key that expires, and none for the idle dataset: %v", keys)
	}
}
