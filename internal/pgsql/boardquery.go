package pgsql

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/everwarm/everwarm/internal/board/sortkey"
	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/spec"
)

// maxRowBytes lets a page of 100 rows fit the limit on an answer's bytes.
const maxRowBytes = 16 << 10

// boardQuery is a ranking's query, prepared for one set of columns.
type boardQuery struct {
	*boardSource
	layout          spec.Layout
	columns         []column // those of the user's query
	member          int      // the place of the member among them
	boards, members *batchQuery
}

func (q *boardQuery) Layout() spec.Layout { return q.layout }

func (q *boardQuery) Boards(ctx context.Context, ids []string, timeout time.Duration, add func(int, spec.Row) error) error {
	req := request{statement: q.boards.statement, formats: q.boards.formats, arrays: make([][]string, len(q.sql.Key))}
	for _, id := range ids {
		if err := req.addKey(q.sql.Key, id); err != nil {
			return err
		}
	}
	var refusal error
	err := streamInPieces(ctx, q.db, req, timeout, func(rows result) (int, error) {
		return q.read(q.boards, rows, func(board int, row spec.Row) error {
			refusal = add(board, row)
			return refusal
		})
	})
	if refusal != nil {
		return refusal
	}
	return q.sql.blameKey(ctx, q.db, ids, q.classify(ctx, err))
}

func (q *boardQuery) Members(ctx context.Context, members []spec.Member) ([]spec.Row, error) {
	shape, last := cachekey.Shape{{Type: q.layout.Member}}, len(q.sql.Key)
	req := request{statement: q.members.statement, formats: q.members.formats, arrays: make([][]string, last+1)}
	if last == 0 {
		req.name = "" // as for any dataset without a key
	}
	found := make([]spec.Row, len(members))
	var asked []*spec.Row
	for i, m := range members {
		row := &found[i]
		id, err := ColumnsID(shape, []string{m.Text})
		if err == nil {
			err = req.addKey(q.sql.Key, m.Board)
		}
		if row.Err = err; err == nil {
			row.Member, _ = sortkey.Member(q.layout.Member, shape.Format(id)) // It has an id.
			req.arrays[last], asked = append(req.arrays[last], shape.Format(id)), append(asked, row)
		}
	}
	err := stream(ctx, q.db, req, func(rows result) error {
		_, err := q.read(q.members, rows, func(i int, row spec.Row) error {
			if asked[i].Values != "" || asked[i].Err != nil {
				row.Err = spec.RepeatedMember(req.arrays[last][i])
			}
			// An equality that is not exact can find another spelling, which is another member.
			if row.Member == asked[i].Member || row.Err != nil {
				*asked[i] = row
			}
			return nil
		})
		return err
	})
	return found, q.classify(ctx, err)
}

// classify is Classify, and has the query prepared again if the schema has changed.
func (q *boardQuery) classify(ctx context.Context, err error) error {
	if isSchemaChange(err) {
		q.prepared.CompareAndSwap(q, nil)
		return fmt.Errorf("%w: %w", spec.ErrNewColumns, err)
	}
	const tooManyRows, badValue, raised = "21", "22", "P0" // classes of SQLSTATEs
	if state := SQLState(err); state != "" && slices.Contains([]string{tooManyRows, badValue, raised}, state[:2]) {
		return fmt.Errorf("%w: %w", spec.ErrBadData, err)
	}
	return Classify(ctx, err)
}

// read calls add with each row and the place of its key in the batch. It returns how many rows there were.
func (q *boardQuery) read(p *batchQuery, rows result, add func(int, spec.Row) error) (n int, err error) {
	e := newRowEncoder(rows.moneyScale)
	var buf []byte
	for ; rows.NextRow(); n++ {
		if n == 0 && !p.hasColumns(rows.FieldDescriptions()) {
			return n, errColumnsChanged
		}
		values := rows.Values()
		position, err := strconv.Atoi(string(values[0]))
		if err != nil {
			return n, err
		}
		var row spec.Row
		row, buf = q.encode(e, values[1:], buf[:0])
		if err := add(position-1, row); err != nil {
			return n, err
		}
	}
	return n, nil
}

// encode returns the row that has these columns and order columns. It also returns its buffer, for the next call.
func (q *boardQuery) encode(e *rowEncoder, values [][]byte, buf []byte) (spec.Row, []byte) {
	text := values[q.member]
	if text == nil {
		return spec.Row{Err: fmt.Errorf("%w: a row's member, the column %q, is NULL", codec.ErrLimit, q.ranking.Member)}, buf
	}
	unfit := func(why any) (spec.Row, []byte) {
		return spec.Row{Err: fmt.Errorf("%w: member %.60q: %v", codec.ErrLimit, text, why)}, buf
	}
	member, err := sortkey.Member(q.layout.Member, string(text))
	if err != nil {
		return unfit(err)
	}
	whole, err := e.row(q.columns, values, 0)
	if err != nil {
		return unfit(err)
	}
	for i, value := range values[len(q.columns):] {
		buf = orderKind(q.layout.Order[i]).appendSortKey(buf, value, q.ranking.Order[i].Descending)
	}
	orderEnd := len(buf)
	buf = codec.AppendMapValues(slices.Grow(buf, len(whole)), whole)
	if len(buf) > maxRowBytes {
		return unfit(fmt.Sprintf("its row takes %d bytes, and the limit is 16 KB; keep large columns in another dataset", len(buf)))
	}
	both := string(buf)
	return spec.Row{Member: member, Order: both[:orderEnd], Values: both[orderEnd:]}, buf
}
