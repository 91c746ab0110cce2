package ranking_test

import (
	"context"
	"time"

	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/testbed/boardhook"
	"github.com/everwarm/everwarm/pkg/reader"
)

// longNames makes 1,200 players too large for one round trip of a build.
const longNames = "update players set name = rpad(name, 100, '.')"

// pause stops the builds of game 1 before one of their rows. Unlike a
// round trip that is held, it may last longer than Redis gets to answer.
type pause struct {
	arcade *arcade
	row    int
	ended  chan struct{}
}

// pausingBuilder returns a reader that has the loader, and whose builds pause before a row, counted from 1.
func (a *arcade) pausingBuilder(row int) (*scoreReader, pause) {
	p, def := pause{a, row, make(chan struct{})}, a.def
	def.Timeout = time.Minute
	def = boardhook.Wrap(def, func(query spec.BoardQuery) spec.BoardQuery { return pausedQuery{query, p} })
	return open[int64, int64](a.t, a.Client(reader.Config{}), def), p
}

// await returns when a build has added a piece to its successor.
func (p pause) await() {
	a := p.arcade
	a.until("a piece of the successor", func() bool {
		return a.RDB.ZCard(a.t.Context(), a.Prefix+"everwarm:board:{"+a.Prefix+"scores:1}:next:order").Val() > 1
	})
}

func (p pause) end() { close(p.ended) }

type pausedQuery struct {
	spec.BoardQuery
	pause pause
}

func (q pausedQuery) Boards(ctx context.Context, ids []string, timeout time.Duration, add func(int, spec.Row) error) error {
	rows := 0
	return q.BoardQuery.Boards(ctx, ids, timeout, func(board int, row spec.Row) error {
		if rows++; rows == q.pause.row {
			select {
			case <-q.pause.ended:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return add(board, row)
	})
}
