package reader

import (
	"context"

	"github.com/everwarm/everwarm/internal/load"
)

// Latest returns a context whose reads see every commit that had finished before the call, in
// any process. Use it for the request that follows a write.
//
// On a watched dataset the context waits once for the change feed, and a key that no commit has
// changed then needs no query. On any other, each read waits for a load. Such a read never gets an
// older value: if it cannot get the latest, it gets Fallback's value or ErrUnavailable.
func Latest(ctx context.Context) context.Context { return load.WithLatest(ctx, false) }

// recency is how recent the values must be that a call reads.
type recency uint8

const (
	withinMaxLag recency = iota
	unmarked             // the change feed has marked every commit that the call must see
	newlyLoaded          // only a load that begins during the call will do
)

// recencyOf returns what a context asks of this dataset. It may wait for the change feed.
func (r *Reader[K, V]) recencyOf(ctx context.Context) recency {
	latest := load.LatestOf(ctx)
	switch {
	case latest == nil || (latest.IfWatched && r.data.State.MaxLag() == 0):
		return withinMaxLag
	case r.client.process.Polls.AwaitFeed(ctx, r.data.State, latest.Since):
		return unmarked
	}
	return newlyLoaded
}
