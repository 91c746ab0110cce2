package store

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/hotkey"
)

// Server is what a master says of itself. A field that it leaves out is zero.
type Server struct {
	Address, Version string
	Policy           string // maxmemory-policy
	MaxMemory        int64  // zero for no limit
}

// Servers describes each master. It asks INFO, since managed services forbid CONFIG.
func (s *Store) Servers(ctx context.Context) ([]Server, error) {
	masters, err := s.Masters(ctx)
	if err != nil {
		return nil, err
	}
	servers := make([]Server, len(masters))
	for i, master := range masters {
		info, err := Call(ctx, func(ctx context.Context) (*redis.InfoCmd, error) {
			cmd := master.InfoMap(ctx)
			return cmd, cmd.Err()
		})
		if err != nil {
			return nil, err
		}
		servers[i] = Server{
			Version: info.Item("Server", "redis_version"),
			Policy:  info.Item("Memory", "maxmemory_policy"), MaxMemory: integer(info.Item("Memory", "maxmemory")),
		}
		if client, ok := master.(*redis.Client); ok && s.cluster != nil {
			servers[i].Address = client.Options().Addr
		}
	}
	slices.SortFunc(servers, func(a, b Server) int { return cmp.Compare(a.Address, b.Address) })
	return servers, nil
}

// Scan yields the ids that have a Redis key under the dataset's name, ours or
// not, in pages that may be empty. An id may come twice if Redis is resizing.
func (d *Dataset) Scan(ctx context.Context) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		masters, err := d.s.Masters(ctx)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, master := range masters {
			for cursor, first := uint64(0), true; first || cursor != 0; first = false {
				page, err := Call(ctx, func(ctx context.Context) (*redis.ScanCmd, error) {
					cmd := master.Scan(ctx, cursor, d.keyPrefix+"*", maxItems)
					return cmd, cmd.Err()
				})
				if err != nil {
					yield(nil, err)
					return
				}
				var keys []string
				keys, cursor = page.Val()
				ids := mapped(keys, func(key string) string { return key[len(d.keyPrefix):] })
				if !yield(slices.DeleteFunc(ids, func(id string) bool { return strings.Contains(id, ":") }), nil) {
					return
				}
			}
		}
	}
}

// Foreign returns an error for each id whose envelope or lease key holds somebody else's data.
func (d *Dataset) Foreign(ctx context.Context, ids []string) ([]error, error) {
	leases, err := d.Acquire(ctx, "", mapped(ids, func(id string) Claim { return Claim{ID: id} }))
	causes := mapped(leases, func(l Lease) error { return l.Err })
	return slices.DeleteFunc(causes, func(cause error) bool { return !errors.Is(cause, envelope.ErrForeign) }), err
}

// Copy is one copy of a hot key.
type Copy struct {
	Key     string
	Current bool // it has the main key's version, so readers may use it
}

// Copies looks at the copies that an id's header counts.
func (d *Dataset) Copies(ctx context.Context, id string, main *envelope.Header) ([]Copy, error) {
	keys := make([]string, main.Copies)
	for i := range keys {
		keys[i] = hotkey.CopyKey(d.Key(id), i+1)
	}
	heads, err := d.s.evalEach(ctx, d.s.scripts.peek, items{keys: keys})
	copies := make([]Copy, len(heads))
	for i, head := range heads {
		h, missing := envelope.ParseHeader(head)
		copies[i] = Copy{keys[i], missing == nil && h.Version == main.Version}
	}
	return copies, err
}
