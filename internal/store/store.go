// Package store reads and writes the cache's entries in Redis: envelopes, their
// leases, and the copies of hot keys. A script that changes an entry also
// announces that.
package store

import (
	"embed"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/room"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/hotkey"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// Lua declares the header's layout, and the functions with which a script reads envelopes and leases.
func Lua() string { return envelope.Lua() + redisconn.ReadLua(luaFiles, "prelude") }

// Store is what the entries of a process's datasets share.
type Store struct {
	conn *redisconn.Conn
	room *room.Room

	look, renew, release, publish, pass, mark, peek, exists, touch, remove, ask, once, setCopies, writeCopy *redisconn.Script

	// Reads are batched for each master, so that one that is down holds up no
	// other. Large values have batchers of their own, so that small ones do not
	// queue behind them. A replica may lag, so it serves only copies, whose
	// version is checked.
	small, large, copies *redisconn.PerMaster[*redisconn.Gets]
}

// New returns the store on a connection.
func New(conn *redisconn.Conn) *Store {
	lua := func(name string) string { return redisconn.ReadLua(luaFiles, name) }
	prelude := Lua()
	plain := func(name string) *redisconn.Script { return redisconn.NewScript(prelude, lua(name)) }
	announcing := func(name string) *redisconn.Script { return redisconn.NewScript(prelude, notify.Lua, lua(name)) }
	batchers := func(maxKeys int, fromReplica bool) *redisconn.PerMaster[*redisconn.Gets] {
		return redisconn.NewPerMaster(conn, func() *redisconn.Gets { return conn.NewGetBatcher(maxKeys, fromReplica) })
	}
	s := &Store{
		conn: conn, room: room.New(conn), pass: announcing("pass"),
		look: plain("look"), renew: plain("renew"), release: announcing("release"), publish: announcing("publish"),
		mark: announcing("mark"), peek: plain("peek"), touch: plain("touch"), remove: plain("remove"), once: plain("once"),
		ask: plain("ask"), exists: plain("exists"), setCopies: announcing("set_copies"), writeCopy: plain("write_copy"),
		small: batchers(redisconn.MaxReadBatch, false), large: batchers(largeBatch, false),
	}
	s.copies = s.small
	if conn.ReadsReplicas() {
		s.copies = batchers(redisconn.MaxReadBatch, true)
	}
	return s
}

// Entries is one dataset's part of the store. It is safe for concurrent use.
type Entries struct {
	Router *hotkey.Router

	store     *Store
	conn      *redisconn.Conn
	topic     *notify.Topic
	name      string
	keyPrefix string

	sizes      sizes
	repairedAt atomic.Int64 // when a copy was last repaired
	clearedAt  atomic.Int64 // when the router was last cleared
}

// Dataset returns the entries of a dataset. A process must have only one for each.
func (s *Store) Dataset(name string, topic *notify.Topic) *Entries {
	e := &Entries{store: s, conn: s.conn, topic: topic, name: name, keyPrefix: s.conn.Prefix + name + ":"}
	e.Router = &hotkey.Router{KeyPrefix: e.keyPrefix, Topology: func() (int, func(string) int) {
		t := s.conn.Topology()
		return t.Len(), t.Master
	}}
	e.clearedAt.Store(int64(s.conn.Clock.Now()))
	topic.Listen(notify.Listener{Reset: e.Router.Clear, Changed: func(announcements []notify.Announcement) {
		for i := range announcements {
			e.Router.Hear(announcements[i].ID, announcements[i].Version)
		}
	}})
	return e
}

// Key returns the Redis key of an id's envelope.
func (e *Entries) Key(id string) string { return e.keyPrefix + id }

// LeaseKey returns the key of an id's lease. It has the envelope's key as its {tag}, and so shares its cluster slot.
func (e *Entries) LeaseKey(id string) string {
	return e.conn.Prefix + "rebuild:{" + e.keyPrefix + id + "}"
}

func (e *Entries) keys(ids []string) []string { return mapped(ids, e.Key) }

// withLeases returns a step whose items are the envelopes and leases of ids.
func (e *Entries) withLeases(script *redisconn.Script, ids []string, shared ...any) *redisconn.Step {
	return &redisconn.Step{Script: script, Keys: e.keys(ids), SecondKeys: mapped(ids, e.LeaseKey), Shared: shared}
}

// announcing is withLeases for a script that starts with the arguments of announce.lua.
func (e *Entries) announcing(script *redisconn.Script, ids []string, shared ...any) *redisconn.Step {
	return e.withLeases(script, ids, slices.Concat([]any{e.topic.ScriptChannel(len(ids)), len(e.keyPrefix)}, shared)...)
}

func foreign(key string) error {
	return fmt.Errorf("the Redis key %q is %w; rename the dataset or set a prefix", key, envelope.ErrForeign)
}

func milliseconds(d time.Duration) string { return strconv.FormatInt(max(d.Milliseconds(), 1), 10) }

func mapped[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
