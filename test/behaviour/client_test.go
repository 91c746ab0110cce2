package behaviour_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

// It runs alone, since it looks at every goroutine.
func TestCloseEndsEverythingButTheRedisClient(t *testing.T) {
	for _, topology := range topologies {
		w := newWorld(t, servers.Redis(t, topology), mode{topology, true, true})
		must(t, w.RDB.Ping(t.Context()).Err())
		others := []goleak.Option{goleak.IgnoreCurrent()}
		if topology == sandbox.Sentinel {
			// The Redis client's own subscription to Sentinel may not have started its goroutines yet.
			for _, name := range []string{"(*sentinelFailover).listen", "(*channel).initHealthCheck.func1", "(*channel).initMsgChan.func1"} {
				others = append(others, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9."+name))
			}
		}

		probe := computed(t, func(id int64) sku { return sku{ID: id, Price: 100} })
		def := skuDef{Name: "sku", Load: probe.Load}
		refresher := w.WorkerOn(w.RDB, worker.Config{}, def)
		client := w.ClientOn(w.RDB, reader.Config{})
		own, remote := testbed.For(client, def), testbed.For(client, testbed.Remote(def))
		warm(w, remote, 1)
		probe.Before(func(ctx context.Context, _ []int64) error {
			<-ctx.Done()
			return ctx.Err()
		})
		waiting := startGet(t.Context(), own, 2)
		eventually(t, "the load", func() bool { return probe.Loads(2) == 1 })

		must(t, client.Close())
		must(t, client.Close())
		_, err := waiting()
		wantError(t, err, reader.ErrUnavailable, "closed")
		wantError(t, failure(t, remote, 1), reader.ErrUnavailable, "closed")
		wantError(t, remote.Invalidate(t.Context(), 1), reader.ErrUnavailable, "closed")
		wantError(t, remote.InvalidateAll(t.Context()), reader.ErrUnavailable, "closed")
		equal(t, "leases left", len(w.Keys("rebuild:*")), 0)

		refresher.Stop()
		var leak error
		for range 10 { // each try waits about half a second
			if leak = goleak.Find(others...); leak == nil {
				break
			}
		}
		must(t, leak)
		must(t, w.RDB.Ping(t.Context()).Err())
	}
}

// It runs alone, since it measures the heap.
func TestTheLocalCacheKeepsToItsByteLimit(t *testing.T) {
	const limit, size, keys = 4 << 20, 64 << 10, 200
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	w := newWorld(t, servers.Redis(t, sandbox.Single), mode{sandbox.Single, true, false})
	client := w.Client(reader.Config{LocalBytes: limit})
	probe := computed(t, func(id int) string { return strings.Repeat(fmt.Sprintf("%04d", id), size/4) })
	var readers []*reader.Reader[int, string]
	for _, name := range []string{"a", "b", "c"} {
		readers = append(readers, testbed.For(client, dataset.Def[int, string]{Name: name, Load: probe.Load}))
	}
	before := heap()
	for _, r := range readers {
		for id := range keys {
			equal(t, "the value's size", len(get(t, r, id)), size)
		}
		warm(w, r, 0)
	}
	eventually(t, "the heap to stay within the limit", func() bool { return heap()-before < limit*3/2 })
	equal(t, "loads of an evicted key", probe.Loads(0), len(readers))
}
