package reader_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

func Example() {
	rdb, stop := startRedis() // any redis.UniversalClient
	defer stop()
	client, err := reader.New(rdb, reader.Config{})
	check(err)
	defer client.Close()

	database := map[int64]int{1001: 250, 1002: 990}
	prices, err := reader.For(client, dataset.Def[int64, int]{
		Name: "price",
		Load: func(_ context.Context, ids []int64) (map[int64]int, error) {
			found := map[int64]int{}
			for _, id := range ids {
				if price, ok := database[id]; ok {
					found[id] = price
				}
			}
			return found, nil
		},
	})
	check(err)

	ctx := context.Background()
	fmt.Println(prices.Get(ctx, 1001))
	fmt.Println(prices.GetMany(ctx, []int64{1001, 1002, 7}))
	_, err = prices.Get(ctx, 7)
	fmt.Println(errors.Is(err, reader.ErrNotFound))

	// After a commit, say what has changed.
	database[1001] = 199
	check(prices.Invalidate(ctx, 1001))
	fmt.Println(prices.Get(ctx, 1001))
	// Output:
	// 250 <nil>
	// map[1001:250 1002:990] <nil>
	// true
	// 199 <nil>
}

func ExampleReader_Lookup() {
	rdb, stop := startRedis()
	defer stop()
	client, err := reader.New(rdb, reader.Config{DisableLocal: true})
	check(err)
	defer client.Close()

	banners, err := reader.For(client, dataset.Def[string, string]{
		Name: "banner",
		Load: func(_ context.Context, regions []string) (map[string]string, error) {
			if regions[0] != "eu" {
				return nil, errors.New("the query failed")
			}
			return map[string]string{"eu": "Spring sale"}, nil
		},
		Fallback: func(context.Context, string) (string, error) { return "Welcome", nil },
	})
	check(err)

	for _, region := range []string{"eu", "eu", "us"} {
		e, err := banners.Lookup(context.Background(), region)
		check(err)
		fmt.Printf("%s, from %s, stale: %t\n", e.Value, e.Source, e.Stale)
	}
	// Output:
	// Spring sale, from load, stale: false
	// Spring sale, from redis, stale: false
	// Welcome, from fallback, stale: true
}

func startRedis() (rdb redis.UniversalClient, stop func()) {
	server, err := sandbox.StartRedis(context.Background(), sandbox.RedisOptions{})
	check(err)
	rdb = server.Client()
	return rdb, func() { check(errors.Join(rdb.Close(), server.Close())) }
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
