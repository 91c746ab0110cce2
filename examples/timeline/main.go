// Timeline is a web site that shows each user the newest posts of those whom they follow, and takes their likes.
package main

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"time"

	"github.com/everwarm/everwarm/examples/internal/connect"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
)

func main() { connect.Run(serve) }

func serve(client *reader.Client) error {
	db, err := postgres.Open(context.Background(), os.Getenv("DATABASE_URL"), 4)
	if err != nil {
		return err
	}
	defer db.Close()
	site, err := newSite(client, func(ctx context.Context, user, post int64) error {
		_, err := db.Exec(ctx, "insert into likes (user_id, post_id) values ($1, $2) on conflict do nothing", user, post)
		return err
	})
	if err != nil {
		return err
	}
	server := &http.Server{Addr: cmp.Or(os.Getenv("SITE_ADDRESS"), "localhost:8080"), Handler: site, ReadHeaderTimeout: 5 * time.Second}
	return server.ListenAndServe()
}
