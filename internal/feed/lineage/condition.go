package lineage

import "slices"

// The values of NullTest.nulltesttype.
const (
	isNull    = 0
	isNotNull = 1
)

// alternatives splits an OR or a CASE. Whenever it is true, so are all the conditions of one of the lists.
// It leaves out the lists that never hold, and returns nil for another kind of condition.
func (a *analysis) alternatives(s *scope, condition *node) (lists [][]*node) {
	if condition.Text("boolop") == "or" {
		for _, arm := range condition.List("args") {
			lists = append(lists, []*node{arm})
		}
	} else if isCase(condition) {
		for _, when := range condition.List("args") {
			lists = append(lists, []*node{when.Field("expr"), when.Field("result")})
		}
		lists = append(lists, []*node{condition.Field("defresult")})
	}
	return slices.DeleteFunc(lists, func(all []*node) bool { return a.neverAll(s, all) })
}

func isCase(n *node) bool { return n.Kind() == "CASEEXPR" || n.Kind() == "CASE" }

// neverAll reports whether one of the conditions is never true.
func (a *analysis) neverAll(s *scope, conditions []*node) bool {
	return slices.ContainsFunc(conditions, func(c *node) bool {
		switch {
		case c.Kind() == "CONST": // NULL has no bytes, and those of false are zero.
			return !slices.ContainsFunc(c.List("constvalue"), func(b *node) bool { return b.Number() != 0 })
		case c.Kind() == "NULLTEST":
			return c.Int("nulltesttype") == isNull && a.isKeyPart(s, c.Field("arg"))
		}
		return c.Text("boolop") == "and" && a.neverAll(s, c.List("args"))
	})
}

// isKeyPart reports whether an expression is a part of the key, and so is never NULL.
func (a *analysis) isKeyPart(s *scope, expr *node) bool {
	if expr.Kind() == "RELABELTYPE" {
		return a.isKeyPart(s, expr.Field("arg"))
	}
	return expr.Kind() == "VAR" && expr.Int("varattno") > 0 && a.entry(s.up(expr.Int("varlevelsup")), expr.Int("varno")).isKey
}

// outcomes returns expressions of which one gives the value of a CASE or COALESCE, and nil for any other expression.
func outcomes(expr *node) (all []*node) {
	if expr.Kind() == "COALESCEEXPR" || expr.Kind() == "COALESCE" {
		return expr.List("args")
	} else if !isCase(expr) {
		return nil
	}
	for _, when := range expr.List("args") {
		all = append(all, when.Field("result"))
	}
	return append(all, expr.Field("defresult"))
}

// entryColumn is a column of an entry. The number 0 stands for some column of it.
type entryColumn struct{ position, number int }

// required returns columns of a scope's entries that are not NULL whenever all the conditions are true.
func (a *analysis) required(s *scope, conditions ...*node) (columns []entryColumn) {
	for _, c := range conditions {
		switch lists := a.alternatives(s, c); {
		case len(lists) > 0:
			common := a.required(s, lists[0]...)
			for _, list := range lists[1:] {
				others := a.required(s, list...)
				common = slices.DeleteFunc(common, func(column entryColumn) bool { return !slices.Contains(others, column) })
			}
			columns = append(columns, common...)
		case c.Text("boolop") == "and":
			columns = append(columns, a.required(s, c.List("args")...)...)
		case c.Int("subLinkType") == anySubLink:
			columns = append(columns, a.required(s, c.Field("testexpr"))...)
		case c.Int("nulltesttype") == isNotNull:
			columns = append(columns, a.nullsOf(s, c.Field("arg"))...)
		default:
			columns = append(columns, a.nullsOf(s, c)...)
		}
	}
	return columns
}

// nullsOf returns columns of a scope's entries, each of which makes an expression NULL by being NULL.
func (a *analysis) nullsOf(s *scope, expr *node) (columns []entryColumn) {
	switch expr.Kind() {
	case "VAR":
		position, number := expr.Int("varno"), expr.Int("varattno")
		if expr.Int("varlevelsup") != 0 || number < 1 {
			return nil
		} else if e := a.entry(s, position); e.aliases() != "" {
			return a.nullsOf(s, e.node.Nth(e.aliases(), number))
		}
		return []entryColumn{{position, 0}, {position, number}}
	case "RELABELTYPE", "COERCEVIAIO":
		return a.nullsOf(s, expr.Field("arg"))
	case "FUNCEXPR", "OPEXPR":
		if a.callee(expr).Strict {
			for _, arg := range expr.List("args") {
				columns = append(columns, a.nullsOf(s, arg)...)
			}
		}
	}
	return columns
}

// callee returns the function of a FUNCEXPR or an OPEXPR.
func (a *analysis) callee(call *node) *function {
	return a.catalog.function(max(call.Int("funcid"), a.catalog.operator(call.Int("opno")).Function))
}
