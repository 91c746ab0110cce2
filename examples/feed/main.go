// Feed reads a homepage feed twice. It has the dataset's loader, so it loads a missing key itself.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/everwarm/everwarm/examples/feed/homepage"
	"github.com/everwarm/everwarm/examples/internal/connect"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
)

func main() { connect.Run(show) }

func show(client *reader.Client) error {
	ctx := context.Background()
	db, err := postgres.Open(ctx, os.Getenv("DATABASE_URL"), 4)
	if err != nil {
		return err
	}
	defer db.Close()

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
