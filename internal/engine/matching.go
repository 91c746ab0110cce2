package engine

import (
	"context"

	"github.com/everwarm/everwarm/internal/cachekey"
)

// Matching returns the ids that match one of the patterns and may be fresh,
// known to be absent, or being loaded. Pass them to RefreshCached. A load that
// it does not return begins its query after the call began.
//
// It takes one round trip for each 500 patterns, and its cost does not grow
// with the keys that do not match. For a link that fixes the parts at some
// positions, the pattern of a row of values is:
//
//	id, err := key.Select(positions).ID(values...) // or pgsql.ColumnsID(key.Select(positions), values)
//	pattern := cachekey.Pattern{Parts: positions, ID: id}
//
// The result is not complete, and has no ids, if over limit keys match or the
// index of keys cannot be relied on. The caller must then mark the dataset stale.
//
// It knows nothing of ids that the Bloom filter rejects, since they are never loaded.
func (d *Dispatcher) Matching(ctx context.Context, patterns []cachekey.Pattern, limit int) (ids []string, complete bool, err error) {
	return d.index.Find(ctx, len(d.key), patterns, limit)
}
