package pgsql

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/everwarm/everwarm/internal/cachekey"
)

// sqlType is what the catalog says of a type. A domain is its base type.
type sqlType struct {
	oid       uint32
	name      string   // as written in a cast
	category  string   // pg_type.typcategory
	element   *sqlType // of an array
	delimiter string   // between two values of this type in an array
}

// scalar returns the type inside any number of arrays.
func (t *sqlType) scalar() *sqlType {
	for t.element != nil {
		t = t.element
	}
	return t
}

func (t *sqlType) isJSON() bool { return t.oid == pgtype.JSONOID || t.oid == pgtype.JSONBOID }

// Categories of types.
const (
	ranges       = "R"
	dates        = "D"
	enums        = "E"
	numbers      = "N"
	TextCategory = "S"
	others       = "U" // uuid is one
)

// lookupType names everything with its schema, so that it runs nothing of another role's on the search_path.
func lookupType(ctx context.Context, conn *pgx.Conn, oid uint32) (*sqlType, error) {
	t := &sqlType{oid: oid}
	var base, element uint32
	err := conn.QueryRow(ctx, `
		select pg_catalog.format_type(oid, -1), typcategory::pg_catalog.text, typdelim::pg_catalog.text, typbasetype,
			case when typoutput operator(pg_catalog.=) 'pg_catalog.array_out'::pg_catalog.regproc then typelem else 0 end
		from pg_catalog.pg_type where oid operator(pg_catalog.=) $1::bigint`, pgx.QueryExecModeExec, int64(oid)).Scan(&t.name, &t.category, &t.delimiter, &base, &element)
	switch {
	case err != nil:
		return nil, err
	case base != 0:
		return lookupType(ctx, conn, base)
	case element != 0:
		t.element, err = lookupType(ctx, conn, element)
	}
	return t, err
}

// Holds reports whether a column of this category can hold a part of a key.
func Holds(category string, part cachekey.Part) bool {
	return part.Type == cachekey.Text || category == map[cachekey.PartType]string{cachekey.Int: numbers, cachekey.UUID: others, cachekey.Date: dates}[part.Type]
}

// ColumnsID returns the id of a key from the text of its columns, which it may change.
func ColumnsID(key cachekey.Shape, columns []string) (string, error) {
	for i, text := range columns[:min(len(key), len(columns))] {
		// A numeric column prints 7 as 7.00.
		if whole, fraction, ok := strings.Cut(text, "."); ok && key[i].Type == cachekey.Int && strings.Trim(fraction, "0") == "" {
			columns[i] = whole
		}
		// A timestamp column prints its day, and then its time.
		if day, _, ok := strings.Cut(text, " "); ok && key[i].Type == cachekey.Date {
			columns[i] = day
		}
	}
	return key.ID(columns...)
}
