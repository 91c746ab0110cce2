package behaviour_test

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

// onOwnServers runs test on a deployment of its own for each topology.
func onOwnServers(t *testing.T, opts sandbox.RedisOptions, which []sandbox.Topology, test func(*testing.T, *world)) {
	t.Parallel()
	for _, topology := range which {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			opts := opts
			opts.Topology = topology
			test(t, newWorld(t, sandboxtest.Redis(t, opts), mode{topology, true, true}))
		})
	}
}

func onNode(t *testing.T, node *sandbox.Node, command ...any) {
	t.Helper()
	client := node.Client()
	defer client.Close()
	must(t, client.Do(t.Context(), command...).Err())
}

func wantPrices(t *testing.T, r *skuReader, ids []int64, price int64) {
	t.Helper()
	values, err := r.GetMany(t.Context(), ids)
	must(t, err)
	for _, id := range ids {
		equal(t, fmt.Sprint("the price of ", id), values[id].Price, price)
	}
}

func TestBulkCallsSurviveAFlushOfScriptsAndThenOfEverything(t *testing.T) {
	onOwnServers(t, sandbox.RedisOptions{}, topologies, func(t *testing.T, w *world) {
		ids := span(1, 500)
		s := w.shop(500, pin(0, 1))
		r := s.process()
		wantPrices(t, r, ids, 100)
		for i, change := range []change{refreshAndWait, invalidate} {
			for _, node := range w.Redis.Nodes() {
				onNode(t, node, "script", "flush")
			}
			s.Exec("update TABLE set price = $1", i)
			must(t, change.apply(r, t.Context(), ids...))
			wantPrices(t, r, ids, int64(i))
		}
		equal(t, "Redis refused a command", w.Log.Has("CROSSSLOT") || w.Log.Has("NOSCRIPT"), false)

		s.Exec("update TABLE set price = 50")
		must(t, w.Redis.FlushAll(t.Context()))
		wantPrice(t, s.process(), 2, 50)
		awaitPrice(t, r, 3, 50)
		wantPrices(t, r, ids[1:], 50)
	})
}

func TestItWorksAsAnACLUserOverTLS(t *testing.T) {
	onOwnServers(t, sandbox.RedisOptions{User: "cache", Password: "open-sesame", TLS: true}, topologies, func(t *testing.T, w *world) {
		s := w.shop(1, pin(2, 1))
		a, b := s.process(), s.process()
		warm(w, b, 1)
		s.Set(1, 50)
		must(t, a.Invalidate(t.Context(), 1))
		awaitPrice(t, b, 1, 50)
		equal(t, "the password is logged", w.Log.Has("open-sesame"), false)
	})
}

func TestAnACLUserNeedsOnlyItsOwnKeys(t *testing.T) {
	onOwnServers(t, sandbox.RedisOptions{}, topologies[:1], func(t *testing.T, w *world) {
		node := w.Redis.Nodes()[0]
		onNode(t, node, "acl", "setuser", "app", "on", ">secret", "+@all", "-@dangerous", "&"+w.Prefix+"*", "&asynq:*", "~asynq:*",
			"~"+w.Prefix+"sku:*", "~"+w.Prefix+"rebuild:*", "~"+w.Prefix+"everwarm:*")
		rdb := redis.NewClient(&redis.Options{Addr: node.Addr, Username: "app", Password: "secret"})
		t.Cleanup(func() { rdb.Close() })
		table := testbed.NewTable(t, database(t), 2)
		w.WorkerOn(rdb, worker.Config{}, table.Def())
		client := w.ClientOn(rdb, reader.Config{})
		r := testbed.For(client, skuDef{Name: "sku"})
		wantPrice(t, r, 1, 100)
		must(t, r.RefreshAndWait(t.Context(), 1))
		equal(t, "Redis refused a command", w.Log.Has("NOPERM"), false)

		// A dataset that the user may not read fails alone.
		wantError(t, failure(t, testbed.For(client, skuDef{Name: "salary"}), 1), reader.ErrUnavailable, "NOPERM")
		wantPrice(t, r, 2, 100)
	})
}

func TestReshardingUnderLoadFailsNoCall(t *testing.T) {
	onOwnServers(t, sandbox.RedisOptions{}, topologies[2:], func(t *testing.T, w *world) {
		w.local = false
		s := w.shop(3, pin(3, 1))
		writer, other := s.process(), s.process()
		var slots []int
		for _, key := range []string{w.Prefix + "sku:1", w.Prefix + "sku:1:2", w.Prefix + "sku:2", w.Prefix + "sku:3", "sku", w.urgentQueue()} {
			slots = append(slots, redisconn.Slot(key))
		}
		h := &history{t: t}
		h.watch(writer, true)
		h.watch(other, false)
		random, price := rand.New(rand.NewPCG(5, 6)), int64(100)
		for _, to := range w.Redis.Nodes()[:2] { // so every slot moves at least once
			for _, slot := range slots {
				moved := start(func() (struct{}, error) { return struct{}{}, w.Redis.MoveSlots(t.Context(), []int{slot}, to) })
				h.whileWatched(8, func() {
					price++
					h.write(s, writer, random, price)
				})
				_, err := moved()
				must(t, err)
			}
		}
		h.settle(s, writer, other)
	})
}

// replicaReader returns a client that sends plain reads to replicas as well.
func replicaReader(t *testing.T, w *world) *redis.ClusterClient {
	address, err := url.Parse(w.Redis.URL())
	must(t, err)
	var rdb *redis.ClusterClient
	if w.topology == sandbox.Sentinel {
		rdb = redis.NewFailoverClusterClient(&redis.FailoverOptions{
			SentinelAddrs: []string{address.Host}, MasterName: address.Query().Get("master_name"), RouteRandomly: true,
		})
	} else {
		rdb = redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{address.Host}, ReadOnly: true})
	}
	t.Cleanup(func() { rdb.Close() })
	return rdb
}

func TestLaggingReplicasCauseNoOldReadAndNoNeedlessLoad(t *testing.T) {
	onOwnServers(t, sandbox.RedisOptions{Replicas: 1}, topologies[1:], func(t *testing.T, w *world) {
		s := w.shop(3, pin(4, 1))
		rdb := replicaReader(t, w)
		r := testbed.For(w.ClientOn(rdb, reader.Config{DisableLocal: true}), s.def)
		var replicas []*redis.Client
		for _, node := range w.Redis.Nodes() {
			if client := node.Client(); strings.Contains(client.Info(t.Context(), "replication").Val(), "role:slave") {
				replicas = append(replicas, client)
				defer client.Close()
			} else {
				client.Close()
			}
		}
		eventually(t, "a replica to serve a copy", func() bool {
			rdb.ReloadState(t.Context()) // a cluster lists a replica only once it has copied a write
			wantPrices(t, r, span(1, 2), 100)
			stats := ""
			for _, replica := range replicas {
				stats += replica.Info(t.Context(), "commandstats").Val()
			}
			return strings.Contains(stats, "cmdstat_getrange:")
		})
		for _, replica := range replicas {
			must(t, replica.Do(t.Context(), "client", "pause", 60_000, "write").Err()) // it applies nothing more
		}

		for i, change := range []change{refreshAndWait, invalidate, refreshAndWait} {
			s.Exec("update TABLE set price = $1", i)
			must(t, change.apply(r, t.Context(), span(1, 3)...))
			for range 20 {
				wantPrices(t, r, span(1, 3), int64(i))
			}
		}
		equal(t, "loads", fmt.Sprint(s.Loads(1), s.Loads(2), s.Loads(3)), "4 4 3")
	})
}
