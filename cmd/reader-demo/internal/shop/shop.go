// Package shop is a web service that reads through everwarm. It knows Redis and
// the datasets' names; the SQL and the database's password are the refresher's.
package shop

import (
	"context"
	"errors"
	"time"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/ranking"
	"github.com/everwarm/everwarm/pkg/reader"
)

// ScenarioDataset has the products a second time. Only scenarios read it and no
// schedule rebuilds it, so its queries and its Redis keys belong to a scenario's reads.
const ScenarioDataset = "scenario_sku"

const (
	// PageSize is how many players the first page of a leaderboard has.
	PageSize = 10
	// neighbours is how many players are shown on each side of one.
	neighbours = 2
)

// SKU is a product.
type SKU struct {
	ID       int64  `json:"id"`
	Name     string `json:"name"`
	Category string `json:"category"` // from a joined table
	Price    string `json:"price"`    // exact decimal text
	Stock    int    `json:"stock"`
}

// Standing is one player's row on a game's leaderboard.
type Standing struct {
	Player  string    `json:"player"`
	Score   int64     `json:"score"`
	Reached time.Time `json:"reached"` // when the player last scored
}

// Board is some rows of a leaderboard, with their ranks.
type Board = ranking.Answer[Standing]

// Champion is one of the best players of all games.
type Champion struct {
	Player string `json:"player"`
	Score  int64  `json:"score"`
}

// FeedKey names a feed.
type FeedKey struct{ Region, Lang string }

// Post is one item of a feed.
type Post struct {
	ID     int64     `json:"id"`
	Player string    `json:"player"`
	Body   string    `json:"body"`
	Posted time.Time `json:"posted"`
}

// Lot is an item at auction.
type Lot struct {
	Bids int64 `json:"bids"`
}

// Shop holds a reader for each dataset.
type Shop struct {
	SKUs         *reader.Reader[int64, SKU]
	ScenarioSKUs *reader.Reader[int64, SKU]
	Leaderboards *ranking.Reader[int64, string, Standing]
	Champions    *reader.Reader[struct{}, []Champion]
	Feeds        *reader.Reader[FeedKey, []Post]
	Lots         *reader.Reader[int64, Lot]
}

// New returns a shop that lives as long as client.
func New(client *reader.Client) (*Shop, error) {
	var s Shop
	var errs [6]error
	s.SKUs, errs[0] = reader.For(client, dataset.Def[int64, SKU]{Name: "sku"})
	s.ScenarioSKUs, errs[1] = reader.For(client, dataset.Def[int64, SKU]{Name: ScenarioDataset})
	// The shop never changes a list, so it needs no private copies.
	s.Leaderboards, errs[2] = ranking.For[int64, string](client, dataset.Def[int64, Standing]{Name: "leaderboard", Shared: true})
	s.Champions, errs[3] = reader.For(client, dataset.Def[struct{}, []Champion]{Name: "champions", Shared: true})
	s.Feeds, errs[4] = reader.For(client, dataset.Def[FeedKey, []Post]{Name: "feed", Shared: true})
	s.Lots, errs[5] = reader.For(client, dataset.Def[int64, Lot]{Name: "lot"})
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	return &s, nil
}

// Leaders returns the first page of a game's leaderboard.
func (s *Shop) Leaders(ctx context.Context, game int64) (reader.Entry[Board], error) {
	board, err := s.Leaderboards.Page(ctx, game, 0, PageSize)
	return entryOf(board), err
}

// playerKey names a player in a game.
type playerKey struct {
	game   int64
	player string
}

// around returns a player's row, between those of the nearest rivals.
func (s *Shop) around(ctx context.Context, key playerKey) (reader.Entry[Board], error) {
	board, err := s.Leaderboards.Around(ctx, key.game, key.player, neighbours)
	if err == nil && len(board.Rows) == 0 {
		err = reader.ErrNotFound
	}
	return entryOf(board), err
}

// entryOf lets a board be served and counted like any other value.
func entryOf(board Board) reader.Entry[Board] {
	return reader.Entry[Board]{Value: board, Source: board.Source, Stale: board.Stale, Age: board.Age}
}
