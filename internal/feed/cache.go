package feed

import (
	"context"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
)

// Cache is the cache of one dataset. A method that returns nil has done its work for the whole fleet.
type Cache interface {
	// Serving reports whether this process can reach the cache and has the
	// dataset's current definition. If not, the dataset's changes are left to others.
	Serving() bool

	// Matching returns the cached ids that match a pattern. It is not complete if
	// more than limit do, or if some may have been missed.
	Matching(ctx context.Context, patterns []cachekey.Pattern, limit int) (ids []string, complete bool, err error)
	// Refresh reloads those of the ids that are cached, and adds all of them to the Bloom filter.
	Refresh(ctx context.Context, ids []string) error
	AddToFilter(ctx context.Context, ids []string) error
	MarkStale(ctx context.Context) error
	InvalidateAll(ctx context.Context) error

	// Report tells readers how far they can rely on the feed. It may be called during the other methods.
	Report(ctx context.Context, progress Progress) error
}

// Progress is how far the feed has got with a dataset.
type Progress struct {
	// Filter names the Bloom filter that the feed keeps whole. A filter counts
	// if its scan began after this name was reported. Empty means that none does.
	Filter string
	// CaughtUp is a time before which every commit has been applied, or zero if that is not known.
	CaughtUp time.Time
	// Behind says that commits are waiting, so readers must not use the filter for now.
	Behind bool
}
