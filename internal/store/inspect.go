package store

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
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
		info, err := redisconn.Call(ctx, func(ctx context.Context) (*redis.InfoCmd, error) {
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
	keys := d.copyKeys(id, 1, main.Copies)
	heads, err := d.s.evalEach(ctx, d.s.scripts.peek, items{keys: keys})
	copies := make([]Copy, len(heads))
	for i, head := range heads {
		h, missing := envelope.ParseHeader(head)
		copies[i] = Copy{keys[i], missing == nil && h.Version == main.Version}
	}
	return copies, err
}
