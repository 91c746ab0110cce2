package pgsql

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/tinylib/msgp/msgp"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

var (
	errSecondRow      = errors.New("the query returned more than one row; narrow it, or use rows: many")
	errColumnsChanged = errors.New("the query's columns changed while it ran")
)

// loader runs one query for batches of ids. It is safe for concurrent use.
type loader struct {
	sql  SQL
	db   *pgxpool.Pool
	plan atomic.Pointer[plan] // nil until the first load, and after a schema change
}

// value collects the rows of one id.
type value struct {
	id      string
	payload []byte
	rows    uint32
	err     error
}

func (l *loader) load(ctx context.Context, ids []string) (map[string][]byte, error) {
	failed := dataset.KeyErrors[string]{}
	values := make([]value, 0, len(ids))
	arrays := make([][]string, len(l.sql.Key))
	for _, id := range ids {
		parts, err := l.sql.Key.Parts(id)
		if err != nil {
			failed[id] = err
			continue
		}
		values = append(values, value{id: id})
		for i, part := range parts {
			arrays[i] = append(arrays[i], part)
		}
	}
	if len(values) > 0 {
		if err := l.fill(ctx, arrays, values); err != nil {
			return nil, Classify(ctx, err)
		}
	}
	payloads := make(map[string][]byte, len(values))
	for _, v := range values {
		if l.sql.Rows == dataset.Many && v.rows > 0 {
			v.payload = append(msgp.AppendArrayHeader(make([]byte, 0, msgp.ArrayHeaderSize+len(v.payload)), v.rows), v.payload...)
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

// fill runs the query, and once more with a new plan if the schema has changed.
func (l *loader) fill(ctx context.Context, arrays [][]string, values []value) error {
	for retried := false; ; retried = true {
		p, err := l.currentPlan(ctx)
		if err != nil {
			return err
		}
		err = stream(ctx, l.db, p.query, arrays, func(rows result) error { return l.collect(p, rows, values) })
		state := SQLState(err)
		if !errors.Is(err, errColumnsChanged) && state != "0A000" && (state == "" || state[:2] != "42") {
			return err
		}
		l.plan.Store(nil)
		if retried {
			return err
		}
		for i, v := range values {
			values[i] = value{id: v.id}
		}
	}
}

func (l *loader) currentPlan(ctx context.Context) (*plan, error) {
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

func (l *loader) collect(p *plan, rows result, values []value) error {
	e := encoder{moneyScale: rows.moneyScale}
	for first := true; rows.NextRow(); first = false {
		if first && !p.fits(rows.FieldDescriptions()) {
			return errColumnsChanged
		}
		row := rows.Values()
		position, err := strconv.Atoi(string(row[0]))
		if err != nil {
			return err
		}
		v := &values[position-1]
		switch {
		case v.err != nil:
			continue
		case l.sql.Rows == dataset.Many:
			e.out = v.payload
			v.err = e.row(p.columns, row[1:], 1)
			v.payload = e.out
		case v.rows > 0:
			v.err = errSecondRow
		default:
			// Rows of one query are alike, so the last one's size saves growing the buffer.
			e.out = make([]byte, 0, min(len(e.out)+32, 4096))
			v.err = e.row(p.columns, row[1:], 0)
			v.payload = e.out
		}
		if v.rows++; v.err != nil {
			v.payload = nil
		}
	}
	return nil
}
