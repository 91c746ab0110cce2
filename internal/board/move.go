package board

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/spec"
)

// turnLife is longer than any move takes.
const turnLife = 10 * time.Second

// Remedy is what a commit to a board's members calls for, beside moving them. claim.lua has the same letters.
type Remedy byte

// The remedies.
const (
	none Remedy = '-'
	// Mark is for a board that cannot be moved, so the commit must mark it as it would any key.
	Mark Remedy = 'm'
	// MarkValue is the same, but the build that is running has the commit.
	MarkValue Remedy = 'v'
)

// Outcome is what a Move leaves to its caller.
type Outcome struct {
	Remedies map[Remedy][]string // the boards that need each
	Unfit    error               // why one of those that need Mark cannot take its rows
}

// Move gives some members of each board the rows that they have now. It passes over the boards that
// are not in Redis, and has guard run each query.
//
// Nothing in Postgres says which of two queries has seen more. So they take turns:
//
//  1. A move takes its board's turn, from whoever has it. So do the start and the end of a build.
//  2. It runs its query.
//  3. Redis takes its rows only if it still has the turn. Otherwise it starts again.
//
// Rows that Redis takes were thus read after all those that it took before, and after the start of any running build.
func (b *Boards) Move(ctx context.Context, ds *spec.Dataset, members map[string][]string, guard func(query func() error) error) (Outcome, error) {
	m := &move{Boards: b, dataset: ds, guard: guard, left: maps.Clone(members), Outcome: Outcome{Remedies: map[Remedy][]string{}}}
	err := m.try(ctx)
	if errors.Is(err, spec.ErrNewColumns) {
		err = nil
	}
	for err == nil && len(m.left) > 0 {
		err = m.try(ctx)
	}
	return m.Outcome, err
}

// move is one call of Move.
type move struct {
	*Boards
	dataset *spec.Dataset
	guard   func(query func() error) error
	left    map[string][]string // the members of the boards that are not done
	Outcome
}

// try leaves only the boards whose turn somebody else has taken meanwhile.
func (m *move) try(ctx context.Context) error {
	query, err := m.dataset.Boards.Prepare(ctx)
	if err != nil {
		return err
	}
	token, layout := redisconn.NewToken(), layoutOf(m.dataset, query)
	asked, err := m.claim(ctx, token, layout)
	if err != nil || len(asked) == 0 {
		return err
	}
	rows, err := m.rows(ctx, query, asked)
	if err != nil {
		return err
	}

	var steps []*redisconn.Step
	var boards []string // of each step
	var p piece
	for i, row := range rows {
		id := asked[i].Board
		if row.Err != nil {
			m.giveUp(id, row.Err)
		} else {
			p.add(row)
		}
		if last := i+1 == len(rows) || asked[i+1].Board != id; p.full() || (last && len(p.members) > 0) {
			steps, boards = append(steps, m.step(m.scripts.move, id, p.appendTo(token, layout, spec.MaxMembers)...)), append(boards, id)
			p = piece{}
		}
	}
	if err := m.run(ctx, steps); err != nil {
		return err
	}
	lost := map[string]bool{}
	for i, step := range steps {
		switch step.Replies[0] {
		case "full":
			m.giveUp(boards[i], errTooMany)
		case "lost":
			lost[boards[i]] = true
		}
	}
	maps.DeleteFunc(m.left, func(id string, _ []string) bool { return !lost[id] })
	return nil
}

// rows runs the query for some members. If one of them may have made it fail, it halves them until that one is alone.
func (m *move) rows(ctx context.Context, query spec.BoardQuery, asked []spec.Member) (rows []spec.Row, err error) {
	err = m.guard(func() (err error) {
		rows, err = query.Members(ctx, asked)
		return err
	})
	switch {
	case !errors.Is(err, spec.ErrBadData):
		return rows, err
	case len(asked) == 1:
		return []spec.Row{{Err: fmt.Errorf("member %.60q: %w", asked[0].Text, err)}}, nil
	}
	first, err := m.rows(ctx, query, asked[:len(asked)/2])
	if err != nil {
		return nil, err
	}
	second, err := m.rows(ctx, query, asked[len(asked)/2:])
	return append(first, second...), err
}

// claim takes the turns, and returns the members of the boards that are in Redis, board by board.
func (m *move) claim(ctx context.Context, token, layout string) (asked []spec.Member, err error) {
	ids := slices.Collect(maps.Keys(m.left))
	steps := make([]*redisconn.Step, len(ids))
	for i, id := range ids {
		steps[i] = m.step(m.scripts.claim, id, token, layout, turnLife.Milliseconds())
	}
	if err := m.run(ctx, steps); err != nil {
		return nil, err
	}
	for i, id := range ids {
		reply := steps[i].Replies[0]
		if remedy := Remedy(reply[1]); remedy != none {
			m.Remedies[remedy] = append(m.Remedies[remedy], id)
		}
		if reply[0] != 't' {
			delete(m.left, id)
		}
		for _, text := range m.left[id] {
			asked = append(asked, spec.Member{Board: id, Text: text})
		}
	}
	return asked, nil
}

func (m *move) giveUp(id string, why error) {
	if _, left := m.left[id]; left {
		delete(m.left, id)
		m.Remedies[Mark], m.Unfit = append(m.Remedies[Mark], id), fmt.Errorf("board %q: %w", id, why)
	}
}
