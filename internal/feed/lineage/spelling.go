package lineage

import (
	"github.com/everwarm/everwarm/internal/cachekey"
)

// unionOperation is the value of SetOperationStmt.op for UNION.
const unionOperation = 1

// checkConditions looks at each part of a query that decides which rows it has.
func (a *analysis) checkConditions(s *scope) {
	for _, field := range []string{"jointree", "havingQual", "limitOffset", "limitCount"} {
		a.checkSpelling(s, s.query.Field(field), false)
	}
	// INTERSECT and EXCEPT compare their outputs, and a recursive query may.
	if operation := s.query.Field("setOperations"); s.recursive || operation != nil && operation.Int("op") != unionOperation {
		a.checkOutput(s, 0, false)
	}
}

// checkSpelling notes as ambiguous each text part of the key that an expression
// uses other than as an operand of an exact equality. exact says that it is such an operand.
func (a *analysis) checkSpelling(s *scope, n *node, exact bool) {
	switch n.Kind() {
	case "VAR":
		a.checkColumn(s.up(n.Int("varlevelsup")), n.Int("varno"), n.Int("varattno"), exact)
		return
	case "QUERY":
		a.checkOutput(a.subquery(s, n), 0, false)
		return
	case "OPEXPR", "DISTINCTEXPR", "SCALARARRAYOPEXPR":
		exact = a.catalog.operator(n.Int("opno")).Equality && a.comparesExactly(n)
	case "COERCEVIAIO":
		to := a.catalog.baseType(n.Int("resulttype"))
		exact = exact && (to.isText() || to.Category == enumType)
	case "NULLTEST":
		exact = true
	case "RELABELTYPE", "": // Another name for the type, or a list.
	default:
		exact = false
	}
	for _, child := range n.Children() {
		a.checkSpelling(s, child, exact)
	}
}

// checkColumn follows a column of an entry to the key. The number 0 stands for the whole row.
func (a *analysis) checkColumn(s *scope, position, number int, exact bool) {
	e := a.entry(s, position)
	exact = exact && number > 0
	switch {
	case e.isKey:
		for _, part := range oneOrAll(a.keyParts, number) {
			if !exact && a.key[part].Type == cachekey.Text {
				add(&a.found.Ambiguous, part)
			}
		}
	case e.query != nil:
		a.checkOutput(e.query, number, exact)
	default:
		for _, alias := range oneOrAll(e.node.List(e.aliases()), number) {
			a.checkSpelling(s, alias, exact)
		}
	}
}

func (a *analysis) checkOutput(s *scope, number int, exact bool) {
	if s.query.Field("setOperations") != nil {
		for _, position := range everyEntry(s).positions {
			if arm := s.entries[position]; arm != nil && arm.query != nil {
				a.checkOutput(arm.query, number, exact)
			}
		}
		return
	}
	for _, output := range oneOrAll(s.query.List("targetList"), number) {
		a.checkSpelling(s, output.Field("expr"), exact)
	}
}

// comparesExactly reports whether the values that an equality treats alike are spelled alike.
func (a *analysis) comparesExactly(equality *node) bool {
	return a.comparedType(equality).exact() && !a.catalog.collation(equality.Int("inputcollid")).Nondeterministic
}

// comparedType returns the type whose built-in equality a comparison uses. A user's operator may treat any values alike, and so has none.
func (a *analysis) comparedType(comparison *node) *dataType {
	if op := a.catalog.operator(comparison.Int("opno")); op.BuiltIn {
		return a.catalog.baseType(op.Left)
	}
	return &dataType{}
}

// oneOrAll returns the item with a number, counted from 1, or all items if there is no such item.
func oneOrAll[T any](items []T, number int) []T {
	if number < 1 || number > len(items) {
		return items
	}
	return items[number-1 : number]
}
