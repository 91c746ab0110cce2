// Leaderboard prints two pages of a game's best players of one day, and one
// player's rank. A refresher loads for it, as ../everwarm.yaml says.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/everwarm/everwarm/examples/internal/connect"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

type pageKey struct {
	Game int
	Day  dataset.Date
	Page int
}

type line struct {
	Player string
	Score  int64
}

type playerKey struct {
	Game   int
	Day    dataset.Date
	Player string
}

type standing struct{ Rank, Score int64 }

func main() { connect.Run(show) }

func show(client *reader.Client) error {
	pages, err := reader.For(client, dataset.Def[pageKey, []line]{Name: "leaderboard"})
	if err != nil {
		return err
	}
	ranks, err := reader.For(client, dataset.Def[playerKey, standing]{Name: "rank"})
	if err != nil {
		return err
	}
	ctx, day := context.Background(), dataset.Date{Year: 2027, Month: time.January, Day: 31}
	for page := 1; page <= 2; page++ {
		lines, err := pages.Get(ctx, pageKey{Game: 1, Day: day, Page: page})
		if err != nil {
			return err
		}
		fmt.Println("Page", page, lines)
	}
	mine, err := ranks.Get(ctx, playerKey{Game: 1, Day: day, Player: "player-5"})
	if err != nil {
		return err
	}
	fmt.Printf("player-5 has rank %d with %d points\n", mine.Rank, mine.Score)
	return nil
}
