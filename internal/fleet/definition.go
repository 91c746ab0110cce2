package fleet

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/spec"
)

// ErrOtherDatabase means that live refreshers load a dataset of the same name from other tables.
var ErrOtherDatabase = errors.New("refreshers on this Redis and prefix load it from elsewhere")

// Definition names what a dataset's loader does: its SQL and its Version. One
// definition is current in the fleet, and only its loads are stored. lua/definition.lua
// says when another takes over.
type Definition string

// Undeclared is the definition of every Go loader that has no Version and no Query.
const Undeclared Definition = "none"

// DefinitionOf returns a dataset's definition. It starts with "v" if there is a Version, and else with "q".
func DefinitionOf(ds *spec.Dataset) Definition {
	// A file that is checked out on Windows holds the same query.
	query, kind := strings.TrimSpace(strings.ReplaceAll(ds.Query, "\r\n", "\n")), "v"
	if ds.Version == "" {
		if kind = "q"; query == "" {
			return Undeclared
		}
	}
	text := fmt.Appendf(nil, "%q %q %d %s", ds.Version, query, ds.Rows, keyParts(ds))
	if r := ds.Boards; r != nil {
		text = fmt.Appendf(text, " %q %v", r.Member, r.Order)
	}
	sum := sha256.Sum256(text)
	return Definition(fmt.Sprintf("%s%x", kind, sum[:5]))
}

// keyParts spells a key so that two which give an id the same meaning are equal. A board is not a value.
func keyParts(ds *spec.Dataset) string {
	var parts []string
	for _, part := range ds.Key {
		if parts = append(parts, string(part.Type)); len(ds.Key) > 1 {
			parts = append(parts, codec.Fold(part.Name))
		}
	}
	if ds.Boards != nil {
		parts = append(parts, "ranking")
	}
	return fmt.Sprintf("%q", parts)
}

// role is what a process does for a dataset. The zero role only reads it.
type role struct {
	refresher  bool // and otherwise a reader with a loader
	definition Definition
	origin     string        // quoted; empty if it is unknown
	maxLag     time.Duration // zero unless its own definition is watched
	settings   string        // the lines of its argument of poll.lua that never change
}

// loaderRole returns the role of a reader with a loader.
func loaderRole(ds *spec.Dataset) *role {
	settings := fmt.Sprintf("%s\n%d\nranking\n%t", keyParts(ds), ds.Retain.Microseconds(), ds.Boards != nil)
	return &role{definition: DefinitionOf(ds), maxLag: ds.MaxLag, settings: settings}
}

// refresherRole returns the role of a refresher that loads from origin, which may be unknown.
func refresherRole(ds *spec.Dataset, origin string) *role {
	r := loaderRole(ds)
	key, _ := json.Marshal(ds.Key) // it holds only strings
	r.refresher, r.origin = true, quoteOrigin(origin)
	r.settings += fmt.Sprintf("\nkey\n%s\nrows\n%d\ntimeout\n%d\nmax_lag\n%d", key, ds.Rows, ds.Timeout.Microseconds(), ds.MaxLag.Microseconds())
	return r
}

func quoteOrigin(origin string) string {
	if origin == "" {
		return ""
	}
	return strconv.Quote(origin)
}

// argument returns the role's argument of poll.lua. It repeats what the last
// poll said of definitions, so that a flush changes nothing about them.
func (r *role) argument(last *State) string {
	kind := "loader"
	if r.refresher {
		kind = "refresher"
	}
	return strings.Join([]string{
		kind, string(r.definition), cmp.Or(r.origin, "-"), cmp.Or(string(last.Definition), "-"), cmp.Or(last.definitions, "-"), r.settings,
	}, "\n")
}

// isOutdated reports whether the role's loads must not be stored, given the fleet's definition and origin.
func (r *role) isOutdated(current Definition, origin string) bool {
	switch {
	case r.origin != "" && origin != "" && r.origin != origin:
		return true
	case r.definition == "" || current == "":
		return false
	case r.definition == Undeclared && !r.refresher && current[0] == 'q':
		return false // Nothing says that this loader differs from that SQL.
	}
	return r.definition != current
}

// Outdated reports whether, as of the last poll, this process loads the dataset
// by another definition than the fleet's. It must then store nothing, and leave
// jobs, the outbox and maintenance to those who have the current one.
func (d *Dataset) Outdated() bool {
	state := d.State()
	return d.role.Load().isOutdated(state.Definition, state.origin)
}

// Refused returns ErrOtherDatabase if the last poll refused this refresher.
func (d *Dataset) Refused() error { return d.compareOrigins(d.role.Load().origin, d.State().origin) }

// CheckOrigin returns the error with which a refresher that loads from origin
// would be refused. Unlike Poll, it writes nothing to Redis.
func (d *Dataset) CheckOrigin(ctx context.Context, origin string) error {
	conn := d.member.conn
	theirs := &redisconn.Step{Command: []any{"hmget", d.stateKey, "origin"}}
	live := &redisconn.Step{Command: []any{"zrangebyscore", d.refreshersKey, int64(conn.Clock.Now()), "+inf"}}
	if err := conn.Run(ctx, theirs, live); err != nil || len(live.Replies) == 0 {
		return err
	}
	return d.compareOrigins(quoteOrigin(origin), theirs.Replies[0])
}

func (d *Dataset) compareOrigins(mine, theirs string) error {
	if mine == "" || theirs == "" || mine == theirs {
		return nil
	}
	mine, _ = strconv.Unquote(mine)
	theirs, _ = strconv.Unquote(theirs)
	return fmt.Errorf("dataset %q: %w: they have %s, and this one has %s; give each its own prefix, or stop those first", d.Name, ErrOtherDatabase, theirs, mine)
}
