// Package hotset sums the readers' counts in Redis, to find the keys that are
// hot across the fleet, and gives those keys their copies.
package hotset

import (
	"cmp"
	"context"
	"embed"
	"slices"
	"strconv"
	"time"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
)

const (
	// MaxKeys is the most detected hot keys that a dataset has at once.
	MaxKeys = 1024
	// coolAfter is how long a key stays hot after it last had half of the threshold.
	coolAfter = 10 * time.Second
)

//go:embed lua/*.lua
var luaFiles embed.FS

// Set is one dataset's detected hot keys. It is safe for concurrent use.
type Set struct {
	conn    *redisconn.Conn
	name    string
	entries *store.Entries
}

// New returns the hot set of a dataset.
func New(conn *redisconn.Conn, name string, entries *store.Entries) *Set {
	return &Set{conn, name, entries}
}

func (s *Set) hotKey() string   { return s.conn.DatasetKey(s.name, "hot") }
func (s *Set) ratesKey() string { return s.conn.DatasetKey(s.name, "rates") }
func (s *Set) readsKey(second int64) string {
	return s.conn.DatasetKey(s.name, "reads:"+strconv.FormatInt(second, 10))
}

// Report adds a reader's counts to the fleet's. It gives copies to the keys that
// have reached threshold reads a second, and takes them from those that have
// cooled; with no counts it does only that. It returns how many reports the
// fleet made in the last second.
func (s *Set) Report(ctx context.Context, threshold int, counts map[string]int) (reports int, err error) {
	now := time.UnixMicro(int64(s.conn.Clock.Now()))
	args := []any{1 - float64(now.Nanosecond())/1e9, threshold, MaxKeys, coolAfter.Milliseconds()}
	var numbers []any
	for id, n := range counts {
		args, numbers = append(args, id), append(numbers, n)
	}
	keys := []string{s.readsKey(now.Unix()), s.readsKey(now.Unix() - 1), s.hotKey(), s.ratesKey()}
	reply, err := s.conn.Eval(ctx, s.conn.Script(luaFiles, "report").Once(keys, append(args, numbers...)...))
	if err != nil {
		return 0, err
	}
	topology, err := s.conn.AwaitTopology(ctx)
	if err != nil {
		return 0, err
	}
	copies := map[string]uint8{}
	for _, verdict := range reply[1:] {
		// On one server, copies would gain nothing.
		if id, cooled := verdict[1:], verdict[0] == 'c'; cooled {
			copies[id] = 0
		} else if topology.Len() > 1 || s.conn.ReadsReplicas() {
			copies[id] = s.entries.Router.Cover(id)
		}
	}
	return int(redisconn.ParseInt(reply[0])), s.entries.SetCopies(ctx, store.Traffic, copies)
}

// Key is a detected hot key.
type Key struct {
	ID   string
	Rate int // reads a second
}

// List returns the detected hot keys, hottest first.
func (s *Set) List(ctx context.Context) ([]Key, error) {
	live := &redisconn.Step{Command: []any{"zrangebyscore", s.hotKey(), int64(s.conn.Clock.Now()) / 1000, "+inf"}}
	if err := s.conn.Run(ctx, live); err != nil || len(live.Replies) == 0 {
		return nil, err
	}
	rates := &redisconn.Step{Command: []any{"hmget", s.ratesKey()}}
	for _, id := range live.Replies {
		rates.Command = append(rates.Command, id)
	}
	if err := s.conn.Run(ctx, rates); err != nil {
		return nil, err
	}
	keys := make([]Key, len(live.Replies))
	for i, id := range live.Replies {
		keys[i] = Key{id, int(redisconn.ParseInt(rates.Replies[i]))}
	}
	slices.SortFunc(keys, func(a, b Key) int { return cmp.Compare(b.Rate, a.Rate) })
	return keys, nil
}

// ListAll lists many sets, and spends only one command on each that is empty. It also
// cools the keys whose readers have all gone, which no report would do.
func ListAll(ctx context.Context, conn *redisconn.Conn, sets []*Set) ([][]Key, error) {
	steps, lists := make([]*redisconn.Step, len(sets)), make([][]Key, len(sets))
	for i, set := range sets {
		steps[i] = &redisconn.Step{Command: []any{"zrange", set.hotKey(), 0, 0}}
	}
	err := conn.Run(ctx, steps...)
	for i := 0; err == nil && i < len(sets); i++ {
		if len(steps[i].Replies) > 0 {
			_, _ = sets[i].Report(ctx, 0, nil) // a full Redis may refuse
			lists[i], err = sets[i].List(ctx)
		}
	}
	return lists, err
}

// Remove deletes the set.
func (s *Set) Remove(ctx context.Context) error {
	return s.conn.Run(ctx, &redisconn.Step{Command: []any{"unlink", s.hotKey(), s.ratesKey()}})
}
