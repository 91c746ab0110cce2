// Product prints a product's page. It has no database credentials: a refresher
// loads for it, as ../everwarm.yaml says.
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/everwarm/everwarm/examples/cache"
	"github.com/everwarm/everwarm/examples/internal/connect"
	"github.com/everwarm/everwarm/pkg/reader"
)

func main() { connect.Run(show) }

func show(client *reader.Client) error {
	products, err := cache.NewProductReader(client)
	if err != nil {
		return err
	}
	for _, id := range []int64{42, 1000} {
		switch p, err := products.Get(context.Background(), id); {
		case errors.Is(err, reader.ErrNotFound):
			fmt.Println("There is no product", id)
		case err != nil:
			return err
		default:
			fmt.Printf("%s > %s: %s, %d reviews\n", p.Category, p.Name, p.Price, p.Reviews)
		}
	}
	return nil
}
