// Package connect opens the examples' reader client.
package connect

import (
	"log"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/pkg/reader"
)

// Run calls an example with a client on REDIS_URL, and exits if either fails.
func Run(example func(*reader.Client) error) {
	options, err := redis.ParseURL(os.Getenv("REDIS_URL"))
	if err != nil {
		log.Fatal("set REDIS_URL to a redis:// URL")
	}
	client, err := reader.New(redis.NewClient(options), reader.Config{})
	if err == nil {
		err = example(client)
		_ = client.Close() // which queues the refreshes that its reads have asked for
	}
	if err != nil {
		log.Fatal(err)
	}
}
