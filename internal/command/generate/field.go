package generate

import (
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/pgsql/infer"
)

// field is the field of a struct that holds a column, or a part of a key.
type field struct {
	Stored          string // the name of the column or the part
	Name, Type, Tag string // as written in Go
}

func partFields(key cachekey.Shape) []field {
	fields := make([]field, len(key))
	for i, part := range key {
		fields[i] = field{Stored: part.Name, Type: partType(part.Type)}
	}
	return named(fields)
}

func columnFields(columns []pgsql.Column) []field {
	fields := make([]field, len(columns))
	for i, c := range columns {
		fields[i] = field{Stored: c.Name, Type: columnType(c)}
	}
	return named(fields)
}

func partType(t cachekey.PartType) string {
	return map[cachekey.PartType]string{cachekey.Int: "int64", cachekey.Text: "string", cachekey.UUID: "uuid.UUID", cachekey.Date: "dataset.Date"}[t]
}

func columnType(c pgsql.Column) string {
	switch {
	case !c.Array:
		return scalarType(c.Kind, c.Facts.Has(infer.NotNull))
	case c.Facts.Has(infer.Flat):
		return "[]" + scalarType(c.Kind, c.Facts.Has(infer.ItemsNotNull))
	}
	return "[]any"
}

// scalarType makes every integer an int64, as in a key, so that one dataset's column can be another's key.
func scalarType(kind pgsql.Kind, notNull bool) string {
	name := map[pgsql.Kind]string{
		pgsql.Text: "string", pgsql.Bool: "bool", pgsql.Integer: "int64", pgsql.Float: "float64",
		pgsql.Bytes: "[]byte", pgsql.Time: "time.Time", pgsql.UUID: "uuid.UUID", pgsql.JSON: "json.RawMessage",
	}[kind]
	if isSlice := kind == pgsql.Bytes || kind == pgsql.JSON; notNull || isSlice {
		return name
	}
	return "*" + name
}

// standsForRow reports whether a row of just this column fills the column's type. A json.RawMessage would take the whole row.
func standsForRow(c pgsql.Column) bool { return c.Array || c.Kind != pgsql.JSON }

// named gives each field of a struct its Go name and its tag.
func named(fields []field) []field {
	taken := namespace{"MarshalJSON": true}
	for i := range fields {
		f := &fields[i]
		hasTwin := slices.ContainsFunc(fields, func(other field) bool {
			return other.Stored != f.Stored && codec.Fold(other.Stored) == codec.Fold(f.Stored)
		})
		f.Name = taken.claim(exported(f.Stored), "%s")
		f.Tag = tag(f.Stored, hasTwin)
	}
	return fields
}

// tag returns the tag with which a column fills a field. hasTwin says that another
// column's name differs from this one's only in case and underscores.
func tag(column string, hasTwin bool) string {
	var keys []string
	if column == "-" {
		keys = append(keys, `json:"-,"`)
	} else if fitsJSONTag(column) {
		keys = append(keys, "json:"+strconv.Quote(column))
	}
	if hasTwin || !fitsJSONTag(column) {
		keys = append(keys, "everwarm:"+strconv.Quote("name="+column))
	}
	text := strings.Join(keys, " ")
	if strconv.CanBackquote(text) {
		return "`" + text + "`"
	}
	return strconv.Quote(text)
}

// fitsJSONTag reports whether encoding/json accepts a name in a tag.
func fitsJSONTag(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r)
	})
}
