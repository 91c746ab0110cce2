package board

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/board/sortkey"
	"github.com/everwarm/everwarm/internal/spec"
)

// MaxMismatches is the most that a Comparison keeps.
const MaxMismatches = 100_000

// ErrOtherColumns means that a board was built by a query with other columns, so all its rows differ.
var ErrOtherColumns = errors.New("the board has other columns than the query")

// Comparison compares one board with its query, and changes nothing. The two cannot be read at
// one moment, so a member that is changing may be a mismatch until Recheck has looked again.
type Comparison struct {
	Mismatches []Mismatch

	boards *Boards
	id     string
	query  spec.BoardQuery
	seed   maphash.Seed
}

// Mismatch is a member whose row in the database is not the one on the board.
type Mismatch struct {
	Member      string // as text
	row, stored digest
}

// digest stands for a member's value. It is zero if there is none.
type digest uint64

// InDatabase reports whether the query has a row for the member.
func (m Mismatch) InDatabase() bool { return m.row != 0 }

// OnBoard reports whether the board has the member.
func (m Mismatch) OnBoard() bool { return m.stored != 0 }

// Compare returns a comparison that has not begun.
func (b *Boards) Compare(id string, query spec.BoardQuery) *Comparison {
	return &Comparison{boards: b, id: id, query: query, seed: maphash.MakeSeed()}
}

// Scan finds the mismatches. It looks up each of the query's rows on the board, and then looks for the board's
// members among those that the query had. That takes 8 bytes for each member. timeout limits each piece of the query.
func (c *Comparison) Scan(ctx context.Context, timeout time.Duration) error {
	weights, err := c.boards.Weigh(ctx, []string{c.id})
	if err != nil {
		return err
	}
	seen := make([]digest, 0, weights[0].Members)
	var p piece
	err = c.query.Boards(ctx, []string{c.id}, timeout, func(_ int, row spec.Row) error {
		switch {
		case row.Err != nil:
			return row.Err
		case len(seen) == spec.MaxMembers:
			return errTooMany
		}
		seen = append(seen, c.digest(row.Member))
		p.add(row)
		return c.lookUpIfFull(ctx, &p)
	})
	if err != nil {
		return err
	}
	if err := c.lookUp(ctx, p); err != nil {
		return err
	}
	slices.Sort(seen)
	return c.findUnseen(ctx, seen)
}

// findUnseen walks the board, and looks up the members that are not among the sorted digests. It fails if one is there twice.
func (c *Comparison) findUnseen(ctx context.Context, seen []digest) error {
	walk := c.boards.conn.Script(luaFiles, "entry", "walk")
	for from := "-"; from != "" && len(c.Mismatches) < MaxMismatches; {
		step := walk.Once([]string{c.boards.key(c.id, "order")}, from, pieceMembers)
		if err := c.boards.conn.Run(ctx, step); err != nil {
			return err
		}
		from = step.Replies[0]
		var unseen piece
		for _, member := range step.Replies[1:] {
			switch at, found := slices.BinarySearch(seen, c.digest(member)); {
			case !found:
				unseen.add(spec.Row{Member: member})
			case at+1 < len(seen) && seen[at+1] == seen[at]:
				return spec.RepeatedMember(sortkey.MemberText(c.query.Layout().Member, member))
			}
		}
		if err := c.lookUp(ctx, unseen); err != nil {
			return err
		}
	}
	return nil
}

// Recheck reads the mismatches again, in the database and then on the board. It keeps
// those for which neither has changed. It has guard run each query.
func (c *Comparison) Recheck(ctx context.Context, guard func(query func(context.Context) error) error) error {
	earlier := c.Mismatches
	unchanged := make(map[Mismatch]bool, len(earlier))
	c.Mismatches = nil
	for batch := range slices.Chunk(earlier, pieceMembers) {
		members := make([]spec.Member, len(batch))
		for i, m := range batch {
			members[i] = spec.Member{Board: c.id, Text: m.Member}
			unchanged[m] = true
		}
		var rows []spec.Row
		err := guard(func(ctx context.Context) (err error) {
			rows, err = c.query.Members(ctx, members)
			return err
		})
		if err != nil {
			return err
		}
		if err := c.lookUpRows(ctx, rows); err != nil {
			return err
		}
	}
	c.Mismatches = slices.DeleteFunc(c.Mismatches, func(m Mismatch) bool { return !unchanged[m] })
	return nil
}

func (c *Comparison) lookUpRows(ctx context.Context, rows []spec.Row) error {
	var p piece
	for _, row := range rows {
		if row.Err != nil {
			return row.Err
		}
		p.add(row)
		if err := c.lookUpIfFull(ctx, &p); err != nil {
			return err
		}
	}
	return c.lookUp(ctx, p)
}

// lookUpIfFull looks up a piece that is full, and empties it.
func (c *Comparison) lookUpIfFull(ctx context.Context, p *piece) error {
	if !p.full() {
		return nil
	}
	full := *p
	*p = piece{}
	return c.lookUp(ctx, full)
}

// lookUp adds a mismatch for each member that has another value on the board than in the piece.
func (c *Comparison) lookUp(ctx context.Context, p piece) error {
	if len(p.members) == 0 {
		return nil
	}
	members := make([]any, len(p.members))
	for i := range p.members {
		members[i] = &p.members[i]
	}
	keys := []string{c.boards.key(c.id, "order"), c.boards.key(c.id, "rows")}
	step := c.boards.conn.Script(luaFiles, "entry", "values").Once(keys, members...)
	if err := c.boards.conn.Run(ctx, step); err != nil {
		return err
	}
	layout := c.query.Layout()
	// A board that is missing or empty has no layout to parse.
	if member, columns, err := parseLayout(step.Replies[0]); err == nil && (member != layout.Member || columns != layout.Columns) {
		return ErrOtherColumns
	}
	for i, stored := range step.Replies[1:] {
		if stored != p.values[i] && len(c.Mismatches) < MaxMismatches {
			member := sortkey.MemberText(layout.Member, p.members[i])
			c.Mismatches = append(c.Mismatches, Mismatch{member, c.digest(p.values[i]), c.digest(stored)})
		}
	}
	return nil
}

func (c *Comparison) digest(text string) digest {
	if text == "" {
		return 0
	}
	return digest(maphash.String(c.seed, text))
}
