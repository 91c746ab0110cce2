package redisconn

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Master is one server that takes writes.
type Master struct {
	Address string                // empty without a cluster
	Client  redis.UniversalClient // belongs to the connection's client
}

// Masters returns every master, in the order of their addresses.
func (c *Conn) Masters(ctx context.Context) ([]Master, error) {
	if c.cluster == nil {
		return []Master{{Client: c.Client}}, nil
	}
	return Call(ctx, func(ctx context.Context) ([]Master, error) {
		var mu sync.Mutex
		var masters []Master
		err := c.cluster.ForEachMaster(ctx, func(_ context.Context, master *redis.Client) error {
			mu.Lock()
			defer mu.Unlock()
			masters = append(masters, Master{master.Options().Addr, master})
			return nil
		})
		slices.SortFunc(masters, func(a, b Master) int { return cmp.Compare(a.Address, b.Address) })
		return masters, err
	})
}

// Info is the text of an INFO reply. We ask INFO because managed services forbid CONFIG.
type Info string

// Info asks the master for one section, or for the default ones if none is named.
func (m Master) Info(ctx context.Context, section ...string) (Info, error) {
	text, err := Call(ctx, func(ctx context.Context) (string, error) { return m.Client.Info(ctx, section...).Result() })
	return Info(text), err
}

// Text returns a field, or "" if the server leaves it out.
func (i Info) Text(field string) string {
	_, rest, _ := strings.Cut(string(i), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// Number returns a field, or zero if the server leaves it out.
func (i Info) Number(field string) int64 { return ParseInt(i.Text(field)) }

// ScanPage returns the next keys that match a pattern, and the cursor to go on from.
func (m Master) ScanPage(ctx context.Context, cursor uint64, pattern string) ([]string, uint64, error) {
	page, err := Call(ctx, func(ctx context.Context) (*redis.ScanCmd, error) {
		cmd := m.Client.Scan(ctx, cursor, pattern, MaxItems)
		return cmd, cmd.Err()
	})
	if err != nil {
		return nil, 0, err
	}
	keys, cursor := page.Val()
	return keys, cursor, nil
}

// Scan yields the keys on every master that match a pattern, in pages that may
// be empty. A key may come twice if Redis is resizing its table.
func (c *Conn) Scan(ctx context.Context, pattern string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		masters, err := c.Masters(ctx)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, master := range masters {
			for cursor, first := uint64(0), true; first || cursor != 0; first = false {
				var keys []string
				keys, cursor, err = master.ScanPage(ctx, cursor, pattern)
				if !yield(keys, err) || err != nil {
					return
				}
			}
		}
	}
}
