package store

import (
	"context"
	"crypto/rand"
	"embed"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/hotkey"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// A lost reply makes the client send a command again, so every script that
// decides something is idempotent.
type scripts struct {
	acquire, renew, release, publish, change, peek, touch, remove, once                                *redis.Script
	setCopies, writeCopy, reportReads, state, setState, register, lock, admit, running, broadcast, get *redis.Script
	filterAdd, filterCheck, filterStatus, filterBegin, filterSwap, filterAbandon                       *redis.Script
}

func loadScripts() scripts {
	load := func(names ...string) *redis.Script {
		var source strings.Builder
		for _, name := range append([]string{"prelude"}, names...) {
			text, err := luaFiles.ReadFile("lua/" + name + ".lua")
			if err != nil {
				panic(err)
			}
			source.Write(text)
		}
		return redis.NewScript(source.String())
	}
	filter := func(name string) *redis.Script { return load("filter_prelude", "filter_"+name) }
	return scripts{
		acquire: load("acquire"), renew: load("renew"), release: load("release"), publish: load("publish"),
		change: load("change"), peek: load("peek"), touch: load("touch"), remove: load("remove"), once: load("once"),
		setCopies: load("set_copies"), writeCopy: load("write_copy"), reportReads: load("report_reads"),
		state: load("state"), setState: load("set_state"), register: load("register"), lock: load("lock"), admit: load("admit"), running: load("running"), get: load("get"), broadcast: load("broadcast"),
		filterAdd: filter("add"), filterCheck: filter("check"), filterStatus: filter("status"),
		filterBegin: filter("begin"), filterSwap: filter("swap"), filterAbandon: filter("abandon"),
	}
}

// Limits of one script call, which keep Redis responsive.
const (
	maxItems = 500
	maxBytes = 4 << 20
)

// items is the input of a batch script; see lua/prelude.lua.
type items struct {
	keys    []string
	seconds []string // each item's second key, in the same slot; may be nil
	shared  []any
	args    []string // each item's argument; may be nil
}

// eval runs a script whose keys share a slot.
func (s *Store) eval(ctx context.Context, script *redis.Script, keys []string, args ...any) ([]string, error) {
	return redisconn.Call(ctx, func(ctx context.Context) ([]string, error) {
		for {
			reply, err := script.Run(ctx, s.rdb, keys, args...).StringSlice()
			if !isMigrating(err) || !background.Sleep(ctx, migrationPause) {
				return reply, err
			}
		}
	})
}

// migrationPause is the wait for a slot whose keys are split between two masters.
const migrationPause = 20 * time.Millisecond

// isMigrating reports whether a slot is moving faster than the client's own redirects can follow.
func isMigrating(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, asked := redis.IsAskError(err)
	return moved || asked || redis.IsTryAgainError(err)
}

// evalEach runs a batch script and returns each item's result.
func (s *Store) evalEach(ctx context.Context, script *redis.Script, in items) ([]string, error) {
	results := make([]string, 0, len(in.keys))
	for start := 0; start < len(in.keys); {
		var chunk []int
		for size := 0; start < len(in.keys) && len(chunk) < maxItems && size < maxBytes; start++ {
			chunk = append(chunk, start)
			if in.args != nil {
				size += len(in.args[start])
			}
		}
		replies, err := redisconn.Call(ctx, func(ctx context.Context) ([]string, error) { return s.evalChunk(ctx, script, in, chunk) })
		if err != nil {
			return nil, err
		}
		results = append(results, replies...)
	}
	return results, nil
}

// evalChunk sends one call for each slot, all in one pipeline.
func (s *Store) evalChunk(ctx context.Context, script *redis.Script, in items, chunk []int) ([]string, error) {
	results := make([]string, len(chunk))
	send := script.EvalSha
	for groups := s.bySlot(in.keys, chunk); len(groups) > 0; {
		pipe := s.rdb.Pipeline()
		cmds := mapped(groups, func(group []int) *redis.Cmd {
			keys, args := in.pick(group)
			return send(ctx, pipe, keys, args...)
		})
		_, _ = pipe.Exec(ctx) // each command has its own error
		var again [][]int
		migrating := false
		for g, cmd := range cmds {
			replies, err := cmd.StringSlice()
			switch {
			case err == nil:
				for i, reply := range replies {
					results[groups[g][i]-chunk[0]] = reply
				}
			case redis.HasErrorPrefix(err, "NOSCRIPT"):
				send, again = script.Eval, append(again, groups[g])
			case isMigrating(err):
				migrating, again = true, append(again, groups[g])
			default:
				return nil, err
			}
		}
		if migrating && !background.Sleep(ctx, migrationPause) {
			return nil, ctx.Err()
		}
		groups = again
	}
	return results, nil
}

func (s *Store) bySlot(keys []string, chunk []int) [][]int {
	if s.cluster == nil {
		return [][]int{chunk}
	}
	var groups [][]int
	place := make(map[int]int, len(chunk))
	for _, i := range chunk {
		slot := hotkey.Slot(keys[i])
		if g, ok := place[slot]; ok {
			groups[g] = append(groups[g], i)
		} else {
			place[slot], groups = len(groups), append(groups, []int{i})
		}
	}
	return groups
}

func (in items) pick(group []int) (keys []string, args []any) {
	keys = make([]string, 0, 2*len(group))
	args = slices.Grow(slices.Clone(in.shared), len(group))
	for _, i := range group {
		keys = append(keys, in.keys[i])
		if in.args != nil {
			args = append(args, in.args[i])
		}
	}
	if in.seconds != nil {
		for _, i := range group {
			keys = append(keys, in.seconds[i])
		}
	}
	return keys, args
}

// NewToken returns a name that no other holder of a lease or lock has.
func NewToken() string { return rand.Text()[:16] }

func packTime(t envelope.Time) string {
	var b [8]byte
	binary.BigEndian.PutUint64(b[:], uint64(t))
	return string(b[:])
}

func readTime(s string) envelope.Time { return envelope.Time(binary.BigEndian.Uint64([]byte(s[:8]))) }

func pack32(n uint32) string { return string(binary.BigEndian.AppendUint32(nil, n)) }

func read32(s string) uint32 { return binary.BigEndian.Uint32([]byte(s[:4])) }

func milliseconds(d time.Duration) string { return strconv.FormatInt(max(d.Milliseconds(), 1), 10) }

func mapped[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
