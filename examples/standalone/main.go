// Standalone is a whole deployment in one process, with no YAML file and no separate
// refresher. It installs the change feed, runs a worker, and reads a watched dataset.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

type rating struct {
	Name    string
	Reviews int
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	options, err := redis.ParseURL(os.Getenv("REDIS_URL"))
	if err != nil {
		return errors.New("set REDIS_URL to a redis:// URL")
	}
	rdb := redis.NewClient(options)
	defer rdb.Close()
	db, err := postgres.Open(ctx, os.Getenv("DATABASE_URL"), 10)
	if err != nil {
		return err
	}
	defer db.Close()

	def := postgres.Define(db, dataset.Def[int64, rating]{
		Name: "rating", TTL: time.Hour, WatchAll: true,
		Query: `select name, (select count(*) from reviews where product_id = p.id) as reviews
		        from products p where id = key.id`,
	})
	feed, err := postgres.NewFeed(db, "standalone")
	if err != nil {
		return err
	}
	if err := feed.Install(ctx, def); err != nil {
		return err
	}
	w, err := worker.New(rdb, worker.Config{Feed: feed})
	if err != nil {
		return err
	}
	if err := w.Add(def); err != nil {
		return err
	}
	client, err := reader.New(rdb, reader.Config{})
	if err != nil {
		return err
	}
	defer client.Close()
	ratings, err := reader.For(client, def)
	if err != nil {
		return err
	}

	// The worker and the application end together.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return w.Run(ctx) })
	group.Go(func() error {
		defer stop()
		return review(ctx, db, ratings)
	})
	return group.Wait()
}

// review stands for the application. Nothing in it tells the cache of its write.
func review(ctx context.Context, db *pgxpool.Pool, ratings *reader.Reader[int64, rating]) error {
	before, err := ratings.Get(reader.Latest(ctx), 7)
	if err != nil {
		return err
	}
	fmt.Println(before.Name, "has", before.Reviews, "reviews")
	if _, err := db.Exec(ctx, "insert into reviews (product_id, stars) values (7, 5)"); err != nil {
		return err
	}
	// Ordinary reads follow within moments. With reader.Latest, the first would see the write.
	for {
		after, err := ratings.Lookup(ctx, 7)
		if err != nil {
			return err
		}
		if after.Value != before && !after.Stale {
			fmt.Println(after.Value.Name, "has", after.Value.Reviews, "reviews")
			return nil
		}
		time.Sleep(10 * time.Millisecond)
	}
}
