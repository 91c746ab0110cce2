package load_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
)

// await starts a reader's call, and returns a function that waits for its results.
func await(ctx context.Context, d *engine.Dataset, ids ...string) func() ([]flight.Result, error) {
	requests := make([]flight.Request, len(ids))
	for i, id := range ids {
		requests[i] = flight.Request{ID: id, Value: true}
	}
	return testbed.Start(func() ([]flight.Result, error) {
		results := d.Loader.Await(ctx, queue.Urgent, requests)
		var err error
		for _, result := range results {
			err = errors.Join(err, result.Err)
		}
		return results, err
	})
}

func TestAProcessWaitsForAnothersLoadAndSharesItsResult(t *testing.T) {
	f, prices := servers.Fleet(t), testbed.NewPrices(t, 1)
	hold := prices.Hold()
	first := await(t.Context(), f.Process().Open(prices.Def()), "1")
	hold.Wait()
	second := await(t.Context(), f.Process().Open(prices.Def()), "1")
	sandboxtest.Eventually(t, "the lease to show a waiter", func() bool { return strings.HasPrefix(f.Raw("rebuild:{"+f.Prefix+"sku:1}"), "eww") })
	hold.Release()
	for _, call := range []func() ([]flight.Result, error){first, second} {
		results, err := call()
		must(t, err)
		sandboxtest.Eventually(t, "Redis to hold the result", func() bool { return f.Raw("sku:1") == results[0].Raw })
	}
	testbed.Equal(t, "the queries", prices.Calls(), 1)
}

func TestABatchThatFailsIsSplitToItsBadID(t *testing.T) {
	f, prices, errBad := servers.Fleet(t), testbed.NewPrices(t, 9), errors.New("bad id")
	d := f.Process().Open(prices.Def())
	testbed.Load(t, d, "9") // The first batch has one id.
	prices.Before(func(_ context.Context, ids []int64) error {
		if slices.Contains(ids, 3) {
			return errBad
		}
		return nil
	})
	results, _ := await(t.Context(), d, testbed.IDs(1, 8)...)()
	for i, result := range results {
		if bad := i == 2; errors.Is(result.Err, errBad) != bad || (result.Raw == "") != bad {
			t.Errorf("id %d gave %+v", i+1, result)
		}
	}
	testbed.Equal(t, "the queries' sizes", prices.Batches(), []int{1, 8, 1, 1, 1, 1, 1, 1, 1, 1})
	sandboxtest.Eventually(t, "the good values to be stored", func() bool { return len(f.Keys("sku:*")) == 8 })
}

func TestOnlyAForcedRequestLoadsAFreshValue(t *testing.T) {
	f, prices := servers.Fleet(t), testbed.NewPrices(t, 1)
	d := f.Process().Open(prices.Def())
	testbed.Load(t, d, "1")
	testbed.Load(t, d, "1")
	testbed.Equal(t, "the loads", prices.Loads(1), 1)
	must(t, d.Loader.Await(t.Context(), queue.Background, []flight.Request{{ID: "1", Force: true}})[0].Err)
	testbed.Equal(t, "the loads with Force", prices.Loads(1), 2)
}

func TestARequestLapsesWhenItsReaderHasGone(t *testing.T) {
	f, prices := servers.Fleet(t), testbed.NewPrices(t, 3)
	def := prices.Def()
	def.MaxConcurrent = 1
	server, tap := f.Process(), f.Tap()
	served := server.Open(def)
	served.Loader.ServeRequests(server.Bus, server.Member.Name).Await(t.Context())
	served.State.Register(served.Def, "")
	_, err := served.State.Poll(t.Context())
	must(t, err)
	remote := f.ProcessOn(tap.UniversalClient, engine.Config{}).Open(testbed.Remote(def))

	hold := prices.Hold()
	first := await(t.Context(), remote, "1")
	hold.Wait()
	ctx, leave := context.WithCancel(t.Context())
	abandoned := await(ctx, remote, "2")
	sandboxtest.Eventually(t, "the request", func() bool { return len(tap.Trips("sku:2")) > 1 })
	leave()
	_, _ = abandoned()
	polls := len(tap.Trips("sku:1"))
	sandboxtest.Eventually(t, "twice a request's life", func() bool { return len(tap.Trips("sku:1")) > polls+6 })
	hold.Release()
	for _, call := range []func() ([]flight.Result, error){first, await(t.Context(), remote, "3")} {
		_, err := call()
		must(t, err)
	}
	testbed.Equal(t, "the loads of the abandoned id", prices.Loads(2), 0)
}
