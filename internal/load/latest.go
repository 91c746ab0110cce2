package load

import (
	"context"
	"time"
)

// Latest asks reads to see every commit that ended before a time.
type Latest struct {
	Since time.Time
	// IfWatched leaves the reads of a dataset that is not watched as they are.
	IfWatched bool
}

type latestKey struct{}

// WithLatest returns a context whose reads see every commit that has ended by now.
func WithLatest(ctx context.Context, ifWatched bool) context.Context {
	return context.WithValue(ctx, latestKey{}, &Latest{time.Now(), ifWatched})
}

// LatestOf returns what a context asks of its reads, or nil.
func LatestOf(ctx context.Context) *Latest {
	latest, _ := ctx.Value(latestKey{}).(*Latest)
	return latest
}
