// Package infer works out what is certain of a query's columns, such as that one is never NULL.
//
// It reads the tree that Postgres has made of the query, in which views are expanded. It knows a short
// list of shapes. Of anything else nothing is certain, so it may say too little and never too much.
package infer

import (
	"errors"
	"slices"

	"github.com/everwarm/everwarm/internal/feed/nodetree"
)

type node = nodetree.Node

// Facts is a set of things that hold for every value of a column.
type Facts uint8

const (
	// NotNull says that no value is NULL.
	NotNull Facts = 1 << iota
	// Flat says that an array has at most one dimension. A table's column is taken at its declaration,
	// which Postgres does not enforce; a read of a deeper array then fails.
	Flat
	// ItemsNotNull says that no element of an array is NULL.
	ItemsNotNull

	allFacts = NotNull | Flat | ItemsNotNull
)

// Has reports whether a fact is in the set.
func (f Facts) Has(fact Facts) bool { return f&fact != 0 }

// Catalog describes the tables and functions that a tree names, by their OIDs.
type Catalog struct {
	// NotNull lists the numbers of each table's columns in which no row can have a NULL.
	NotNull map[int][]int
	// Flat lists those that are declared as arrays of one dimension.
	Flat map[int][]int
	// BuiltIns leaves out the users' functions.
	BuiltIns map[int]Function
}

// Function is a function, or an aggregate.
type Function struct {
	Name  string
	Types []int // of its result, and then of its parameters
}

// Columns returns the facts of each column of a query. The first item of
// its FROM must be the dataset's key, whose parts are never NULL.
func Columns(tree string, catalog Catalog) ([]Facts, error) {
	queries, err := nodetree.Parse(tree)
	if err != nil {
		return nil, err
	}
	if len(queries.Children()) != 1 || queries.Children()[0].Kind() != "QUERY" {
		return nil, errors.New("the query tree that Postgres gave holds no query")
	}
	top := &scope{query: queries.Children()[0]}
	in := &inference{Catalog: catalog, key: top.query.Nth("rtable", 1), known: map[*node]Facts{}}
	facts := make([]Facts, len(top.query.List("targetList")))
	for i := range facts {
		facts[i] = in.output(top, i+1)
	}
	return facts, nil
}

// inference is the state of one call of Columns.
type inference struct {
	Catalog
	key   *node           // the entry of the range table that is the key
	known map[*node]Facts // of each item of a select list, since WITH queries may refer to one many times
}

// scope is one level of a query.
type scope struct {
	query  *node
	parent *scope
}

// up returns the scope so many levels further out, or an empty one.
func (s *scope) up(levels int) *scope {
	switch {
	case s == nil || levels < 0:
		return &scope{}
	case levels == 0:
		return s
	}
	return s.parent.up(levels - 1)
}

// output returns the facts of a query's column. Columns are counted from 1.
func (in *inference) output(s *scope, number int) Facts {
	target := s.query.Nth("targetList", number)
	facts, known := in.known[target]
	if known || target == nil {
		return facts
	}
	switch value := target.Field("expr"); {
	case s.query.Field("setOperations") != nil:
		facts = in.branches(s, s.query.Field("setOperations"), number)
	case s.query.Field("groupingSets") != nil && !in.isCount(value):
		// A grouping set puts NULL in the place of what it does not group by, even of a constant.
	default:
		facts = in.expression(s, value)
	}
	in.known[target] = facts
	return facts
}

// branches returns what holds for a column in every branch of a UNION, INTERSECT or EXCEPT.
func (in *inference) branches(s *scope, n *node, number int) Facts {
	if n.Kind() == "SETOPERATIONSTMT" {
		return in.branches(s, n.Field("larg"), number) & in.branches(s, n.Field("rarg"), number)
	}
	return in.column(s, n.Int("rtindex"), number)
}

// The values of RangeTblEntry.rtekind.
const (
	tableEntry    = 0
	subqueryEntry = 1
	joinEntry     = 2
	valuesEntry   = 5
	cteEntry      = 6
	groupEntry    = 9 // since Postgres 18
)

// column returns the facts of a column of the range table's entry at a position, before any outer join.
func (in *inference) column(s *scope, position, number int) Facts {
	entry := s.query.Nth("rtable", position)
	if entry == in.key {
		return NotNull
	}
	switch entry.Int("rtekind") {
	case tableEntry:
		table := entry.Int("relid")
		return when(slices.Contains(in.NotNull[table], number), NotNull) | when(slices.Contains(in.Flat[table], number), Flat)
	case subqueryEntry:
		return in.output(&scope{entry.Field("subquery"), s}, number)
	case joinEntry:
		return in.expression(s, entry.Nth("joinaliasvars", number))
	case groupEntry:
		return in.expression(s, entry.Nth("groupexprs", number))
	case valuesEntry:
		facts := allFacts
		for _, row := range entry.List("values_lists") {
			facts &= in.expression(s, row.Children()[number-1])
		}
		return facts
	case cteEntry:
		home := s.up(entry.Int("ctelevelsup"))
		for _, cte := range home.query.List("cteList") {
			if cte.Text("ctename") == entry.Text("ctename") && entry.Text("self_reference") == "false" {
				return in.output(&scope{cte.Field("ctequery"), home}, number)
			}
		}
	}
	return 0
}

// isRequired reports whether a part of FROM has the entry at a position, and on no optional side of an outer join.
func isRequired(from *node, position int) bool {
	const inner, left, right = 0, 1, 3 // the values of JoinExpr.jointype
	if from.Int("rtindex") == position {
		return true
	}
	join := from.Int("jointype")
	return (join == inner || join == left) && isRequired(from.Field("larg"), position) ||
		(join == inner || join == right) && isRequired(from.Field("rarg"), position) ||
		slices.ContainsFunc(from.List("fromlist"), func(item *node) bool { return isRequired(item, position) })
}

// variable returns the facts of a reference to a column.
func (in *inference) variable(s *scope, n *node) Facts {
	home, position, number := s.up(n.Int("varlevelsup")), n.Int("varno"), n.Int("varattno")
	if number < 1 { // It is the whole row, or a system column.
		return 0
	}
	facts := in.column(home, position, number)
	isGroup := home.query.Nth("rtable", position).Int("rtekind") == groupEntry
	if isGroup || isRequired(home.query.Field("jointree"), position) {
		return facts
	}
	return facts &^ NotNull
}

// when returns some facts if a condition holds.
func when(condition bool, facts Facts) Facts {
	if condition {
		return facts
	}
	return 0
}
