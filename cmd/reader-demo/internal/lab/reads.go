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

// A side is one of the two caches, with its measuring points.
type side struct {
	queries  func(context.Context) (map[string]int64, error)
	commands *Commands
	live     tally // the reads since the last sample
}

// A read is one request, as each side makes it. It returns the value's age if
// the value is the one whose age is charted, and otherwise 0.
type read = pair[func(context.Context) (time.Duration, error)]

func readSKU(warm *shop.Shop, plain *aside.Shop, id int64) read {
	return read{
		func(ctx context.Context) (time.Duration, error) {
			if _, err := warm.SKUs.Get(ctx, id); !errors.Is(err, reader.ErrNotFound) {
				return 0, err
			}
			return 0, nil
		},
		func(ctx context.Context) (time.Duration, error) { return unaged(plain.SKUs.Get(ctx, id)) },
	}
}

func (l *Lab) readLeaderboard() read {
	return read{
		func(ctx context.Context) (time.Duration, error) {
			entry, err := l.Shop.Leaderboards.Lookup(ctx, database.LiveGame)
			return entry.Age, err
		},
		func(ctx context.Context) (time.Duration, error) {
			entry, err := l.Aside.Leaderboards.Get(ctx, database.LiveGame)
			return time.Since(entry.Loaded), err
		},
	}
}

func (l *Lab) readChampions() read {
	return read{
		func(ctx context.Context) (time.Duration, error) { return unaged(l.Shop.Champions.Get(ctx, struct{}{})) },
		func(ctx context.Context) (time.Duration, error) { return unaged(l.Aside.Champions.Get(ctx)) },
	}
}

func (l *Lab) readFeed(key shop.FeedKey) read {
	return read{
		func(ctx context.Context) (time.Duration, error) { return unaged(l.Shop.Feeds.Get(ctx, key)) },
		func(ctx context.Context) (time.Duration, error) {
			return unaged(l.Aside.Feeds.Get(ctx, key.Region, key.Lang))
		},
	}
}

func unaged[V any](_ V, err error) (time.Duration, error) { return 0, err }
