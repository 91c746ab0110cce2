package pgsql

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

var (
	errSecondRow      = errors.New("the query returned more than one row; narrow it, or use rows: many")
	errColumnsChanged = errors.New("the query's columns changed while it ran")
)

// maxBatchBytes is the size of finished payloads past which a batch stops.
const maxBatchBytes = 16 << 20

// loader runs one query for batches of ids. It is safe for concurrent use.
type loader struct {
	sql      SQL
	db       *pgxpool.Pool
	maxBytes int
	plan     atomic.Pointer[batchQuery] // nil until the first load, and after a schema change
}

// keyResult collects the rows of one id.
type keyResult struct {
	id      string
	payload []byte
	rows    int
	err     error
}

func (l *loader) load(ctx context.Context, ids []string) (map[string][]byte, error) {
	failed := dataset.KeyErrors[string]{}
	values := make([]keyResult, 0, len(ids))
	arrays := make([][]string, len(l.sql.Key))
	for _, id := range ids {
		parts, err := l.sql.Key.Parts(id)
		if err != nil {
			failed[id] = err
			continue
		}
		values = append(values, keyResult{id: id})
		for i, part := range parts {
			arrays[i] = append(arrays[i], part)
		}
	}
	if len(values) > 0 {
		if err := l.run(ctx, arrays, values); err != nil {
			return nil, Classify(ctx, err)
		}
	}
	payloads := make(map[string][]byte, len(values))
	for _, v := range values {
		if l.sql.Rows == dataset.Many && v.rows > 0 {
			v.payload = list(v.rows, v.payload)
		}
		switch {
		case v.err != nil:
			failed[v.id] = v.err
		case len(v.payload) > codec.MaxValue:
			failed[v.id] = errTooLarge
		case v.rows > 0:
			payloads[v.id] = v.payload
		}
	}
	if len(failed) > 0 {
		return payloads, failed
	}
	return payloads, nil
}

// run runs the query, and once more with a new plan if the schema has changed.
func (l *loader) run(ctx context.Context, arrays [][]string, values []keyResult) error {
	for retried := false; ; retried = true {
		p, err := l.currentPlan(ctx)
		if err != nil {
			return err
		}
		err = stream(ctx, l.db, request{statement: p.statement, arrays: arrays}, func(rows result) error { return l.collect(p, rows, values) })
		if errors.Is(err, codec.ErrBatchFull) {
			return nil
		}
		state := SQLState(err)
		if !errors.Is(err, errColumnsChanged) && state != "0A000" && (state == "" || state[:2] != "42") {
			return err
		}
		l.plan.Store(nil)
		if retried {
			return err
		}
		for i, v := range values {
			values[i] = keyResult{id: v.id}
		}
	}
}

func (l *loader) currentPlan(ctx context.Context) (*batchQuery, error) {
	p := l.plan.Load()
	if p != nil {
		return p, nil
	}
	err := l.db.AcquireFunc(ctx, func(conn *pgxpool.Conn) (err error) {
		p, err = l.sql.plan(ctx, conn.Conn())
		return err
	})
	if err != nil && ctx.Err() == nil {
		return nil, unavailable(fmt.Errorf("prepare the query: %w", err))
	}
	l.plan.Store(p)
	return p, err
}

// collect adds each row to its id. Once the batch is full it marks the ids that
// are left, and returns codec.ErrBatchFull so that their rows are not fetched.
func (l *loader) collect(p *batchQuery, rows result, values []keyResult) error {
	e := newRowEncoder(rows.moneyScale)
	depth := 0
	if l.sql.Rows == dataset.Many {
		depth = 1
	}
	current, finishedBytes := 0, 0
	for first := true; rows.NextRow(); first = false {
		if first && !p.hasColumns(rows.FieldDescriptions()) {
			return errColumnsChanged
		}
		row := rows.Values()
		position, err := strconv.Atoi(string(row[0]))
		if err != nil {
			return err
		}
		// A row of a later id shows that the ids before it have all their rows.
		for ; current < position-1; current++ {
			finishedBytes += len(values[current].payload)
		}
		if finishedBytes > l.maxBytes {
			for i := current; i < len(values); i++ {
				values[i].err = codec.ErrBatchFull
			}
			return codec.ErrBatchFull
		}
		v := &values[position-1]
		switch {
		case v.err != nil:
			continue
		case l.sql.Rows != dataset.Many && v.rows > 0:
			v.err = errSecondRow
		default:
			v.payload, v.err = e.appendRow(v.payload, p.columns, row[1:], depth)
		}
		if v.rows++; v.err != nil {
			v.payload = nil
		}
	}
	return nil
}
