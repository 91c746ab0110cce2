package pgsql

import (
	"context"
	"database/sql"
	"encoding"
	"encoding/json"
	"net/netip"
	"reflect"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/everwarm/everwarm/internal/codec"
)

// RowLoader returns a function that loads the rows of each id as a Go value. It leaves
// out the ids that have no rows, and its errors are those of Bind's loader.
//
// A column follows the documented table of column types if that lists its Go type.
// Otherwise pgx scans it.
func RowLoader[V any](s SQL, db *pgxpool.Pool, rows codec.Rows[V]) func(context.Context, []string) (map[string]V, error) {
	l := &loader[V]{
		sql: s, db: db,
		adapt: func(q *batchQuery, types *pgtype.Map) { q.chooseScans(rows.ColumnTypes(q.columnNames()), types) },
		addRow: func(value *V, r row) (int, error) {
			size := len(r.encoded)
			err := rows.Add(value, string(r.encoded), func(i int, target any) error {
				size += len(r.values[i])
				return r.types.Scan(r.fields[i].DataTypeOID, r.fields[i].Format, r.values[i], target)
			})
			return size, err
		},
		finish: func(value V, _ int) V { return value },
	}
	return l.load
}

// chooseScans marks the columns that pgx will scan into their Go types, and asks
// for each of those in the format that pgx would.
func (q *batchQuery) chooseScans(targets []reflect.Type, types *pgtype.Map) {
	formats := make([]int16, 1+len(q.columns))
	for i, target := range targets {
		c := &q.columns[i]
		if target == nil || inColumnTable(c.typ, target, types) {
			continue
		}
		isScanner := implements[sql.Scanner](target)
		// The codec refuses a NULL that a Scan method would turn into a value.
		c.scanned, c.scansNull = true, !isScanner
		// A Scan method expects an array or a range as text, which is what database/sql gives it.
		if !isScanner || c.typ.element == nil && c.typ.category != ranges {
			formats[1+i], q.formats = types.FormatCodeForOID(c.oid), formats
		}
	}
}

// inColumnTable reports whether the table of column types in docs/postgres.md
// says how a column fills a Go type.
func inColumnTable(column *sqlType, t reflect.Type, types *pgtype.Map) bool {
	kind, zero := t.Kind(), reflect.Zero(t)
	switch {
	case kind == reflect.Pointer:
		return inColumnTable(column, t.Elem(), types)
	case kind == reflect.Interface, t == reflect.TypeFor[codec.Raw](), column.oid == moneyOID,
		implements[msgpack.CustomDecoder](t), implements[msgpack.Unmarshaler](t):
		return true
	case t.PkgPath() == "database/sql" && kind == reflect.Struct && !column.isJSON():
		return inColumnTable(column, t.Field(0).Type, types)
	case hasScanMethod(t):
		return false
	case column.element != nil:
		_, known := types.TypeForOID(column.oid)
		return (kind == reflect.Slice || kind == reflect.Array) &&
			(!known || inColumnTable(column.element, t.Elem(), types) || inColumnTable(column, t.Elem(), types))
	}
	isInteger, isBytes := zero.CanInt() || zero.CanUint(), kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8
	readsText := kind == reflect.String || implements[encoding.TextUnmarshaler](t)
	switch column.oid {
	case pgtype.BoolOID:
		return kind == reflect.Bool
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID:
		return isInteger
	case pgtype.Float4OID, pgtype.Float8OID:
		return zero.CanFloat()
	case pgtype.NumericOID:
		return readsText || isInteger || zero.CanFloat()
	case pgtype.UUIDOID:
		return readsText || kind == reflect.Array
	case pgtype.DateOID, pgtype.TimestampOID, pgtype.TimestamptzOID:
		return kind == reflect.Struct && t.ConvertibleTo(reflect.TypeFor[time.Time]())
	case pgtype.TimeOID:
		return kind == reflect.String
	case pgtype.IntervalOID:
		return kind == reflect.String || t == reflect.TypeFor[time.Duration]()
	case pgtype.ByteaOID:
		return isBytes
	case pgtype.JSONOID, pgtype.JSONBOID:
		isContainer := kind == reflect.Struct || kind == reflect.Map || kind == reflect.Slice || kind == reflect.Array
		return isContainer && !isBytes && !implements[json.Unmarshaler](t)
	case pgtype.InetOID, pgtype.CIDROID:
		// Postgres prints one host without its prefix length, which only pgx adds.
		return readsText && t != reflect.TypeFor[netip.Prefix]()
	}
	return readsText
}

// hasScanMethod reports whether pgx would call a method of t in place of filling it by its kind.
func hasScanMethod(t reflect.Type) bool {
	return implements[sql.Scanner](t) || implements[pgtype.TextScanner](t) || implements[pgtype.BytesScanner](t) ||
		implements[pgtype.BoolScanner](t) || implements[pgtype.Int64Scanner](t) || implements[pgtype.Float64Scanner](t) ||
		implements[pgtype.NumericScanner](t) || implements[pgtype.UUIDScanner](t) || implements[pgtype.ArraySetter](t) ||
		implements[pgtype.DateScanner](t) || implements[pgtype.TimestampScanner](t) || implements[pgtype.TimestamptzScanner](t)
}

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}
