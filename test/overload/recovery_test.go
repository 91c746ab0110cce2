package overload_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestOnlyASupersededValueIsTheLastResort(t *testing.T) {
	s := newShop(t, true)
	writer := s.serve()
	r, tap := s.tapped()
	const superseded, invalidated, deleted, both, awaited = 1, 2, 3, 4, 5
	for _, id := range span(1, 5) {
		awaitLocal(t, r, id)
		s.Set(id, 50)
	}
	must(t, r.RefreshAndWait(t.Context(), awaited))

	tap.Break() // announcements still arrive, in this order
	s.Delete(deleted)
	must(t, writer.RefreshAndWait(t.Context(), superseded, deleted, both))
	must(t, writer.Invalidate(t.Context(), both))
	must(t, writer.Invalidate(t.Context(), invalidated))
	eventually(t, "the last announcement", func() bool { _, err := r.Get(t.Context(), invalidated); return err != nil })

	testbed.Equal(t, "the superseded value is stale", wantPrice(t, r, superseded, 100).Stale, true)
	for _, id := range []int64{invalidated, deleted, both, awaited} {
		wantError(t, r, id, reader.ErrUnavailable)
	}
	must(t, writer.InvalidateAll(t.Context()))
	eventually(t, "the last resort to go", func() bool { _, err := r.Get(t.Context(), superseded); return err != nil })
	tap.Mend()
	awaitNewPrice(t, r, superseded)
}

func TestAnInvalidateAllThatFailedIsMadeGood(t *testing.T) {
	bothWays(t, func(t *testing.T, s *shop) {
		other := s.serve()
		r, tap := s.tapped()
		awaitLocal(t, r, 1)
		awaitLocal(t, other, 2)
		s.Set(1, 50)
		s.Set(2, 50)
		tap.Break()
		if err := r.InvalidateAll(t.Context()); !errors.Is(err, reader.ErrUnavailable) {
			t.Fatalf("without Redis, InvalidateAll gave %v", err)
		}
		notOld := func() bool {
			price, err := r.Get(t.Context(), 1)
			if price == 100 {
				t.Fatal("the invalidated price was served")
			}
			return err == nil
		}
		notOld()
		tap.Mend()
		awaitNewPrice(t, other, 2) // with no further call of the first process
		eventually(t, "the new price", notOld)
	})
}

func TestAChangeEndsARememberedFailure(t *testing.T) {
	type blobReader = reader.Reader[int64, []byte]
	huge := make([]byte, 17<<20)
	bothWays(t, func(t *testing.T, s *shop) {
		var mended atomic.Int64 // the ids up to this one
		probe := testbed.NewProbe(t, func(_ context.Context, ids []int64) (map[int64][]byte, error) {
			if ids[0] <= mended.Load() {
				return map[int64][]byte{ids[0]: {1}}, nil
			}
			return map[int64][]byte{ids[0]: huge}, nil
		})
		def := dataset.Def[int64, []byte]{Name: "blob", Load: probe.Load, Timeout: time.Minute}
		if s.remote {
			s.Worker(def)
			def = testbed.Remote(def)
		}
		r := testbed.For(s.Client(reader.Config{}), def)
		for i, change := range []func(*blobReader, context.Context) error{
			(*blobReader).InvalidateAll, (*blobReader).RefreshAll,
			func(r *blobReader, ctx context.Context) error { return r.Invalidate(ctx, mended.Load()) },
		} {
			id := int64(i + 1)
			wantError(t, r, id, reader.ErrUnavailable, "16 MB")
			wantError(t, r, id, reader.ErrUnavailable, "16 MB")
			testbed.Equal(t, "loads while the failure is remembered", probe.Loads(id), 1)
			mended.Store(id)
			must(t, change(r, t.Context()))
			_, err := r.Get(t.Context(), id)
			must(t, err)
		}
	})
}

func TestWhatAFailoverMayHaveUndoneIsStale(t *testing.T) {
	t.Parallel()
	for _, topology := range []sandbox.Topology{sandbox.Sentinel, sandbox.Cluster} {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			server := sandboxtest.Redis(t, sandbox.RedisOptions{Topology: topology, Replicas: 1})
			s := newShopOn(t, server, false)
			r := s.serve()
			for _, id := range span(1, 10) {
				awaitLocal(t, r, id)
				s.Set(id, 50) // as if its invalidation had not reached the replica
			}
			eventually(t, "the replicas to have it all", func() bool {
				copies := 0
				for _, node := range server.Nodes() {
					client := node.Client()
					copies += len(client.Keys(t.Context(), s.Prefix+"sku:*").Val())
					client.Close()
				}
				return copies == 20 && s.RDB.HExists(t.Context(), s.Prefix+"everwarm:{sku}:state", "history").Val()
			})
			must(t, server.Failover(t.Context()))
			for _, id := range span(1, 10) {
				awaitNewPrice(t, r, id)
			}
		})
	}
}

func TestAReaderThatStallsBeforeTheFilterDoesNotGoBack(t *testing.T) {
	s := newShop(t, true)
	s.def.Bloom = &dataset.Bloom{WritesAnnounced: true, FalsePositiveRate: 0.0001}
	w := s.Worker(s.def)
	must(t, w.RebuildFilter(t.Context(), "sku"))
	s.def = testbed.Remote(s.def)
	other := s.reader()
	r, tap := s.tapped()
	absent := int64(0)
	eventually(t, "the filter to be in use", func() bool {
		absent--
		e, _ := r.Lookup(t.Context(), absent)
		return e.Source == reader.FromFilter
	})

	check := tap.HoldRequest("filter:{")
	stalled := testbed.Start(func() (int64, error) { return r.Get(patient(t), 1) })
	check.Wait()
	wantPrice(t, other, 1, 100)
	s.Delete(1)
	must(t, w.RebuildFilter(t.Context(), "sku"))
	check.Release()
	// Redis holds the row, so after "not found" the next read would go back to it.
	if price, err := stalled(); price != 100 {
		t.Errorf("got %d, %v", price, err)
	}
}

func TestASlowLoadWithoutRedisDoesNotReplaceANewerValue(t *testing.T) {
	t.Parallel()
	for name, overtake := range map[string]func(t *testing.T, r, other *priceReader){
		"a read": func(t *testing.T, r, other *priceReader) {
			wantPrice(t, other, 1, 50)
			eventually(t, "Redis to answer", func() bool {
				ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				defer cancel()
				price, _ := r.Get(ctx, 1)
				return price == 50
			})
		},
		"Invalidate": func(t *testing.T, r, _ *priceReader) { must(t, r.Invalidate(t.Context(), 1)) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, false)
			other := s.reader()
			r, tap := s.tapped()
			tap.Break()
			seal.Open(r).Clock.Sync(time.Now(), envelope.Time(time.Now().Add(time.Minute).UnixMicro())) // Its estimate of Redis's clock is ahead.
			hold := s.Hold()
			slow := testbed.Start(func() (int64, error) { return r.Get(patient(t), 1) })
			hold.Wait()
			s.Hold().Release() // for the loads that follow

			s.Set(1, 50)
			tap.Mend()
			overtake(t, r, other)
			hold.Release()
			_, _ = slow() // it may have either price
			wantPrice(t, r, 1, 50)
		})
	}
}

func TestACallThatOutlastsAFailureOfRedisLoadsUnderALease(t *testing.T) {
	s := newShop(t, false)
	other := s.reader()
	r, tap := s.tapped()
	hanging, release := s.hang(1)
	slow := testbed.Start(func() (int64, error) { return other.Get(t.Context(), 1) })
	eventually(t, "the other process's load", func() bool { return hanging.Load() == 1 })

	// Redis fails the look at id 2. The call then polls for id 1 for over a second.
	var failed atomic.Bool
	var polls atomic.Int32
	tap.Around(func(trip testbed.Trip, send func() error) error {
		if failed.Load() && trip.Has("hmget") && polls.Add(1) == 6 {
			release()
		}
		if !trip.Has("sku:2") || !trip.Has("hmget") || failed.Swap(true) {
			return send()
		}
		trip[0].SetErr(errors.New("the connection is broken"))
		return trip[0].Err()
	})
	prices, err := r.GetMany(patient(t), []int64{1, 2})
	must(t, err)
	testbed.Equal(t, "the prices", prices, map[int64]int64{1: 100, 2: 100})
	testbed.AwaitStores(r, 2)
	testbed.Equal(t, "the key that Redis failed is stored", s.Raw("sku:2") != "", true)
	_, err = slow()
	must(t, err)
}
