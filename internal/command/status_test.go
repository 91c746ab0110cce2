package command_test

import (
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestFeedAndFilter(t *testing.T) {
	s := newSite(t, watchedSKU)
	s.run("status").exits(0, "sku 0 0/0/0 0/0/0 never caught up 0 not in use", "No refresher is alive")
	s.run("check").exits(4, "error sku triggers", "feed install")
	s.run("run").exits(2, "feed install")

	s.exec(s.run("feed sql").exits(0).stdout)
	s.run("check --json").exits(0, `{"ok":true,`, `{"status":"ok","subject":"sku triggers","detail":"installed"}`)
	s.run("feed uninstall").exits(0, "is removed")
	s.run("check").exits(4, "error sku triggers")
	s.run("feed install --json").exits(0, `"datasets":["sku"]`)

	s.serve()
	s.run("bloom rebuild sku").exits(0, "Rebuilt the filter of sku: in use")
	blind := s.withoutDatabase()
	blind.run("status sku --json").exits(0, `"filter":{"in_use":true,`, `"feed":{"lag_seconds":`)
	blind.run("inspect sku 5000 --json").exits(0, `"state":"missing","rejected_by_filter":true,"lease":"free","entry":null`)
	blind.run("get sku 5000").exits(3)
	s.exec("insert into skus values (5000, 'new', 1)")
	blind.eventually("get sku 5000", `"new"`)
}

func TestInspectShowsALeaseAndDamage(t *testing.T) {
	s := newSite(t, " {}")
	loading, finish := make(chan struct{}, 1), make(chan struct{})
	s.goDatasets = []dataset.Source{goDataset("word", func(int64) string {
		loading <- struct{}{}
		select {
		case <-finish:
		case <-t.Context().Done():
		}
		return "hello"
	})}
	s.serve()
	s.run("refresh word 1").exits(0)
	<-loading
	s.run("inspect word 1").exits(0, "key "+s.prefix+"word:1 state missing lease held")
	close(finish)
	s.eventually("inspect word 1 --json", `"state":"fresh"`)
	s.run("inspect word 1").exits(0, "lease free", "max_stale 1h0m0s", "version 1", "size 70 bytes copies 0", `value "hello"`)
	s.must(s.client().SetRange(t.Context(), s.prefix+"word:1", 66, "?").Err())
	s.run("inspect word 1").exits(0, "state damaged")
}

func TestOnACluster(t *testing.T) {
	s := newSite(t, sku+"    hot: {ids: [7]}\n")
	cluster := servers.Redis(t, sandbox.Cluster)
	s.redis = cluster.URL()
	s.serve()
	s.run("refresh sku --all --wait").exits(0, "0 absent, 0 failed")
	s.run("verify sku --all").exits(0, "1200 same")
	for _, node := range cluster.Nodes() {
		s.run("check").exits(0, "ok redis "+node.Addr+" Redis")
	}

	client, err := reader.New(sandboxtest.Client(t, cluster), reader.Config{Prefix: s.prefix, HotKeyRate: 100})
	s.must(err)
	defer client.Close()
	skus, err := reader.For(client, dataset.Def[int64, map[string]any]{Name: "sku"})
	s.must(err)
	type hot struct {
		Keys []struct {
			ID     string
			Rate   int `json:"reads_per_second"`
			Pinned bool
			Copies int
			Nodes  []string
		}
	}
	s = s.withoutDatabase()
	sandboxtest.Eventually(t, "one key is detected and one pinned, each on every master", func() bool {
		for range 5000 {
			_, err := skus.Get(t.Context(), 9)
			s.must(err)
		}
		keys := decode[hot](s.run("hot --json")).Keys
		return len(keys) == 2 && keys[0].ID == "9" && keys[0].Rate > 0 && !keys[0].Pinned && len(keys[0].Nodes) == 3 &&
			keys[1].ID == "7" && keys[1].Pinned && keys[1].Copies >= 3 && len(keys[1].Nodes) == 3
	})
	s.run("hot sku").exits(0, "DATASET ID READS/S WHY COPIES NODES", "sku 7 - pinned")
	s.run("inspect sku 7 --json").exits(0, `"pinned":true`, `{"key":"`+s.prefix+`sku:7:1","node":"127.0.0.1:`, `"current":true`)
}

func TestCheckJudgesEviction(t *testing.T) {
	s := newSite(t, sku)
	server := sandboxtest.Redis(t, sandbox.RedisOptions{User: "app", Password: "hunter2"})
	rdb := sandboxtest.Client(t, server)
	shared, ownQueue, ownCache := s, s, s
	shared.redis, ownQueue.redis, ownCache.redis = server.URL(), s.redis+"\nqueue: "+server.URL(), server.URL()+"\nqueue: "+s.redis
	set := func(policy, limit string) {
		s.must(rdb.ConfigSet(t.Context(), "maxmemory-policy", policy).Err())
		s.must(rdb.ConfigSet(t.Context(), "maxmemory", limit).Err())
	}
	set("allkeys-lru", "0")
	shared.run("check").exits(0, "warning redis", "no maxmemory")
	set("volatile-lru", "1gb")
	shared.run("check").exits(0, "warning redis", "evicts leases")
	set("allkeys-lru", "1gb")
	s.must(rdb.Do(t.Context(), "acl", "setuser", "app", "-config").Err())
	shared.run("check").exits(4, "error redis", "corrupts the job queue")
	ownQueue.run("check").exits(4, "ok redis", "error queue")
	ownCache.run("check").exits(0, "warning redis", "ok queue")
}
