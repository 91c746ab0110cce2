package pgsql

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/pgsql/infer"
	"github.com/everwarm/everwarm/internal/spec"
)

// Description says what a query's rows hold once they are stored.
type Description struct {
	Columns []Column
	Member  cachekey.PartType // empty unless the dataset is a ranking
}

// Column is a column of a query.
type Column struct {
	Name  string
	Kind  Kind // of the elements, if it is an array
	Array bool
	Facts infer.Facts
}

// Kind is what a value is stored as.
type Kind uint8

// The kinds follow rowEncoder.value, which stores any type that it does not know as text.
const (
	Text Kind = iota
	Bool
	Integer
	Float
	Bytes
	Time
	UUID
	JSON
)

func (t *sqlType) kind() Kind {
	switch t.scalar().oid {
	case pgtype.BoolOID:
		return Bool
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID:
		return Integer
	case pgtype.Float4OID, pgtype.Float8OID:
		return Float
	case pgtype.ByteaOID:
		return Bytes
	case pgtype.DateOID, pgtype.TimestampOID, pgtype.TimestamptzOID:
		return Time
	case pgtype.UUIDOID:
		return UUID
	case pgtype.JSONOID, pgtype.JSONBOID:
		return JSON
	}
	return Text
}

// Describe has Postgres parse Query, and neither plan nor run it. That writes nothing, so it also works on a standby.
// db must come from Open, and ranking is nil for any other dataset.
// The error wraps dataset.ErrUnavailable only if Postgres could not be reached.
func (s SQL) Describe(ctx context.Context, db *pgxpool.Pool, ranking *spec.Ranking) (Description, error) {
	conn, err := db.Acquire(ctx)
	if err != nil {
		return Description{}, Classify(ctx, err)
	}
	defer conn.Release()
	d, err := s.describeOn(ctx, conn.Conn(), ranking)
	if err != nil && conn.Conn().IsClosed() {
		return d, Classify(ctx, err)
	}
	return d, err
}

func (s SQL) describeOn(ctx context.Context, conn *pgx.Conn, ranking *spec.Ranking) (Description, error) {
	var d Description
	p, err := s.plan(ctx, conn)
	if err != nil {
		return d, fmt.Errorf("query: %w", err)
	}
	facts, err := p.facts(ctx, conn)
	if err != nil {
		return d, fmt.Errorf("find the columns that may be NULL: %w", err)
	}
	for i, c := range p.columns {
		column := Column{Name: c.name, Kind: c.typ.kind(), Array: c.typ.element != nil, Facts: facts[i]}
		if column.Array && c.typ.element.element != nil {
			column.Facts &^= infer.Flat // Its elements are of a domain over an array.
		}
		d.Columns = append(d.Columns, column)
	}
	if ranking == nil {
		return d, nil
	}
	member, memberType, err := findMember(p.columns, ranking.Member)
	if err != nil {
		return d, err
	}
	d.Member = memberType
	d.Columns[member].Facts |= infer.NotNull // No board holds a row whose member is NULL.
	return d, nil
}
