package redisconn

import (
	"embed"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// Script is a Lua script. It is safe for concurrent use.
type Script struct {
	source, hash string
	sent         atomic.Bool // Redis has been given the source
}

// NewScript joins lua/prelude.lua and the parts into one script.
func NewScript(parts ...string) *Script {
	source := ReadLua(luaFiles, "prelude") + strings.Join(parts, "")
	return &Script{source: source, hash: redis.NewScript(source).Hash()}
}

// ReadLua returns the text of lua/NAME.lua. Names are constants, so it panics if there is no such file.
func ReadLua(files embed.FS, name string) string {
	text, err := files.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	return string(text)
}

type scriptName struct {
	files embed.FS
	parts string
}

// Script returns the script that joins the named files. It is built once, so all datasets share it.
// It may use the constant CHANNEL_SUFFIX, which is what Channel adds to a name.
func (c *Conn) Script(files embed.FS, names ...string) *Script {
	key := scriptName{files, strings.Join(names, " ")}
	script, ok := c.scripts.Load(key)
	if !ok {
		parts := []string{"local CHANNEL_SUFFIX = '" + c.channelSuffix() + "'\n"}
		for _, name := range names {
			from := files
			if name == HistoryLua {
				from = luaFiles
			}
			parts = append(parts, ReadLua(from, name))
		}
		script, _ = c.scripts.LoadOrStore(key, NewScript(parts...))
	}
	return script.(*Script)
}

// Step is one part of a round trip: a batch script, a script that runs once,
// or a plain command. Run fills in its results.
type Step struct {
	Script *Script
	// Keys has each item's first key. Items may be in different cluster slots.
	Keys []string
	// SecondKeys has each item's second key, in the slot of its first. It may be nil.
	SecondKeys []string
	// Shared has the arguments that come before the items' own.
	Shared []any
	// Args has each item's argument. It may be nil.
	Args []string
	// Once says that Keys are not items: they share a slot, and the script runs once.
	Once bool

	// Command is a plain command, in place of Script.
	Command []any
	// Optional keeps a failure of this step from failing the others. It is left in Err.
	Optional bool

	// Replies has each item's result, or the whole result of a step without items.
	Replies []string
	// Values has the whole result of a step without items, where that holds more than strings.
	Values []any
	// Count is the result of a plain command that answers with a number.
	Count int64
	// Trailers has the result that each call of a batch script gave after those of its items, if it did.
	Trailers []string
	Err      error
}

// Once returns a step that runs a script once, on keys that share a slot.
func (s *Script) Once(keys []string, args ...any) *Step {
	return &Step{Script: s, Keys: keys, Shared: args, Once: true}
}

// Publish returns a step that publishes a message through the master of the key via.
func (c *Conn) Publish(via, channel, message string) *Step {
	if c.cluster == nil {
		return &Step{Command: []any{"publish", channel, message}}
	}
	return c.Script(luaFiles, "publish").Once([]string{via}, channel, message)
}
