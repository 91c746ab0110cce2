package infer

import (
	"slices"
	"strings"
)

// expression returns the facts of an expression that stands in s.
func (in *inference) expression(s *scope, n *node) Facts {
	// Postgres 16 added EXPR to the names of some kinds.
	switch strings.TrimSuffix(n.Kind(), "EXPR") {
	case "VAR":
		return in.variable(s, n)
	case "CONST":
		const emptyArraySize = 16 // Any other array takes more bytes.
		isNull := n.Text("constisnull") != "false"
		return when(!isNull, NotNull) | when(isNull || len(n.List("constvalue")) == emptyArraySize, Flat|ItemsNotNull)
	case "RELABELTYPE", "COLLATE", "COERCETODOMAIN", "COERCEVIAIO":
		return in.expression(s, n.Field("arg")) & NotNull
	case "NULLTEST", "BOOLEANTEST":
		return NotNull
	case "BOOL":
		return in.common(s, n.List("args")) & NotNull
	case "COALESCE", "MINMAX":
		ofSome, ofAll := Facts(0), allFacts
		for _, arg := range n.List("args") {
			facts := in.expression(s, arg)
			ofSome, ofAll = ofSome|facts, ofAll&facts
		}
		return ofAll | ofSome&NotNull
	case "CASE":
		facts := in.expression(s, n.Field("defresult"))
		for _, branch := range n.List("args") {
			facts &= in.expression(s, branch.Field("result"))
		}
		return facts
	case "ARRAY":
		return NotNull | when(n.Text("multidims") == "false", arrayOf(in.common(s, n.List("elements"))))
	case "OP", "FUNC":
		return when(in.neverMakesNull(n), in.common(s, n.List("args"))&NotNull)
	case "SQLVALUEFUNCTION": // such as current_date
		return when(isPlain(n.Int("type")), NotNull)
	case "WINDOWFUNC":
		return when(slices.Contains([]string{"count", "row_number", "rank", "dense_rank"}, in.BuiltIns[n.Int("winfnoid")].Name), NotNull)
	case "AGGREF":
		return in.aggregate(s, n)
	case "SUBLINK":
		return in.subquery(s, n)
	}
	return 0
}

// common returns what holds for each of some expressions.
func (in *inference) common(s *scope, expressions []*node) Facts {
	facts := allFacts
	for _, n := range expressions {
		facts &= in.expression(s, n)
	}
	return facts
}

// arrayOf returns the facts of a list of values that are not arrays themselves.
func arrayOf(item Facts) Facts { return Flat | when(item.Has(NotNull), ItemsNotNull) }

// neverMakesNull reports whether a call or an operator gives NULL only if an argument is NULL.
// The types matter: lower may give NULL for a range, and so may a cast of jsonb or to time.
func (in *inference) neverMakesNull(call *node) bool {
	const explicitCast, implicitCast = 1, 2 // the values of FuncExpr.funcformat
	f, builtIn := in.BuiltIns[max(call.Int("funcid"), call.Int("opfuncid"))]
	if !builtIn || slices.ContainsFunc(f.Types, func(oid int) bool { return !isPlain(oid) }) {
		return false
	}
	format := call.Int("funcformat")
	return call.Kind() == "OPEXPR" || format == explicitCast || format == implicitCast || slices.Contains([]string{
		"abs", "btrim", "ceil", "date_trunc", "floor", "left", "length", "lower", "md5", "now", "replace", "right", "round", "upper",
	}, f.Name)
}

// isPlain reports whether a type is one of the usual scalars.
func isPlain(oid int) bool {
	const (
		boolean, bigint, smallint, integer, float4, float8, numeric = 16, 20, 21, 23, 700, 701, 1700
		text, char, varchar, uuid                                   = 25, 1042, 1043, 2950
		date, timestamp, timestamptz, interval                      = 1082, 1114, 1184, 1186
	)
	return slices.Contains([]int{
		boolean, bigint, smallint, integer, float4, float8, numeric, text, char, varchar, uuid, date, timestamp, timestamptz, interval,
	}, oid)
}

// isCount reports whether an expression counts the rows of the query that it stands in.
func (in *inference) isCount(n *node) bool {
	return in.BuiltIns[n.Int("aggfnoid")].Name == "count" && n.Int("agglevelsup") == 0
}

func (in *inference) aggregate(s *scope, n *node) Facts {
	const anyNonArray = 2776
	if in.isCount(n) {
		return NotNull
	}
	f, argument := in.BuiltIns[n.Int("aggfnoid")], in.expression(s, n.Nth("args", 1).Field("expr"))
	hasRow := s.query.Field("groupClause") != nil && n.Int("agglevelsup") == 0 && n.Field("aggfilter") == nil
	switch f.Name {
	case "sum", "avg", "min", "max", "bool_and", "bool_or", "every", "string_agg":
		return when(hasRow, argument&NotNull)
	case "array_agg":
		return when(hasRow, NotNull) | when(slices.Contains(f.Types, anyNonArray), arrayOf(argument))
	}
	return 0
}

// subquery returns the facts of a query that stands in an expression.
func (in *inference) subquery(s *scope, n *node) Facts {
	const exists, scalar, array = 0, 4, 6 // the values of SubLink.subLinkType
	inner := &scope{n.Field("subselect"), s}
	switch n.Int("subLinkType") {
	case exists:
		return NotNull
	case scalar:
		return in.output(inner, 1) &^ when(!alwaysHasRow(inner.query), NotNull)
	case array:
		item := inner.query.Nth("targetList", 1).Field("expr")
		// Each kind of node has its own name for its type, and a missing field reads as -1.
		itemType := max(item.Int("vartype"), item.Int("funcresulttype"), item.Int("opresulttype"), item.Int("resulttype"))
		return NotNull | when(isPlain(itemType), arrayOf(in.output(inner, 1)))
	}
	return 0
}

// alwaysHasRow reports whether a query aggregates all its rows into one, and cannot drop that.
func alwaysHasRow(query *node) bool {
	has := func(clause string) bool { return query.Field(clause) != nil }
	return query.Text("hasAggs") == "true" && query.Text("hasTargetSRFs") == "false" &&
		!slices.ContainsFunc([]string{"groupClause", "groupingSets", "havingQual", "limitOffset", "limitCount"}, has)
}
