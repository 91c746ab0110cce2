// Feed reads a homepage feed twice. It has the dataset's loader, so it needs no refresher.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/examples/feed/homepage"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	db, err := postgres.Open(ctx, os.Getenv("DATABASE_URL"), 4)
	if err != nil {
		return err
	}
	defer db.Close()
	options, err := redis.ParseURL(os.Getenv("REDIS_URL"))
	if err != nil {
		return errors.New("set REDIS_URL to a redis:// URL")
	}
	rdb := redis.NewClient(options)
	defer rdb.Close()
	client, err := reader.New(rdb, reader.Config{})
	if err != nil {
		return err
	}
	defer client.Close()

	feeds, err := reader.For(client, homepage.Def(db))
	if err != nil {
		return err
	}
	for range 2 {
		feed, err := feeds.Lookup(ctx, homepage.Audience{Region: "eu", Lang: "de"})
		if err != nil {
			return err
		}
		fmt.Printf("%s and %d more, from %s\n", feed.Value.Lead.Title, len(feed.Value.More), feed.Source)
	}
	return nil
}
