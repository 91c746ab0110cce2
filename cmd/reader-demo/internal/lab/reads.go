package lab

import (
	"context"
	"errors"
	"time"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/aside"
	"github.com/everwarm/everwarm/cmd/reader-demo/internal/database"
	"github.com/everwarm/everwarm/cmd/reader-demo/internal/shop"
	"github.com/everwarm/everwarm/pkg/reader"
)

// pair holds something for each side: everwarm's, then cache-aside's.
type pair[T any] [2]T

const (
	everwarm = iota
	cacheAside
)

// A read is one request, as each side makes it.
type read = pair[func(context.Context) readResult]

// readResult is how one side answered a read.
type readResult struct {
	source reader.Source // for cache-aside, FromLoad means that the read sent a query
	age    time.Duration // of the newest score that was served; set only for the leaderboard
	lag    time.Duration // behind the commits; set only for a lot
	err    error
}

// noteScore keeps the age of the newest score. That shows how far a leaderboard is behind
// the commits. The time since its load would not, because commits move a ranking's players.
func (r *readResult) noteScore(row shop.Standing) {
	if age := time.Since(row.Reached); r.age == 0 || age < r.age {
		r.age = age
	}
}

func everwarmResult[V any](entry reader.Entry[V], err error) readResult {
	if errors.Is(err, reader.ErrNotFound) {
		err = nil
	}
	return readResult{source: entry.Source, err: err}
}

func asideResult[Row any](entry aside.Entry[Row], err error) readResult {
	if entry.Queried {
		return readResult{source: reader.FromLoad, err: err}
	}
	return readResult{source: reader.FromRedis, err: err}
}

func readSKU(skus *reader.Reader[int64, shop.SKU], asideSKUs *aside.Cache[shop.SKU], id int64) read {
	return read{
		func(ctx context.Context) readResult { return everwarmResult(skus.Lookup(ctx, id)) },
		func(ctx context.Context) readResult { return asideResult(asideSKUs.Get(ctx, id)) },
	}
}

func (l *Lab) readLeaderboard() read {
	return read{
		func(ctx context.Context) readResult {
			entry, err := l.Shop.Leaders(ctx, database.LiveGame)
			result := everwarmResult(entry, err)
			for _, row := range entry.Value.Rows {
				result.noteScore(row.Value)
			}
			return result
		},
		func(ctx context.Context) readResult {
			entry, err := l.Aside.Leaderboards.Get(ctx, database.LiveGame)
			result := asideResult(entry, err)
			for _, row := range entry.Rows {
				result.noteScore(row)
			}
			return result
		},
	}
}

func (l *Lab) readChampions() read {
	return read{
		func(ctx context.Context) readResult { return everwarmResult(l.Shop.Champions.Lookup(ctx, struct{}{})) },
		func(ctx context.Context) readResult { return asideResult(l.Aside.Champions.Get(ctx)) },
	}
}

func (l *Lab) readFeed() read {
	key := shop.FeedKey{Region: "eu", Lang: "en"}
	return read{
		func(ctx context.Context) readResult { return everwarmResult(l.Shop.Feeds.Lookup(ctx, key)) },
		func(ctx context.Context) readResult { return asideResult(l.Aside.Feeds.Get(ctx, key.Region, key.Lang)) },
	}
}
