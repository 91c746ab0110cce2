package pgsql

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

var (
	errSecondRow      = fmt.Errorf("%w: the query returned more than one row; narrow it, or use rows: many", codec.ErrLimit)
	errColumnsChanged = errors.New("the query's columns changed while it ran")
)

// loader runs one query for batches of ids, and builds a T from the rows of each.
// It is safe for concurrent use.
type loader[T any] struct {
	sql SQL
	db  *pgxpool.Pool

	adapt  func(*batchQuery, *pgtype.Map) // if set, changes each new plan
	addRow func(value *T, r row) (size int, err error)
	finish func(value T, rows int) T

	plan atomic.Pointer[batchQuery] // nil until the first load, and after a schema change
}

// row is one row of a result, without its position. It is valid until the next is read.
type row struct {
	encoded []byte // as msgpack
	values  [][]byte
	fields  []pgconn.FieldDescription
	types   *pgtype.Map
}

// keyResult collects the rows of one id.
type keyResult[T any] struct {
	id         string
	value      T
	rows, size int
	err        error
}

func (l *loader[T]) load(ctx context.Context, ids []string) (map[string]T, error) {
	failed := dataset.KeyErrors[string]{}
	values := make([]keyResult[T], 0, len(ids))
	keys := request{arrays: make([][]string, len(l.sql.Key))}
	for _, id := range ids {
		if err := keys.addKey(l.sql.Key, id); err != nil {
			failed[id] = err
		} else {
			values = append(values, keyResult[T]{id: id})
		}
	}
	if len(values) > 0 {
		if err := l.run(ctx, keys.arrays, values); err != nil {
			return nil, l.sql.blameKey(ctx, l.db, ids, Classify(ctx, err))
		}
	}
	found := make(map[string]T, len(values))
	for _, v := range values {
		if v.err != nil {
			failed[v.id] = v.err
		} else if v.rows > 0 {
			found[v.id] = l.finish(v.value, v.rows)
		}
	}
	if len(failed) > 0 {
		return found, failed
	}
	return found, nil
}

// run runs the query, and once more with a new plan if the schema has changed.
func (l *loader[T]) run(ctx context.Context, arrays [][]string, values []keyResult[T]) error {
	for retried := false; ; retried = true {
		p, err := l.currentPlan(ctx)
		if err != nil {
			return err
		}
		err = stream(ctx, l.db, request{statement: p.statement, arrays: arrays, formats: p.formats}, func(rows result) error { return l.collect(ctx, p, rows, values) })
		if errors.Is(err, codec.ErrBatchFull) {
			return nil
		}
		if !isSchemaChange(err) {
			return err
		}
		l.plan.Store(nil)
		if retried {
			return err
		}
		for i, v := range values {
			values[i] = keyResult[T]{id: v.id}
		}
	}
}

// isSchemaChange reports whether a query that is planned again may not fail in the same way.
func isSchemaChange(err error) bool {
	const resultChanged, syntaxOrAccess = "0A000", "42"
	const wrongFormatCount = "08P01" // The plan has a format for each of the old columns.
	state := SQLState(err)
	return errors.Is(err, errColumnsChanged) || state == resultChanged || state == wrongFormatCount || strings.HasPrefix(state, syntaxOrAccess)
}

// unprepared explains a failure to plan a query. That is the fault of no id.
func unprepared(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return Classify(ctx, err)
	}
	return unavailable(fmt.Errorf("prepare the query: %w", err))
}

func (l *loader[T]) currentPlan(ctx context.Context) (*batchQuery, error) {
	p := l.plan.Load()
	if p != nil {
		return p, nil
	}
	err := l.db.AcquireFunc(ctx, func(conn *pgxpool.Conn) (err error) {
		if p, err = l.sql.plan(ctx, conn.Conn()); err == nil && l.adapt != nil {
			l.adapt(p, conn.Conn().TypeMap())
		}
		return err
	})
	if err != nil {
		return nil, unprepared(ctx, err)
	}
	l.plan.Store(p)
	return p, nil
}

// collect adds each row to its id. Once the batch is full it marks the ids that
// are left, and returns codec.ErrBatchFull so that their rows are not fetched.
func (l *loader[T]) collect(ctx context.Context, p *batchQuery, rows result, values []keyResult[T]) error {
	e := newRowEncoder(rows.moneyScale)
	depth := 0
	if l.sql.Rows == dataset.Many {
		depth = 1
	}
	current, finishedBytes, limits := 0, 0, codec.BatchLimitsOf(ctx)
	for first := true; rows.NextRow(); first = false {
		if first && !p.hasColumns(rows.FieldDescriptions()) {
			return errColumnsChanged
		}
		columns := rows.Values()
		position, err := strconv.Atoi(string(columns[0]))
		if err != nil {
			return err
		}
		// A row of a later id shows that the ids before it have all their rows.
		for ; current < position-1; current++ {
			finishedBytes += values[current].size
		}
		if finishedBytes > limits.Full && codec.AllowsBatchFull(ctx) {
			for i := current; i < len(values); i++ {
				values[i].err = codec.ErrBatchFull
			}
			return codec.ErrBatchFull
		}
		v := &values[current]
		if limits.MakeRoom != nil && v.size+sizeOf(columns) > limits.Outsize {
			if err := limits.MakeRoom(ctx); err != nil {
				return err
			}
			limits.MakeRoom = nil
		}
		switch {
		case v.err != nil:
			continue
		case l.sql.Rows != dataset.Many && v.rows > 0:
			v.err = errSecondRow
		default:
			r := row{values: columns[1:], fields: rows.FieldDescriptions()[1:], types: rows.types}
			if r.encoded, v.err = e.row(p.columns, r.values, depth); v.err == nil {
				var size int
				size, v.err = l.addRow(&v.value, r)
				v.rows, v.size = v.rows+1, v.size+size
			}
		}
		if v.err == nil && v.size+depth*longestListHeader > codec.MaxValue {
			v.err = errTooLarge
		}
		if v.err != nil {
			*v = keyResult[T]{id: v.id, err: v.err}
		}
	}
	return nil
}

func sizeOf(columns [][]byte) (bytes int) {
	for _, column := range columns {
		bytes += len(column)
	}
	return bytes
}
