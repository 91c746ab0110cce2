package pgsql

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// batchQuery runs a query for one key once for each key of a batch. Each row that it
// returns holds its key's position in the batch, counted from 1, and then the columns.
type batchQuery struct {
	statement
	columns []column
	formats []int16 // of the position and the columns; nil for text
}

type column struct {
	name string
	oid  uint32
	typ  *sqlType

	scanned   bool // pgx scans it into a Go value, so it is not written as msgpack
	scansNull bool // pgx also scans its NULLs
}

// hasNote reports whether a codec.JSONNote goes before the column in a row.
func (c column) hasNote() bool { return !c.scanned && c.typ.scalar().isJSON() }

func (p *batchQuery) columnNames() []string {
	names := make([]string, len(p.columns))
	for i, c := range p.columns {
		names[i] = c.name
	}
	return names
}

// hasColumns reports whether a result still has the columns of the plan.
func (p *batchQuery) hasColumns(fields []pgconn.FieldDescription) bool {
	return slices.EqualFunc(p.columns, fields[1:], func(c column, f pgconn.FieldDescription) bool {
		return c.name == f.Name && c.oid == f.DataTypeOID
	})
}

func (s SQL) plan(ctx context.Context, conn *pgx.Conn) (*batchQuery, error) {
	if s.Rows == dataset.Many {
		const smallestRow = 4
		return s.planUpTo(ctx, conn, codec.MaxValue/smallestRow+1)
	}
	return s.planUpTo(ctx, conn, 2)
}

// planUpTo returns a batch query that gives each key at most limit rows.
func (s SQL) planUpTo(ctx context.Context, conn *pgx.Conn, limit int) (*batchQuery, error) {
	keys, probes, err := s.keyRows(ctx, conn)
	if err != nil {
		return nil, err
	}
	// The limit stops a key that has too many rows. With the position selected
	// beneath it, it also makes Postgres run the query once for each key in turn,
	// so the keys come in the batch's order and each key's rows in the query's.
	p := &batchQuery{statement: reusable(fmt.Sprintf(
		"select q.* from (%s) as key cross join lateral (select key.everwarm_position, q.* from %s as q limit %d) as q",
		keys, subquery(s.Query), limit))}
	p.probes = probes
	if len(s.Key) == 0 {
		p.name = "" // A commit marks the one key, and starts no generation that would renew the statement.
	}
	columns, err := describe(ctx, conn, p.text)
	if err != nil {
		return nil, err
	}
	p.columns = columns[1:]
	for i, c := range p.columns {
		if slices.ContainsFunc(p.columns[:i], func(earlier column) bool { return earlier.name == c.name }) {
			return nil, fmt.Errorf("two columns are named %q; rename one with AS", c.name)
		}
	}
	return p, nil
}

func describe(ctx context.Context, conn *pgx.Conn, query string) ([]column, error) {
	described, err := conn.PgConn().Prepare(ctx, "", query, nil)
	if err != nil {
		return nil, err
	}
	columns := make([]column, len(described.Fields))
	types := map[uint32]*sqlType{}
	for i, f := range described.Fields {
		if types[f.DataTypeOID] == nil {
			if types[f.DataTypeOID], err = lookupType(ctx, conn, f.DataTypeOID); err != nil {
				return nil, err
			}
		}
		columns[i] = column{name: f.Name, oid: f.DataTypeOID, typ: types[f.DataTypeOID]}
	}
	return columns, nil
}

// keyRows returns the query that turns one array for each part into the rows of key, and the probes that it rests on.
func (s SQL) keyRows(ctx context.Context, conn *pgx.Conn) (string, []probe, error) {
	if len(s.Key) == 0 {
		return "select 1 as everwarm_position", nil, nil
	}
	var arrays, names, outputs []string
	var probes []probe
	conditions := []string{"true"}
	for i, part := range s.Key {
		name := fmt.Sprintf("p%d", i)
		// The subquery hides the array's length from the planner, which would
		// otherwise plan a prepared statement again for each small batch.
		arrays, names = append(arrays, fmt.Sprintf("(select $%d::%s[])", i+1, castName(part))), append(names, name)
		p, err := s.probePart(ctx, conn, i)
		if err != nil {
			return "", nil, err
		}
		value := name
		if p != nil {
			probes, value = append(probes, *p), p.cast(name)
		}
		if p != nil && p.typ.category == enums {
			conditions = append(conditions, value+" is not null") // Text that is not a label is no key.
		}
		for _, spelling := range spellings(part) {
			outputs = append(outputs, value+" as "+Identifier(spelling))
		}
	}
	return fmt.Sprintf("select %s, everwarm_position from unnest(%s) with ordinality as u(%s, everwarm_position) where %s",
		strings.Join(outputs, ", "), strings.Join(arrays, ", "), strings.Join(names, ", "), strings.Join(conditions, " and ")), probes, nil
}

func castName(part cachekey.Part) string {
	if part.Type == cachekey.Int {
		return "bigint"
	}
	return string(part.Type)
}

// spellings returns the names that a query may use for a part.
func spellings(part cachekey.Part) []string {
	name := cmp.Or(part.Name, "id")
	return slices.Compact([]string{name, strings.ToLower(name), snakeCase(name)})
}
