// Package keyindex finds a dataset's cached keys by some of their parts.
//
// The index is one sorted set, which Redis orders by text. The id 7/de/2 has a member
// for each rotation of its parts: 0/7/de/2/, 1/de/2/7/ and 2/2/7/de/. So keys that
// share a run of neighbouring parts form one range, where the last part counts as a
// neighbour of the first. With up to three parts, every choice of parts is such a run.
//
// While the dataset's state names an index, it holds every key that is being
// loaded, and every cached one that no commit has marked yet:
//
//   - Starting an index marks the dataset as a commit would, in the same script.
//   - A load learns of the index when it reads its generation, and adds its ids
//     after it has taken their leases and before its query.
//   - An id leaves only when it has neither an envelope nor a lease; see Prune.
//
// The index shares the state's slot, so a failover loses the same last writes
// of both, and the mark that follows a failover covers the keys that it lacks.
package keyindex

import (
	"context"
	"embed"
	"slices"
	"strconv"
	"strings"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// Index is one dataset's index, which may not exist. It is safe for concurrent use.
type Index struct {
	conn                     *redisconn.Conn
	state                    *fleet.Dataset
	entries                  *store.Entries
	stateKey, key, doomedKey string
}

// New returns the index of a dataset.
func New(conn *redisconn.Conn, state *fleet.Dataset, entries *store.Entries) *Index {
	stateKey, key := state.IndexKeys()
	return &Index{conn, state, entries, stateKey, key, key + ":doomed"}
}

func (x *Index) script(name string) *redisconn.Script { return x.conn.Script(luaFiles, name) }

// members returns an id's members, in the order of their rotations.
func members(id string) []string {
	all := make([]string, 0, strings.Count(id, "/")+1)
	for rest, parts := id+"/", id+"/"; rest != ""; rest = rest[strings.IndexByte(rest, '/')+1:] {
		all = append(all, strconv.Itoa(len(all))+"/"+rest+parts[:len(parts)-len(rest)])
	}
	return all
}

// idOf is the inverse of members.
func idOf(member string) string {
	parts := strings.Split(strings.TrimSuffix(member, "/"), "/")
	rotation, _ := strconv.Atoi(parts[0])
	parts = parts[1:]
	start := max(len(parts)-rotation, 0)
	return strings.Join(slices.Concat(parts[start:], parts[:start]), "/")
}

// AddStep adds up to MaxItems ids, as one step of a larger round trip. It is nil for none.
func (x *Index) AddStep(ids []string) *redisconn.Step {
	if len(ids) == 0 {
		return nil
	}
	args := append(make([]any, 0, 1+2*len(ids)), len(ids))
	var others []any
	for _, id := range ids {
		own := members(id)
		args = append(args, own[0])
		for _, member := range own[1:] {
			others = append(others, member)
		}
	}
	return x.script("add").Once([]string{x.key, x.doomedKey}, append(args, others...)...)
}

// Add adds ids.
func (x *Index) Add(ctx context.Context, ids []string) error {
	for chunk := range slices.Chunk(ids, redisconn.MaxItems) {
		if err := x.conn.Run(ctx, x.AddStep(chunk)); err != nil {
			return err
		}
	}
	return nil
}

// Find returns the ids, of n parts, that match one of the patterns. It is not
// complete if it would have to look at more than limit ids, or if there is no
// sound index. In that case it starts one. An incomplete result has no ids, and
// the caller must mark the dataset stale instead.
//
// The ids are those that may be cached without a commit's mark, or being loaded. A load
// that Find does not return begins its query after the call began. It knows nothing
// of ids that the Bloom filter rejects, since they are never loaded.
//
// It takes one round trip for each 500 patterns, and its cost does not grow with
// the keys that do not match.
func (x *Index) Find(ctx context.Context, n int, patterns []cachekey.Pattern, limit int) (ids []string, complete bool, err error) {
	wanted := map[string][]cachekey.Pattern{} // by the start of their members
	var starts []string
	for _, p := range patterns {
		start := startOf(p, n)
		if wanted[start] = append(wanted[start], p); len(wanted[start]) == 1 {
			starts = append(starts, start)
		}
	}
	for chunk := range slices.Chunk(starts, redisconn.MaxItems) {
		var ends []any
		for _, start := range chunk {
			ends = append(ends, "["+start, "("+start+"\xff")
		}
		found, size, err := x.read(ctx, limit+1, ends...)
		if err == nil && size < 0 {
			return nil, false, x.state.StartIndex(ctx)
		}
		if limit -= len(found); err != nil || limit < 0 {
			return nil, false, err
		}
		for _, member := range found {
			if id := idOf(member); matchesAny(wanted, member, id) && strings.Count(id, "/") == n-1 {
				ids = append(ids, id)
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), true, nil
}

// startOf returns the longest text that starts a member of every id that matches.
func startOf(p cachekey.Pattern, n int) (start string) {
	values, longest := strings.Split(p.ID, "/"), 0
	start = "0/"
	for i, first := range p.Parts {
		run := []string{strconv.Itoa(first)}
		for j := 0; j < len(p.Parts) && p.Parts[(i+j)%len(p.Parts)] == (first+j)%n; j++ {
			run = append(run, values[(i+j)%len(values)])
		}
		if len(run) > longest {
			start, longest = strings.Join(run, "/")+"/", len(run)
		}
	}
	return start
}

// matchesAny tries only the patterns whose range holds the member.
func matchesAny(wanted map[string][]cachekey.Pattern, member, id string) bool {
	for end := range len(member) {
		if member[end] == '/' && slices.ContainsFunc(wanted[member[:end+1]], func(p cachekey.Pattern) bool { return p.Matches(id) }) {
			return true
		}
	}
	return false
}

// read runs range.lua. size is negative if there is no complete index.
func (x *Index) read(ctx context.Context, limit int, ends ...any) (found []string, size int64, err error) {
	reply, err := x.conn.Eval(ctx, x.script("range").Once([]string{x.stateKey, x.key}, append([]any{limit}, ends...)...))
	if len(reply) == 0 {
		return nil, -1, err
	}
	return reply[1:], redisconn.ParseInt(reply[0]), nil
}

// Size returns the number of members, which is negative if there is no complete index.
func (x *Index) Size(ctx context.Context) (int64, error) {
	_, size, err := x.read(ctx, 0)
	return size, err
}

// Remove deletes the index.
func (x *Index) Remove(ctx context.Context) error {
	return x.conn.Run(ctx, &redisconn.Step{Command: []any{"unlink", x.key, x.doomedKey}})
}
