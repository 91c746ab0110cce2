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
// A matching key that has nothing in Redis cannot be listed, so Where takes two more
// steps. It removes the filter until that is rebuilt, since it cannot add the ids of
// new rows. And it has every local cache ask Redis again, since one may hold the
// filter's answer, or a key that Redis has evicted.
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
