// Package homepage defines a dataset whose loader is Go code. The web process
// and the refresher share the definition.
package homepage

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
)

// Audience is the key. In Redis it is feed:REGION/LANG.
type Audience struct {
	Region, Lang string
}

// Post is one row of posts.
type Post struct {
	ID    int64
	Title string
}

// Feed is what the homepage shows.
type Feed struct {
	Lead Post
	More []Post
}

// Def returns the dataset.
func Def(db *pgxpool.Pool) dataset.Def[Audience, Feed] {
	const query = "select id, title from posts where region = key.region and lang = key.lang order by id desc limit 5"
	newest := postgres.LoadMany[Audience, Post](db, query)
	return dataset.Def[Audience, Feed]{
		Name: "feed",
		TTL:  time.Hour,
		// Query tells a refresher what Load reads. Change Version when you change the rest of Load.
		Query: query, WatchAll: true, Version: "1",
		Load: func(ctx context.Context, audiences []Audience) (map[Audience]Feed, error) {
			posts, err := newest(ctx, audiences)
			if err != nil {
				return nil, err
			}
			feeds := map[Audience]Feed{}
			for audience, list := range posts {
				if len(list) > 0 { // an audience that is left out reads as ErrNotFound
					feeds[audience] = Feed{Lead: list[0], More: list[1:]}
				}
			}
			return feeds, nil
		},
		Keys: postgres.Keys[Audience](db, "select distinct region, lang from posts"),
		Fallback: func(context.Context, Audience) (Feed, error) {
			return Feed{Lead: Post{Title: "Welcome"}}, nil
		},
	}
}
