// Refresher is the stock command with a Go dataset beside those of the YAML file.
package main

import (
	"context"
	"log"
	"os"

	"github.com/everwarm/everwarm/examples/feed/homepage"
	"github.com/everwarm/everwarm/pkg/cli"
	"github.com/everwarm/everwarm/pkg/postgres"
)

func main() {
	// The pool connects on first use, so commands such as get still need no database.
	db, err := postgres.Open(context.Background(), os.Getenv("DATABASE_URL"), 8)
	if err != nil {
		log.Fatal(err)
	}
	cli.Main(homepage.Def(db))
}
