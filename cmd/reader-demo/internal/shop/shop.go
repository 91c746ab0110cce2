// Package shop is a web service that reads through everwarm. It knows Redis and
// the datasets' names; the SQL and the database's password are the refresher's.
package shop

import (
	"errors"
	"time"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

// ScenarioDataset has the products a second time. Only scenarios read it and no
// schedule rebuilds it, so its queries and its Redis keys belong to a scenario's reads.
const ScenarioDataset = "scenario_sku"

// SKU is a product.
type SKU struct {
	ID       int64  `json:"id"`
	Name     string `json:"name"`
	Category string `json:"category"` // from a joined table
	Price    string `json:"price"`    // exact decimal text
	Stock    int    `json:"stock"`
}

// Rank is one line of a leaderboard.
type Rank struct {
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

// Shop holds a reader for each dataset.
type Shop struct {
	SKUs         *reader.Reader[int64, SKU]
	ScenarioSKUs *reader.Reader[int64, SKU]
	Leaderboards *reader.Reader[int64, []Rank]
	Champions    *reader.Reader[struct{}, []Rank]
	Feeds        *reader.Reader[FeedKey, []Post]
}

// New returns a shop that lives as long as client.
func New(client *reader.Client) (*Shop, error) {
	var s Shop
	var errs [5]error
	s.SKUs, errs[0] = reader.For(client, dataset.Def[int64, SKU]{Name: "sku"})
	s.ScenarioSKUs, errs[1] = reader.For(client, dataset.Def[int64, SKU]{Name: ScenarioDataset})
	// The shop never changes a list, so it needs no private copies.
	s.Leaderboards, errs[2] = reader.For(client, dataset.Def[int64, []Rank]{Name: "leaderboard", Shared: true})
	s.Champions, errs[3] = reader.For(client, dataset.Def[struct{}, []Rank]{Name: "champions", Shared: true})
	s.Feeds, errs[4] = reader.For(client, dataset.Def[FeedKey, []Post]{Name: "feed", Shared: true})
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	return &s, nil
}
