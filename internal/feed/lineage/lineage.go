// Package lineage works out which keys of a query a changed row can affect.
//
// Each mention of a table in the query is an occurrence. An equality links an
// occurrence to the key or to another occurrence if deleting the rows that fail
// it cannot change the result. The occurrences are put in order, the key first,
// and only links to earlier ones are used. A reverse query follows those links
// from a changed row's old and new values to the keys, and uses nothing else of
// the query. An occurrence with no link affects every key.
//
// The reverse query runs some time after the commit. That is safe because a
// changed value implies a changed row with a chain of links to its key. If the
// chain still stands, the key is found. If not, a row nearer the key has changed
// and logged its old values, and the same argument applies to that row.
//
// Postgres parses the query and resolves its names. An expression that this package
// cannot follow gives no link, so it may name too many keys and never too few.
// A function, type or kind of node is opaque unless it is known to read only
// what a trigger or a stamp sees.
package lineage

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/pgsql"
)

// Lineage is what a query reads. Every name in it is quoted and has its schema.
type Lineage struct {
	Sources []Source
	Views   []string
	Objects []string // what else it depends on, such as "function pg_catalog.lower"

	OpaqueFunctions  []string // those that may read what no trigger sees
	OpaqueValues     []string // whatever else may, such as "the type pg_catalog.regclass"
	OpaqueRelations  []string // those that can have no trigger
	TrustedFunctions []string // those that are said to read nothing, and whose bodies cannot be followed
	ReadsClock       bool
	// Ambiguous lists the parts of the key that have several spellings, such as one compared with citext.
	Ambiguous []int
	// Lists holds the parts of the key that the query casts to an array, or splits into items.
	Lists []int
}

// Source is one occurrence of a table.
type Source struct {
	Table     string
	Reads     []string // the columns that the query reads
	ReadsAll  bool     // those are all that the table has
	AnyColumn bool     // it may depend on others too
	// Routes together lead to every key that a row affects. With none, a row affects every key.
	Routes []Route
	// Materialized names a WITH query around it that Postgres runs in full, whatever is asked of its rows.
	Materialized string `json:",omitempty"`
	// Lookups are the searches that the query and the routes make.
	Lookups []Lookup
}

// Route leads from a changed row to some parts of the keys that it affects.
type Route struct {
	Parts   []int    // the positions of those parts in the key, ascending
	Columns []string // of the changed row
	// SQL takes a text array for each column, and returns the text of each part.
	// It is empty if the columns are the parts.
	SQL string
	Via []string // the tables that SQL joins
	// Prints says that the result of SQL may depend on how the session prints values as text.
	Prints bool `json:",omitempty"`
}

// Lookup is a search of a table, which is quick if one of its terms starts an index.
type Lookup struct {
	Table   string
	Terms   []IndexTerm
	Reverse bool // a route makes it, and not the query
	// OfMember says that it narrows a ranking's board to one member. Its term may be anywhere in an index.
	OfMember bool `json:",omitempty"`
}

// IndexTerm is a column, or an expression of one.
type IndexTerm struct {
	Column     string
	Expression string // empty for the column itself
}

// Analyze returns the lineage of a query for one key. It needs the TEMP right,
// and a transaction of its own that starts with PinSearchPath and that the caller rolls
// back. Until then, nobody can change the definitions of the tables and views that the query reads.
func Analyze(ctx context.Context, tx pgx.Tx, key cachekey.Shape, row pgsql.KeyRow, query string) (*Lineage, error) {
	a := &analysis{
		catalog: &catalog{ctx: ctx, tx: tx, rows: map[lookupKey]any{}}, key: key, keyParts: row.Parts,
		builtIns: knownBuiltIns(), nodes: knownNodes(), met: map[string]bool{}, unsteady: map[int]bool{},
		around: surroundings{user: role{object: currentRole}, reader: role{object: currentRole}},
		found:  Lineage{Objects: []string{anyCast}},
	}
	a.checkText(query)
	view := a.catalog.temporaryView(fmt.Sprintf("select from (%s) as key, lateral %s as q", row.SQL, query), "")
	keyPosition := view.Field("jointree").Nth("fromlist", 1).Int("rtindex")
	a.visitQuery(&scope{query: view, entries: map[int]*entry{keyPosition: {isKey: true}}})
	a.addLockedRelations()
	a.spreadMember()
	a.order()
	for _, o := range a.occurrences {
		a.found.Sources = append(a.found.Sources, o.source())
	}
	if a.catalog.err != nil {
		return nil, a.catalog.err
	}
	return &a.found, nil
}

// analysis is the state of one call of Analyze.
type analysis struct {
	catalog  *catalog
	key      cachekey.Shape
	keyParts []int // the part that each column of the key's row holds
	builtIns builtIns
	nodes    *regexp.Regexp // matches the known kinds

	around   surroundings
	met      map[string]bool // for isNew
	doubts   int             // how often it has met the clock or something opaque
	unsteady map[int]bool    // the users' functions in which it has

	occurrences []*occurrence
	seen        []int // the OIDs of the relations met so far
	found       Lineage
}

// occurrence is one mention of a table.
type occurrence struct {
	table        *relation
	reads        map[string]bool
	anyColumn    bool
	materialized string   // as in Source
	clauses      [][]link // the links that each WHERE or ON gives it
	paths        []path   // to the key; nil until it has its place in the order
}

func (o *occurrence) source() Source {
	s := Source{Table: o.table.Name, Reads: slices.Sorted(maps.Keys(o.reads)), AnyColumn: o.anyColumn, ReadsAll: len(o.reads) == len(o.table.Columns)}
	s.Materialized = o.materialized
	for _, p := range o.paths {
		s.Routes = append(s.Routes, p.route())
		s.Lookups = append(s.Lookups, p.lookups(o)...)
	}
	return s
}

// add appends a value to a list that does not hold it yet.
func add[T comparable](list *[]T, value T) {
	if !slices.Contains(*list, value) {
		*list = append(*list, value)
	}
}
