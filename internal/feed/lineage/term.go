package lineage

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/everwarm/everwarm/internal/pgsql"
)

// term is an expression of one column of an occurrence, or of one part of the
// key. It is NULL whenever that column is.
type term struct {
	of     *occurrence // nil for the key
	part   int
	member bool // that part is a ranking's member
	column *column
	// logged turns the text of the column, as a trigger logs it, back into its value.
	logged string

	before, after string // the SQL around the column
	result        *dataType
	computed      bool // it is more than the column under another type's name
	lossy         bool // it may give one result for two spellings of the column
	zoned         bool // it depends on the time zone, so no index can hold it
	prints        bool // it may depend on how the session prints values as text
}

func (t term) sql(column string) string { return t.before + column + t.after }

func (t term) cast(to *dataType) term {
	t.before, t.after, t.result = "("+t.before, t.after+")::"+to.Name, to
	return t
}

// place is where an expression stands.
type place struct {
	scope  *scope
	params *scope // the subquery whose output the parameters of an IN stand for
}

// search says what terms are wanted for.
//
// Without targets, they are the expression's origins: each value of it that is
// not NULL is one of the terms, for some row. With targets, they are where a
// filter on the expression can be applied instead, each without the others.
type search struct {
	targets *targets
	wrapped bool // the filter is on a function of the expression
}

// terms returns nil for an expression that it cannot follow.
func (a *analysis) terms(at place, expr *node, want search) []term {
	switch expr.Kind() {
	case "VAR":
		return a.columnTerms(at.scope.up(expr.Int("varlevelsup")), expr, want)
	case "PARAM":
		if expr.Int("paramkind") == subLinkParam && at.params != nil && (want.targets == nil || want.targets.scope == at.params) {
			return a.outputTerms(at.params, expr.Int("paramid"), a.filterable(expr.Int("paramtype"), expr.Int("paramcollid"), want), want)
		}
	case "SUBLINK":
		if expr.Int("subLinkType") == scalarSubLink && want.targets == nil {
			return a.outputTerms(a.subquery(at.scope, expr.Field("subselect")), 1, false, want)
		}
	case "RELABELTYPE", "COERCEVIAIO":
		return a.castTerms(at, expr, want)
	case "FUNCEXPR", "OPEXPR":
		return a.callTerms(at, expr, want)
	}
	return nil
}

// filterable reports whether a filter treats alike all the values that GROUP BY treats alike.
func (a *analysis) filterable(typeOID, collationOID int, want search) bool {
	return !want.wrapped || a.catalog.baseType(typeOID).exact() && !a.catalog.collation(collationOID).Nondeterministic
}

func (a *analysis) columnTerms(s *scope, v *node, want search) []term {
	position, number := v.Int("varno"), v.Int("varattno")
	e := a.entry(s, position)
	switch {
	case number < 1:
		return nil
	case e.aliases() != "":
		return a.terms(place{scope: s}, e.node.Nth(e.aliases(), number), want)
	case want.targets != nil && (e.isKey || !want.targets.has(s, position)):
		return nil
	case e.isKey:
		part := a.keyParts[number-1]
		return []term{{part: part, member: a.key[part].Name == pgsql.MemberPart, result: a.catalog.baseType(v.Int("vartype"))}}
	case e.query != nil:
		return a.outputTerms(e.query, number, a.filterable(v.Int("vartype"), v.Int("varcollid"), want), want)
	case e.table == nil || e.table.table.column(number) == nil:
		return nil
	}
	c := e.table.table.column(number)
	if c.Virtual != "" {
		// A trigger cannot see a virtual column, but it can see the one that it is made from.
		row := &scope{entries: map[int]*entry{1: e}}
		if want.targets != nil {
			want.targets = &targets{row, []int{1}}
		}
		return a.terms(place{scope: row}, a.catalog.parse(c.Virtual), want)
	}
	t := term{of: e.table, column: c, result: a.catalog.baseType(c.Type)}
	if want.targets != nil && !a.loggable(t.result) {
		return nil
	}
	t.logged = "::" + t.result.Name
	if name := a.catalog.collation(c.Collation).Name; name != "" {
		t.logged += " collate " + name
	}
	return []term{t}
}

// outputTerms follows a column of a subquery's output into the subquery.
func (a *analysis) outputTerms(s *scope, number int, filterable bool, want search) []term {
	output, operation := s.query.Nth("targetList", number), s.query.Field("setOperations")
	if want.targets != nil {
		if !s.passesFilter(output, filterable) {
			return nil
		}
		want.targets = everyEntry(s)
	}
	if operation != nil {
		return a.armTerms(s, operation, number, filterable, want)
	}
	return a.terms(place{scope: s}, output.Field("expr"), want)
}

// passesFilter reports whether filtering an output column gives the same rows as filtering the input.
func (s *scope) passesFilter(output *node, filterable bool) bool {
	q := s.query
	if s.recursive || q.Field("limitCount") != nil || q.Field("limitOffset") != nil || q.Field("groupingSets") != nil {
		return false
	}
	// Each of these steps combines rows, so the filter must keep or drop whole groups of it.
	var groupings [][]*node
	if q.Text("hasAggs") != "false" || q.Field("groupClause") != nil || q.Field("havingQual") != nil {
		groupings = append(groupings, q.List("groupClause"))
	}
	if q.Field("distinctClause") != nil {
		groupings = append(groupings, q.List("distinctClause"))
	}
	for _, window := range q.List("windowClause") {
		groupings = append(groupings, window.List("partitionClause"))
	}
	isOutput := func(by *node) bool { return by.Int("tleSortGroupRef") == output.Int("ressortgroupref") }
	for _, grouping := range groupings {
		if !filterable || !slices.ContainsFunc(grouping, isOutput) {
			return false
		}
	}
	return filterable || q.Field("setOperations") == nil
}

// armTerms follows a column into each arm of a UNION, INTERSECT or EXCEPT.
func (a *analysis) armTerms(s *scope, operation *node, number int, filterable bool, want search) (all []term) {
	if operation.Kind() == "RANGETBLREF" {
		if arm := a.entry(s, operation.Int("rtindex")).query; arm != nil {
			return a.outputTerms(arm, number, filterable, want)
		}
		return nil
	}
	// A list of OIDs starts with the word "o".
	common := a.catalog.baseType(operation.Nth("colTypes", number+1).Number())
	if a.catalog.collation(operation.Nth("colCollations", number+1).Number()).Name != "" {
		return nil
	}
	for _, side := range []string{"larg", "rarg"} {
		terms := a.armTerms(s, operation.Field(side), number, filterable, want)
		for i, t := range terms {
			if t.result.isInteger() && common.isInteger() || t.result.isText() && common.isText() {
				terms[i] = t.cast(common)
			} else if t.result != common {
				return nil
			}
		}
		if terms == nil && want.targets == nil {
			return nil
		}
		all = append(all, terms...)
	}
	return all
}

func (a *analysis) castTerms(at place, cast *node, want search) []term {
	to, throughText := a.catalog.baseType(cast.Int("resulttype")), cast.Kind() == "COERCEVIAIO"
	// Reading a date from text can read the clock, as in 'today'.
	readsDate := throughText && to.Category == dateType
	want.wrapped = true
	terms := a.terms(at, cast.Field("arg"), want)
	for i, t := range terms {
		if t.of != nil && (readsDate || !a.loggable(to) || throughText && !a.loggable(t.result)) {
			return nil
		}
		t.lossy = t.lossy || throughText && !to.isText() && to.Category != enumType
		t.prints = t.prints || throughText && (!t.result.exact() || t.result.Category == dateType)
		t.computed = t.computed || throughText
		terms[i] = t.cast(to)
	}
	return terms
}

// callTerms follows a function or operator whose other arguments are constants.
func (a *analysis) callTerms(at place, call *node, want search) []term {
	f, args := a.callee(call), call.List("args")
	opening, separator := f.Qualified+"(", ", "
	if call.Kind() == "OPEXPR" {
		opening, separator = "(", " "+a.catalog.operator(call.Int("opno")).SQL+" "
	}
	variable := slices.IndexFunc(args, func(arg *node) bool { return arg.Kind() != "CONST" })
	if variable < 0 || !a.repeatable(f) || call.Text("funcvariadic") == "true" || call.Kind() == "OPEXPR" && len(args) != 2 {
		return nil
	}
	before, after := opening, ""
	for i, arg := range args {
		switch literal := constant(arg); {
		case i == variable:
		case literal == "":
			return nil
		case i < variable:
			before += literal + separator
		default:
			after += separator + literal
		}
	}
	want.wrapped = true
	terms := a.argumentTerms(at, call, variable, args[variable], want)
	for i, t := range terms {
		resizes := f.BuiltIn && len(args) == 1 && t.result.isInteger() && slices.Contains([]string{"int2", "int4", "int8", "numeric"}, f.Name)
		t.before, t.after, t.result = before+t.before, t.after+after+")", a.catalog.baseType(typeOf(call))
		t.computed, t.lossy, t.zoned = true, t.lossy || !resizes, t.zoned || !f.Immutable
		t.prints = t.prints || !f.BuiltIn
		terms[i] = t
	}
	return terms
}

// argumentTerms returns the terms of an argument of a function or operator, each with the very type that the
// query passed. Users can overload a name for a domain and for its base type, and then that type picks the function.
func (a *analysis) argumentTerms(at place, call *node, index int, arg *node, want search) []term {
	terms := a.terms(at, arg, want)
	f, op := a.callee(call), a.catalog.operator(call.Int("opno"))
	builtIn, declared := f.BuiltIn, f.ArgumentTypes
	if call.Kind() == "OPEXPR" {
		builtIn, declared = op.BuiltIn, []int{op.Left, op.Right}
	}
	if builtIn || terms == nil {
		return terms
	} else if index >= len(declared) {
		return nil
	}
	passed := a.catalog.dataType(a.passedType(declared[index], arg))
	if passed.Category == pseudoType {
		return nil
	}
	for i, t := range terms {
		terms[i] = t.cast(passed)
	}
	return terms
}

// constant returns the SQL of a small whole number or of ASCII text, and "" for
// anything else. The tree holds the bytes of the server's memory, and those of
// a big-endian server do not pass the checks here.
func constant(n *node) string {
	var value []byte
	for _, b := range n.List("constvalue") {
		value = append(value, byte(b.Number()))
	}
	if n.Kind() != "CONST" || len(value) < 4 {
		return ""
	}
	const defaultCollation = 100
	first, rest := int64(binary.LittleEndian.Uint32(value)), string(value[4:])
	switch oid := n.Int("consttype"); {
	case oid == pgtype.Int4OID && rest == "\x00\x00\x00\x00" && first < 1<<31:
		return fmt.Sprint(first)
	case oid == pgtype.TextOID && n.Int("constcollid") == defaultCollation && first == int64(len(value))<<2 &&
		!strings.ContainsFunc(rest, func(r rune) bool { return r > '~' }):
		return pgsql.Literal(rest) + "::pg_catalog.text"
	}
	return ""
}
