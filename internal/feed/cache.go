package feed

import (
	"context"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/report"
)

// Cache is the cache of one dataset. A method that returns nil has done its work for the whole fleet.
type Cache interface {
	// Serving reports whether this process can reach the cache and has the
	// dataset's current definition. If not, the dataset's changes are left to others.
	Serving() bool

	// Matching returns the cached ids that match a pattern. It is not complete if
	// more than limit do, or if some may have been missed.
	Matching(ctx context.Context, patterns []cachekey.Pattern, limit int) (ids []string, complete bool, err error)
	// MarkKeys marks the ids as changed, and adds them to the Bloom filter. Every commit
	// before rightAt has had its marks already. It is zero if no such time is known.
	MarkKeys(ctx context.Context, ids []string, rightAt time.Time) error
	// MoveMembers gives some members of a ranking's boards the rows that they have now. It marks a
	// board that cannot take them as MarkKeys does. It fails if it is not done by the deadline.
	MoveMembers(ctx context.Context, members map[string][]string, rightAt, deadline time.Time) error
	// MarkAll marks every value as changed since rightAt. It may be called on every poll.
	MarkAll(ctx context.Context, rightAt time.Time) error
	InvalidateAll(ctx context.Context) error
	AddToFilter(ctx context.Context, ids []string) error

	// CountMarks records the cause of n marks of keys, or of one of the whole dataset. The table may be empty.
	CountMarks(table string, reason report.Reason, n int)
	// Report tells readers how far they can rely on the feed. It may be called during the other methods.
	Report(ctx context.Context, progress Progress) error
}

// Progress is how far the feed has got with a dataset. A time is zero if it is not known.
type Progress struct {
	// Followed is a time before which every commit has been marked, by its keys or with the whole dataset.
	Followed time.Time
	// Trouble says why the dataset is marked as a whole for now. It is empty if it is not.
	Trouble string

	// Filter names the Bloom filter that the feed keeps whole. A filter counts
	// if its scan began after this name was reported. Empty means that none does.
	Filter string
	// CaughtUp is a time before which every commit has given its keys to the filter.
	CaughtUp time.Time
	// Behind says that commits are waiting, so readers must not use the filter for now.
	Behind bool
}

// Requests holds the readers' requests for a poll.
type Requests interface {
	// Arrived gets a value when there may be requests to take.
	Arrived() <-chan struct{}
	// Take removes the requests that are waiting, and returns how to answer them, or nil if there are none.
	Take() Answer
}

// Answer is called once for each of a consumer's datasets, and must not block. If followed
// is true, every commit that finished before the requests has been marked in that dataset.
type Answer func(dataset string, followed bool)
