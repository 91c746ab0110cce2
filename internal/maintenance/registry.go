package maintenance

import (
	"context"
	"slices"
	"strings"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/redisconn"
)

// The registry is the set of all datasets under a prefix. It lets refreshers
// find one that they do not serve, without a scan.

func registryKey(conn *redisconn.Conn) string { return conn.Key("datasets") }

// Served returns the sorted names of the datasets that have been loaded under a prefix, and not retired.
func Served(ctx context.Context, conn *redisconn.Conn) ([]string, error) {
	names, err := conn.Eval(ctx, &redisconn.Step{Command: []any{"smembers", registryKey(conn)}})
	slices.Sort(names)
	return names, err
}

// changeRegistry runs SADD or SREM on the registry.
func changeRegistry(ctx context.Context, conn *redisconn.Conn, command string, names ...string) error {
	if len(names) == 0 {
		return nil
	}
	step := &redisconn.Step{Command: []any{command, registryKey(conn)}}
	for _, name := range names {
		step.Command = append(step.Command, name)
	}
	return conn.Run(ctx, step)
}

// stateOwner returns the dataset whose shared state a Redis key holds, if it does.
func stateOwner(conn *redisconn.Conn, key string) (string, bool) {
	rest, isOurs := strings.CutPrefix(key, conn.Key("{"))
	name, isState := strings.CutSuffix(rest, "}:state")
	return name, isOurs && isState
}

// entryName is what a Redis key says of the envelope that it would hold.
type entryName struct {
	dataset, id string
	copy        int // zero for a main key
}

func parseEntryKey(conn *redisconn.Conn, key string) (entryName, bool) {
	rest, hasPrefix := strings.CutPrefix(key, conn.Prefix)
	name, rest, hasName := strings.Cut(rest, ":")
	id, n, isEntry := cachekey.CutCopy(rest)
	return entryName{name, id, n}, hasPrefix && hasName && isEntry
}
