package hotset_test

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/hotset"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
)

func hotIDs(t *testing.T, set *hotset.Set) (ids []string) {
	t.Helper()
	keys, err := set.List(t.Context())
	must(t, err)
	for _, key := range keys {
		ids = append(ids, key.ID)
	}
	return ids
}

func count(t *testing.T, set *hotset.Set, counts map[string]int) {
	t.Helper()
	_, err := set.Report(t.Context(), 1000, counts)
	must(t, err)
}

func TestReadersCountsAreSummed(t *testing.T) {
	f := servers.Fleet(t)
	first, second := f.Process().Named("sku").HotSet, f.Process().Named("sku").HotSet
	count(t, first, map[string]int{"shared": 999, "hottest": 5000, "cold": 999})
	testbed.Equal(t, "by one reader", hotIDs(t, second), []string{"hottest"})
	count(t, second, map[string]int{"shared": 999})
	testbed.Equal(t, "by both", hotIDs(t, first), []string{"hottest", "shared"})
	must(t, first.Remove(t.Context()))
	testbed.Equal(t, "after Remove", hotIDs(t, second), nil)
}

func TestTheSetIsBounded(t *testing.T) {
	set, counts := servers.Fleet(t).Process().Named("sku").HotSet, map[string]int{}
	for _, id := range testbed.IDs(0, hotset.MaxKeys) {
		counts[id] = 1000
	}
	count(t, set, counts)
	testbed.Equal(t, "the hot keys", len(hotIDs(t, set)), hotset.MaxKeys)
}

func TestOnAClusterAKeyHasCopiesUntilItCools(t *testing.T) {
	t.Parallel()
	f := testbed.New(t, servers.Redis(t, sandbox.Cluster))
	p := f.Process()
	d := p.Open(testbed.NewPrices(t, 1).Def())
	testbed.Load(t, d, "1")
	count(t, d.HotSet, map[string]int{"1": 1000})
	sandboxtest.Eventually(t, "a copy for each master", func() bool {
		copies := int(f.Header("sku:1").Copies)
		return copies >= 3 && len(f.Keys("sku:1:*")) == copies
	})

	// Its time is up, and no reader is left to report that.
	must(t, f.RDB.ZAdd(t.Context(), p.Conn.DatasetKey("sku", "hot"), redis.Z{Member: "1"}).Err())
	lists, err := hotset.ListAll(t.Context(), p.Conn, []*hotset.Set{d.HotSet})
	must(t, err)
	testbed.Equal(t, "the hot keys", len(lists[0]), 0)
	sandboxtest.Eventually(t, "the copies to go", func() bool { return len(f.Keys("sku:1:*")) == 0 })
}
