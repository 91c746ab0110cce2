package command_test

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/dataset"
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
			Loads *float64 `json:"loads_per_read"`
		}
	}
	var got status
	sandboxtest.Eventually(t, "status has 20 reads in 10 s, and a load", func() bool {
		got = decode[status](s.run("status --json"))
		return got.Datasets[0].Reads == 2 && got.Datasets[0].Load != nil && *got.Datasets[0].Loads == 0.05
	})
	if slow, idle := got.Datasets[0], got.Datasets[1]; math.Abs(*slow.Hits-0.95) > 1e-9 || *slow.Load < 0.05 || idle.Reads != 0 || idle.Hits != nil || idle.Load != nil {
		t.Errorf("the hit ratio is %v, the load time %v, and the idle dataset has %+v", *slow.Hits, *slow.Load, idle)
	}
	if table := s.run("status").exits(0, "READS/S HITS LOAD TIME LOADS/READ POSTGRES", "0.0 - - - -").stdout; !regexp.MustCompile(`2\.0 +95\.0% +[\d.]+m?s +0\.050 +[\d.]+ ms/s \(100%\)`).MatchString(table) {
		t.Errorf("status printed\n%s", table)
	}
	rdb := s.client()
	if keys := rdb.Keys(t.Context(), s.prefix+"*traffic").Val(); len(keys) != 1 || rdb.PTTL(t.Context(), keys[0]).Val() <= 0 {
		t.Errorf("want one key that expires, and none for the idle dataset: %v", keys)
	}
}

func TestStatusWarnsOfADatasetThatLoadsForEveryRead(t *testing.T) {
	s := newSite(t, shop+gatewaySettings)
	g := s.serveGateway()
	g.call("GET /v1/sku?id="+strings.Join(strings.Fields(numbers(1, 200)), "&id="), "").has(200)
	g.call("GET /v1/page?id=a&id=b", "").has(200)
	s.eventually("status", "Caching gains little for sku, which loads 1.00 keys for each read.")
	s.eventually("status page --json", `"loads_per_read":1,`)
	s.run("status page --json").exits(0, `"query_time_share":0.`, `"gains_little":false`)
	s.run("status sku --json").exits(0, `"gains_little":true`)
}

func TestStatusAddsToTheTrafficOfAnOlderRelease(t *testing.T) {
	s := newSite(t, sku)
	data, rdb, key := s.parts("sku"), s.client(), s.prefix+"everwarm:{sku}:traffic"
	// An older release has counted 10 reads in each second of the ring, without the count of loaded keys.
	now := rdb.Time(t.Context()).Val().Unix()
	for second := now - 2; second < now+10; second++ {
		s.must(rdb.HSet(t.Context(), key, second%12, fmt.Sprint(second, 10, 10, 1, 1000)).Err())
	}
	s.run("status --json").exits(0, `"hit_ratio":1,"load_seconds":0.001,"loads_per_read":0,`)
	data.Reporter.Count(dataset.ReadLocal, 1)
	data.Reporter.Count(dataset.KeyLoaded, 3)
	data.Process.Traffic.Send(t.Context())
	if fields := strings.Join(rdb.HVals(t.Context(), key).Val(), "\n"); !regexp.MustCompile(`(?m)^\d+ 11 11 1 1000 3$`).MatchString(fields) {
		t.Errorf("the counts that an older release reads have moved or are lost:\n%s", fields)
	}
}
