// Leaderboard prints the best players of a game. It has no database
// credentials: a refresher loads for it, as everwarm.yaml says.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

type rank struct {
	Player string
	Score  int64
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
	client, err := reader.New(rdb, reader.Config{})
	if err != nil {
		return err
	}
	defer client.Close()

	boards, err := reader.For(client, dataset.Def[int, []rank]{Name: "leaderboard"})
	if err != nil {
		return err
	}
	board, err := boards.Get(ctx, 1)
	if err != nil {
		return err
	}
	for i, r := range board {
		fmt.Printf("%d. %s %d\n", i+1, r.Player, r.Score)
	}
	return nil
}
