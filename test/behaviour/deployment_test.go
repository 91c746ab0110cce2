package behaviour_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

// wrappers returns a client in each of the ways that hide its type.
func wrappers(t *testing.T, rdb redis.UniversalClient) map[string]redis.UniversalClient {
	blocking, err := rdb.AutoPipeline()
	must(t, err)
	async, err := rdb.AsyncAutoPipeline()
	must(t, err)
	return map[string]redis.UniversalClient{"embedded": struct{ redis.UniversalClient }{rdb}, "AutoPipeline": blocking, "AsyncAutoPipeline": async}
}

// readsItsWrites checks a worker and a reader on one client.
func readsItsWrites(t *testing.T, fleet *testbed.Fleet, rdb redis.UniversalClient) {
	table := testbed.NewTable(t, database(t), 3)
	fleet.WorkerOn(rdb, worker.Config{}, table.Def())
	skus := testbed.For(fleet.ClientOn(rdb, reader.Config{DisableLocal: true}), testbed.Remote(table.Def()))
	for price := range int64(20) {
		table.Set(2, price)
		if price%2 == 0 {
			must(t, skus.Invalidate(t.Context(), 1, 2, 3))
		} else {
			must(t, skus.RefreshAndWait(t.Context(), 1, 2, 3))
		}
		for range 2 {
			if got, err := skus.GetMany(t.Context(), span(1, 3)); err != nil || got[2].Price != price {
				t.Fatalf("got %v, %v; want the price %d", got, err, price)
			}
		}
	}
}

func TestAWrappedClientOfOneServerWorks(t *testing.T) {
	t.Parallel()
	server := servers.Redis(t, sandbox.Single)
	clients := wrappers(t, sandboxtest.Client(t, server))
	clients["client-side cache"] = redis.NewClient(&redis.Options{
		Addr: server.Nodes()[0].Addr, ClientSideCacheConfig: &redis.ClientSideCacheConfig{MaxEntries: 100},
	})
	defer clients["client-side cache"].Close()
	for name, rdb := range clients {
		t.Run(name, func(t *testing.T) { readsItsWrites(t, testbed.New(t, server), rdb) })
	}
}

func TestAClusterClientsOwnCacheIsPassedOver(t *testing.T) {
	t.Parallel()
	server := servers.Redis(t, sandbox.Cluster)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: []string{server.Nodes()[0].Addr}, ClientSideCacheConfig: &redis.ClientSideCacheConfig{MaxEntries: 100},
	})
	t.Cleanup(func() { rdb.Close() })
	readsItsWrites(t, testbed.New(t, server), rdb)
}

func TestAWrappedClientOfSeveralServersIsRefused(t *testing.T) {
	t.Parallel()
	single := sandboxtest.Client(t, servers.Redis(t, sandbox.Single))
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	clients := wrappers(t, sandboxtest.Client(t, servers.Redis(t, sandbox.Cluster)))
	clients["Ring"], clients["embedded Ring"] = ring, struct{ *redis.Ring }{ring}
	for name, rdb := range clients {
		_, asCache := reader.New(rdb, reader.Config{})
		_, asQueue := reader.New(single, reader.Config{Queue: rdb})
		_, asWorkersCache := worker.New(rdb, worker.Config{})
		_, asWorkersQueue := worker.New(single, worker.Config{Queue: rdb})
		for i, err := range []error{asCache, asQueue, asWorkersCache, asWorkersQueue} {
			if err == nil || !strings.Contains(err.Error(), "Cluster") {
				t.Errorf("%s, use %d: got %v", name, i, err)
			}
		}
	}
}

// Pub/sub channels span all of a server's databases, so their names must tell the fleets apart.
func TestFleetsInTwoDatabasesOfOneRedisKeepApart(t *testing.T) {
	t.Parallel()
	server := servers.Redis(t, sandbox.Single)
	fleet, table := testbed.New(t, server), testbed.NewTable(t, database(t), 3)
	heard := fleet.RDB.PSubscribe(t.Context(), fleet.Prefix+"everwarm:*")
	defer heard.Close()
	_, err := heard.Receive(t.Context())
	must(t, err)

	other := redis.NewClient(&redis.Options{Addr: server.Nodes()[0].Addr, DB: 1})
	t.Cleanup(func() { other.Close() })
	table.Set(2, -1)
	fleet.WorkerOn(other, worker.Config{}, table.Def())
	skus := testbed.For(fleet.ClientOn(wrappers(t, other)["AutoPipeline"], reader.Config{}), testbed.Remote(table.Def()))
	must(t, skus.InvalidateAll(t.Context()))
	must(t, skus.Refresh(t.Context(), 1))
	equal(t, "the price", lookup(t, skus, 2).Value.Price, -1)
	for unheard := []string{"{sku}:changes", "{sku}:requests", "sku:urgent"}; len(unheard) > 0; {
		message, err := heard.ReceiveMessage(t.Context())
		must(t, err)
		if !strings.HasSuffix(message.Channel, "@1") {
			t.Fatalf("database 1 published on %s", message.Channel)
		}
		unheard = slices.DeleteFunc(unheard, func(name string) bool { return message.Channel == fleet.Prefix+"everwarm:"+name+"@1" })
	}
	eventually(t, "the worker to listen for jobs", func() bool {
		channel := fleet.Prefix + "everwarm:sku:urgent@1"
		return fleet.RDB.PubSubNumSub(t.Context(), channel).Val()[channel] == 1
	})
	for _, channel := range fleet.RDB.PubSubChannels(t.Context(), fleet.Prefix+"*").Val() {
		equal(t, channel+" is database 1's", strings.HasSuffix(channel, "@1"), true)
	}

	readsItsWrites(t, fleet, fleet.RDB)
	must(t, testbed.For(fleet.Client(reader.Config{}), testbed.Remote(table.Def())).InvalidateAll(t.Context()))
	equal(t, "the price", lookup(t, skus, 2).Value.Price, -1)
	equal(t, "loads", table.Loads(2), 1)
}

func TestAChangeToAMistypedDatasetIsLogged(t *testing.T) {
	t.Parallel()
	fleet, def := testbed.New(t, servers.Redis(t, sandbox.Single)), testbed.NewTable(t, database(t), 1).Def()
	fleet.Worker(def)
	sandboxtest.Eventually(t, "the first sweep, which lists every dataset that it finds", func() bool {
		return fleet.RDB.HExists(t.Context(), fleet.Prefix+"everwarm:{sku}:state", "sweep").Val()
	})
	client := fleet.Client(reader.Config{})
	for _, name := range []string{def.Name, "typo", "typo"} {
		must(t, testbed.For(client, dataset.Def[int64, testbed.SKU]{Name: name}).Invalidate(t.Context(), 1))
	}
	if log := fleet.Log.String(); strings.Count(log, "has ever served") != 1 || !strings.Contains(log, "dataset=typo served=["+def.Name+"]") {
		t.Errorf("the log is:\n%s", log)
	}
}
