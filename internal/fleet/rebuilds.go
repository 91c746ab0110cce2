package fleet

import (
	"context"
	"time"
)

// A ranking's rebuilds take at most one part in RebuildRatio of one connection's time, after a burst.
const (
	RebuildRatio = 10
	rebuildBurst = 3 * time.Second
)

// SpendOnRebuild records the time that a rebuild of some boards has just taken. That may move State.RebuildsFrom on.
func (d *Dataset) SpendOnRebuild(ctx context.Context, took time.Duration) error {
	script := d.member.conn.Script(luaFiles, "announce", "rebuilds")
	return d.member.conn.Run(ctx, script.Once([]string{d.stateKey}, took.Microseconds(), RebuildRatio, rebuildBurst.Microseconds()))
}

// RebuildsPaused reports whether, as of the last poll, a ranking's budget for rebuilds is spent.
func (d *Dataset) RebuildsPaused() bool {
	from := d.State().RebuildsFrom
	return from != 0 && d.member.conn.Clock.Now() < from
}
