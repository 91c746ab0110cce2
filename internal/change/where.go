package change

import (
	"context"
	"slices"

	"github.com/everwarm/everwarm/internal/cachekey"
)

// Where begins a change to all keys that match a pattern. It returns the ids of
// those that are cached, known to be absent or being loaded, for the caller to
// mark. It finds them by a scan of Redis.
//
// The matching keys that have nothing in Redis it deals with itself. A new row's
// id cannot be added to the filter, so the filter goes until it is rebuilt. Local
// caches may hold what the filter said, or a key that Redis has evicted, so they ask again.
func (c *Changer) Where(ctx context.Context, shape cachekey.Shape, where cachekey.Pattern) (ids []string, err error) {
	if err := c.filter.Remove(ctx); err != nil {
		return nil, err
	}
	err = c.conn.WithSettledSlots(ctx, func() error {
		for page, err := range c.entries.ScanWhere(ctx, shape, where) {
			if err != nil {
				return err
			}
			ids = append(ids, page...)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(ids)
	return slices.Compact(ids), c.topic.ResetAll(ctx)
}
