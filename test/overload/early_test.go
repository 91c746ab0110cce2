package overload_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

// A read gets its value before the value is stored. These tests hold that store back.

// readEarly returns the reader of a new process that has read id 1, whose store is held.
func (s *shop) readEarly(cfg reader.Config) (*testbed.Client, *priceReader, *testbed.Tap, *testbed.Hold) {
	tap := s.Tap()
	client := s.ClientOn(tap.UniversalClient, cfg)
	r, store := testbed.For(client, s.def), tap.HoldRequest("hdel") // Only a store also leaves the guard.
	price, err := r.Get(patient(s.t), 1)
	must(s.t, err)
	store.Wait()
	testbed.Equal(s.t, "the price", price, 100)
	testbed.Equal(s.t, "what Redis holds", s.Raw("sku:1"), "")
	return client, r, tap, store
}

func TestAValueIsCachedLocallyOnceItIsStored(t *testing.T) {
	s := newShop(t, false)
	_, r, tap, store := s.readEarly(reader.Config{})
	left, leave := context.WithCancel(t.Context())
	leave()
	if _, err := r.Get(left, 1); !errors.Is(err, context.Canceled) {
		t.Errorf("a read before the store gave %v, so it did not wait", err)
	}
	trips, next := len(tap.Trips("sku:1")), testbed.Start(func() (reader.Entry[int64], error) { return r.Lookup(patient(t), 1) })
	store.Release()
	e, err := next()
	must(t, err)
	testbed.Equal(t, "the source", e.Source, reader.FromLocal)
	testbed.Equal(t, "the round trips", len(tap.Trips("sku:1")), trips)
}

func TestAValueThatIsInvalidatedBeforeItsStoreIsNotServedAgain(t *testing.T) {
	s := newShop(t, false)
	_, r, _, store := s.readEarly(reader.Config{})
	s.Set(1, 50)
	must(t, s.reader().Invalidate(t.Context(), 1))
	store.Release()
	wantPrice(t, r, 1, 50)
}

func TestAProcessDoesNotGoBackWhenItsStoreIsRefused(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]reader.Config{"local": {}, "no local": {DisableLocal: true}} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, false)
			_, r, _, store := s.readEarly(cfg)
			// The lease is lost, as in a flush, and another process stores an older row.
			must(t, s.RDB.Del(t.Context(), s.Prefix+"rebuild:{"+s.Prefix+"sku:1}").Err())
			s.Set(1, 99)
			wantPrice(t, s.reader(), 1, 99)
			s.Set(1, 100)

			next := testbed.Start(func() (int64, error) { return r.Get(patient(t), 1) })
			store.Release()
			price, err := next()
			must(t, err)
			testbed.Equal(t, "the next price", price, 100)
		})
	}
}

func TestCloseWaitsForTheStores(t *testing.T) {
	s := newShop(t, false)
	client, r, _, store := s.readEarly(reader.Config{})
	hold := s.Hold()
	go func() {
		_, _ = r.Get(t.Context(), 2) // This read ends when Close has stopped the client's work.
		store.Release()
	}()
	hold.Wait()
	must(t, client.Close())
	testbed.Equal(t, "the value is stored", s.Raw("sku:1") != "", true)
}

func TestAHitBesideMissesWaitsForNeitherAQueryNorTheGuard(t *testing.T) {
	s := newShop(t, false)
	s.def.MaxConcurrent = 1
	writer := s.reader()
	for _, id := range span(101, 120) {
		wantPrice(t, writer, id, 100)
	}
	hanging, _ := s.hang(101)
	must(t, writer.Refresh(t.Context(), 101))
	eventually(t, "a refresh to take the only place", func() bool { return hanging.Load() == 1 })

	r := s.reader()
	for _, id := range span(101, 120) {
		readHanging(t, r, new(atomic.Bool), id-100)
		eventually(t, "reads to expect misses", func() bool { return seal.Open(r).Loader.ExpectsMisses(t.Context()) })
		testbed.Equal(t, "the source", wantPrice(t, r, id, 100).Source, reader.FromRedis)
	}
}

func TestLargeValuesArriveWhileReadsExpectMisses(t *testing.T) {
	bothWays(t, func(t *testing.T, s *shop) {
		noise := make([]byte, 100<<10)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		def := dataset.Def[int64, []byte]{Name: "blob", Load: func(_ context.Context, ids []int64) (map[int64][]byte, error) {
			return map[int64][]byte{ids[0]: noise[:ids[0]]}, nil
		}}
		if s.remote {
			s.Worker(def)
			def = testbed.Remote(def)
		}
		r := testbed.For(s.Client(reader.Config{DisableLocal: true}), def)
		for _, size := range []int64{1, 2, 8000, 8300, 8400, 20_000, 100_000} {
			for range 2 {
				if value, err := r.Get(patient(t), size); err != nil || !bytes.Equal(value, noise[:size]) {
					t.Fatalf("a value of %d bytes came as %d, %v", size, len(value), err)
				}
			}
		}
	})
}

func TestAHangingKeyKeepsNoOtherOfItsCallFromLoading(t *testing.T) {
	s := newShop(t, false)
	s.def.Batch = 1
	r := s.reader()
	wantPrice(t, r, 2, 100)
	must(t, r.InvalidateAll(t.Context())) // Its key stays in Redis, and is of no use.
	s.hang(1)
	readHanging(t, r, new(atomic.Bool), 1, 2)
	eventually(t, "the other key's load", func() bool { return s.Loads(2) == 2 })
}
