// Package board keeps the boards of rankings in Redis.
//
// A board's key holds an ordinary envelope, so leases, expiry, marks and sweeps treat it as any other.
// That envelope's value is only an Info. The members are in keys beside it, in the same cluster slot:
//
//   - Loading the key builds them, in build.go.
//   - A watched commit moves some of them, in move.go, and gives the envelope its next version.
//   - A reader that may serve the envelope asks for some of them, in ask.go.
package board

import (
	"context"
	"embed"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// format is the version of the keys that hold a board.
const format = 1

const (
	// memberOverhead is about what Redis takes for a member beside its entry and value.
	memberOverhead = 160
	// maxSteps is the most scripts in one round trip.
	maxSteps = 200
)

// Info is the value in a board's envelope.
type Info struct {
	Ranking int // the format
	Member  cachekey.PartType
}

// Scripts is what the boards of a process's datasets share.
type Scripts struct {
	begin, add, swap, abandon, tidy, claim, move, ask, weigh *redisconn.Script
}

// NewScripts returns the scripts.
func NewScripts() *Scripts {
	lua := func(name string) string { return redisconn.ReadLua(luaFiles, name) }
	changing := func(name string) *redisconn.Script {
		return redisconn.NewScript(store.Lua(), notify.Lua, lua("entry"), lua("prelude"), lua(name))
	}
	reading := func(name string) *redisconn.Script {
		return redisconn.NewScript(envelope.Lua(), lua("entry"), lua(name))
	}
	return &Scripts{
		begin: changing("begin"), add: changing("add"), swap: changing("swap"), abandon: changing("abandon"),
		tidy: changing("tidy"), claim: changing("claim"), move: changing("move"), ask: reading("ask"), weigh: reading("weigh"),
	}
}

// Boards is one dataset's boards. It is safe for concurrent use.
type Boards struct {
	conn    *redisconn.Conn
	scripts *Scripts
	entries *store.Entries
	topic   *notify.Topic
	// Large answers have batchers of their own, so that small ones do not queue behind them.
	small, large func() *redisconn.PerMaster[*batcher]
}

// New returns the boards of a dataset.
func New(conn *redisconn.Conn, scripts *Scripts, entries *store.Entries, topic *notify.Topic) *Boards {
	b := &Boards{conn: conn, scripts: scripts, entries: entries, topic: topic}
	b.small = sync.OnceValue(func() *redisconn.PerMaster[*batcher] { return b.newBatchers(smallBatch) })
	b.large = sync.OnceValue(func() *redisconn.PerMaster[*batcher] { return b.newBatchers(largeBatch) })
	return b
}

// key has the envelope's key as its {tag}, and so shares its cluster slot.
func (b *Boards) key(id, name string) string {
	return b.conn.Prefix + keyStart + b.entries.Key(id) + "}:" + name
}

const keyStart = "everwarm:board:{"

// Owner returns the envelope's key, if a Redis key holds a part of a board.
func Owner(conn *redisconn.Conn, key string) (string, bool) {
	rest, isBoard := strings.CutPrefix(key, conn.Prefix+keyStart)
	owner, _, _ := strings.Cut(rest, "}")
	return owner, isBoard
}

// step returns a call of a script that includes prelude.lua. Its result is one string, and then any announcement.
func (b *Boards) step(script *redisconn.Script, id string, args ...any) *redisconn.Step {
	keys := []string{b.entries.Key(id), b.entries.LeaseKey(id)}
	for _, name := range []string{"order", "rows", "next:order", "next:rows", "build", "turn"} {
		keys = append(keys, b.key(id, name))
	}
	return script.Once(keys, slices.Concat([]any{"", len(b.entries.Key(""))}, args)...)
}

// run runs steps of any number. One that is alone sends its own announcement, and several share a message.
func (b *Boards) run(ctx context.Context, steps []*redisconn.Step) error {
	for chunk := range slices.Chunk(steps, maxSteps) {
		if len(chunk) == 1 {
			chunk[0].Shared[0] = b.topic.Channel
		}
		if err := b.conn.Run(ctx, chunk...); err != nil {
			return err
		}
		announced := &redisconn.Step{Keys: chunk[0].Keys}
		for _, step := range chunk {
			announced.Trailers = append(announced.Trailers, step.Replies[1:]...)
		}
		if err := b.conn.Run(ctx, b.topic.Deliver(announced)); err != nil {
			return err
		}
	}
	return nil
}

// Tidy removes the boards of ids that have no envelope, and the successors that nobody builds.
// If the dataset is no longer a ranking, its envelopes are not those of boards, and do not count.
func (b *Boards) Tidy(ctx context.Context, ids []string, isRanking bool) error {
	steps := make([]*redisconn.Step, len(ids))
	for i, id := range ids {
		steps[i] = b.step(b.scripts.tidy, id, isRanking)
	}
	return b.run(ctx, steps)
}

// Weight is how large a board is.
type Weight struct {
	Members int
	Bytes   int // an estimate of what they take in Redis
}

// Weigh returns the weight of each board.
func (b *Boards) Weigh(ctx context.Context, ids []string) ([]Weight, error) {
	step := &redisconn.Step{Script: b.scripts.weigh}
	for _, id := range ids {
		step.Keys, step.SecondKeys = append(step.Keys, b.key(id, "order")), append(step.SecondKeys, b.key(id, "rows"))
	}
	replies, err := b.conn.Eval(ctx, step)
	weights := make([]Weight, len(replies))
	for i, reply := range replies {
		members := int(redisconn.Read32(reply))
		weights[i] = Weight{members, members * (memberOverhead + int(redisconn.Read32(reply[4:])))}
	}
	return weights, err
}

// layoutOf returns the text that says how a board's rows are stored. Only a
// process that has the same text may add rows, so a board never mixes two queries.
func layoutOf(ds *spec.Dataset, query spec.BoardQuery) string {
	l := query.Layout()
	return fmt.Sprintf("%d %s %s %s %s", format, l.Member, fleet.DefinitionOf(ds), l.Order, l.Columns)
}

// parseLayout returns the parts of a layout that a reader needs.
func parseLayout(layout string) (member cachekey.PartType, columns string, err error) {
	fields := strings.SplitN(layout, " ", 5)
	if len(fields) < 5 || redisconn.ParseInt(fields[0]) != format {
		return "", "", fmt.Errorf("%w: the board has a later format than this release knows", codec.ErrSchema)
	}
	return cachekey.PartType(fields[1]), fields[4], nil
}

// valueOf returns what a board's hash holds for a row, or "" if the member has none.
func valueOf(row spec.Row) string {
	if row.Values == "" {
		return ""
	}
	var size [2]byte
	binary.BigEndian.PutUint16(size[:], uint16(len(row.Order)))
	return string(size[:]) + row.Order + row.Values
}

// parseValue is the inverse of valueOf.
func parseValue(value string) (order, values string) {
	end := 2 + int(value[0])<<8 + int(value[1])
	return value[2:end], value[end:]
}

// piece is the members of one call of a script, with their values.
type piece struct {
	members, values []string
	bytes           int
}

// The limits of a piece, which keep a script to a few milliseconds.
const pieceMembers, pieceBytes = redisconn.MaxItems, 256 << 10

func (p *piece) add(row spec.Row) {
	value := valueOf(row)
	p.members, p.values = append(p.members, row.Member), append(p.values, value)
	p.bytes += memberOverhead + 2*len(row.Member) + len(row.Order) + len(value)
}

func (p *piece) full() bool { return len(p.members) >= pieceMembers || p.bytes >= pieceBytes }

// appendTo appends the members, and then the values.
func (p *piece) appendTo(args ...any) []any {
	args = slices.Grow(args, 2*len(p.members))
	for _, texts := range [...][]string{p.members, p.values} {
		for i := range texts {
			args = append(args, &texts[i]) // a pointer needs no allocation
		}
	}
	return args
}
