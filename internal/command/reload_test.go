package command_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/dataset"
)

func TestRunReloadsItsFile(t *testing.T) {
	s := newSite(t, sku+"    ttl: 1h\n  old: {query: select 1 as n}\n")
	r := s.start("run")
	s.run("get sku 1").exits(0, "sku 1")
	s.run("get old").exits(0)

	for text, want := range map[string]string{
		"ttl: soon": "is not a duration", "ttl: 1h\n    watch: true": "feed install", "ttl: 1h\n  wrong: {query: select nothing}": "does not exist",
	} {
		if logged := r.reload("ttl: 1h", text); !strings.Contains(logged, "the old one stays") || !strings.Contains(logged, want) {
			t.Errorf("%q logged no %q:\n%s", text, want, logged)
		}
		r.call("GET /readyz", "").has(http.StatusOK)
	}
	s.run("refresh sku 2 --wait").exits(0)

	r.reloads("old: {", "added: {", "reloaded the file")
	s.run("get added -c "+r.path).prints(0, `{"n":1}`)
	if page := r.call("GET /metrics", "").has(http.StatusOK, `dataset="added"`).body; strings.Contains(page, `dataset="old"`) {
		t.Error("a dataset that is gone still has metrics")
	}

	// A changed query replaces values that are still within their ttl, and so does going back.
	r.reloads("id, name, price", "id, upper(name) as name", "reloaded the file")
	s.eventually("get sku 1", "SKU 1")
	r.reloads("id, upper(name) as name", "id, name, price", "reloaded the file")
	s.eventually("get sku 1", "sku 1")

	r.reloads("listen: 127.0.0.1:0", "listen: 127.0.0.1:00", "listening")
	r.call("GET /readyz", "").has(http.StatusOK)
	if code := r.stop(); code != 0 {
		t.Errorf("exit %d", code)
	}
}

func TestAReloadLosesNoJob(t *testing.T) {
	const ids = 3000
	s := newSite(t, sku)
	var loaded sync.Map
	var count atomic.Int64
	began, release := make(chan struct{}), make(chan struct{})
	begin := sync.OnceFunc(func() { close(began) })
	s.goDatasets = []dataset.Source{dataset.Def[int64, int64]{Name: "held", Load: func(ctx context.Context, keys []int64) (map[int64]int64, error) {
		begin()
		select {
		case <-release:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		values := map[int64]int64{}
		for _, key := range keys {
			if _, again := loaded.Swap(key, true); !again {
				count.Add(1)
			}
			values[key] = key
		}
		return values, nil
	}}}
	r := s.start("run")
	s.pipe(numbers(1, ids), "refresh held --file -").exits(0)
	<-began
	var reload sync.WaitGroup
	reload.Go(func() { r.reloads("", "", "reloaded the file") })
	r.log.await(t, "draining")
	r.call("GET /readyz", "").has(http.StatusOK)
	s.run("get sku 1").exits(0)
	close(release)
	reload.Wait()
	sandboxtest.Eventually(t, fmt.Sprint(ids, " ids are loaded"), func() bool { return count.Load() == ids })
}
