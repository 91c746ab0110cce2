package released

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

// shop is the code under test.
type shop struct {
	mu     sync.Mutex
	table  map[int64]int
	prices *reader.Reader[int64, int]
}

func (s *shop) load(_ context.Context, ids []int64) (map[int64]int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := map[int64]int{}
	for _, id := range ids {
		if cents, ok := s.table[id]; ok {
			found[id] = cents
		}
	}
	return found, nil
}

func (s *shop) setPrice(ctx context.Context, id int64, cents int) error {
	s.mu.Lock()
	s.table[id] = cents
	s.mu.Unlock()
	return s.prices.Invalidate(ctx, id)
}

func newShop(t *testing.T) *shop {
	rdb := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	t.Cleanup(func() { _ = rdb.Close() })
	client, err := reader.New(rdb, reader.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })

	s := &shop{table: map[int64]int{}}
	if s.prices, err = reader.For(client, dataset.Def[int64, int]{Name: "price", Load: s.load}); err != nil {
		t.Fatal(err)
	}
	return s
}

// The second release told users to test their own code in this way.
func TestAUsersTestOnMiniredisStillPasses(t *testing.T) {
	s := newShop(t)
	if _, err := s.prices.Get(t.Context(), 7); !errors.Is(err, reader.ErrNotFound) {
		t.Fatalf("before the insert: got %v, want ErrNotFound", err)
	}
	for _, want := range []int{1999, 1499} {
		if err := s.setPrice(t.Context(), 7, want); err != nil {
			t.Fatal(err)
		}
		if got, err := s.prices.Get(t.Context(), 7); err != nil || got != want {
			t.Fatalf("got %d, %v; want %d", got, err, want)
		}
	}
}
