// Leaderboard prints a game's best players of one day, and where one player stands
// among rivals and friends. A refresher keeps the ranking, as ../everwarm.yaml says.
package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/everwarm/everwarm/examples/cache"
	"github.com/everwarm/everwarm/examples/internal/connect"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/ranking"
	"github.com/everwarm/everwarm/pkg/reader"
)

func main() { connect.Run(show) }

func show(client *reader.Client) error {
	boards, err := cache.NewLeaderboardReader(client)
	if err != nil {
		return err
	}
	const me = 6
	ctx := context.Background()
	key := cache.LeaderboardKey{Game: 1, Day: dataset.Date{Year: 2027, Month: time.January, Day: 31}}

	top, err := boards.Page(ctx, key, 0, 3) // offset and limit
	if err != nil {
		return err
	}
	fmt.Println("Top:", list(top))

	mine, err := boards.Rank(ctx, key, me)
	switch {
	case errors.Is(err, reader.ErrNotFound):
		fmt.Println("Me: no score yet")
	case err != nil:
		return err
	default:
		fmt.Printf("Me: rank %d of %d\n", mine.Rows[0].Rank, mine.Size)
	}

	rivals, err := boards.Around(ctx, key, me, 1) // one on each side
	if err != nil {
		return err
	}
	fmt.Println("Around me:", list(rivals))

	friends, err := boards.Among(ctx, key, []int64{me, 2, 15})
	if err != nil {
		return err
	}
	fmt.Println("Friends:", list(friends))
	return nil
}

func list(answer ranking.Answer[cache.Leaderboard]) string {
	var lines []string
	for _, row := range answer.Rows {
		lines = append(lines, fmt.Sprintf("#%d %s %d", row.Rank, row.Value.Name, row.Value.Score))
	}
	return strings.Join(lines, ", ")
}
