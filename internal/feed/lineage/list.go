package lineage

import (
	"regexp"

	"github.com/everwarm/everwarm/internal/cachekey"
)

// findLists notes each text part of the key that a piece of a query turns into a list. asOne says
// that the piece is used as one value, as a path is. Subqueries are left to their own visits.
func (a *analysis) findLists(s *scope, n *node, asOne bool) {
	if text := a.splitText(n); text != nil && !asOne {
		parts, _ := a.partsBehind(s, text)
		for _, part := range parts {
			if a.key[part].Type == cachekey.Text {
				add(&a.found.Lists, part)
			}
		}
	}
	switch n.Kind() {
	case "SUBSCRIPTINGREF":
		asOne = n.Field("reflowerindexpr") == nil // A slice is still a list.
	case "OPEXPR":
		asOne = regexp.MustCompile(`^pg_catalog\."(=|#>|#>>)"$`).MatchString(a.catalog.operator(n.Int("opno")).Name)
	case "ARRAYCOERCEEXPR", "RELABELTYPE", "": // The same array under another type, or a list of operands.
	default:
		asOne = false
	}
	for _, child := range n.Children() {
		if child.Kind() != "QUERY" {
			a.findLists(s, child, asOne)
		}
	}
}

// splitText returns the value that an expression casts to an array or splits into items, and nil for any other expression.
func (a *analysis) splitText(n *node) *node {
	switch n.Kind() {
	case "COERCEVIAIO":
		if a.catalog.baseType(n.Int("resulttype")).Category == arrayType {
			return n.Field("arg")
		}
	case "FUNCEXPR":
		splitters := regexp.MustCompile(`^((string|regexp_split)_to_(array|table)|jsonb?_array_elements(_text)?)$`)
		if f := a.callee(n); f.BuiltIn && splitters.MatchString(f.Name) {
			return n.Nth("args", 1)
		}
	}
	return nil
}

// partsBehind returns the parts of the key that an expression is made from. It reports false, and no parts, if it may read a table too.
func (a *analysis) partsBehind(s *scope, n *node) (parts []int, onlyKey bool) {
	switch n.Kind() {
	case "QUERY":
		return nil, false
	case "VAR":
		origins := a.terms(place{scope: s}, n, search{})
		for _, origin := range origins {
			if origin.of != nil {
				return nil, false
			}
			parts = append(parts, origin.part)
		}
		return parts, origins != nil
	}
	for _, child := range n.Children() {
		more, onlyKey := a.partsBehind(s, child)
		if !onlyKey {
			return nil, false
		}
		parts = append(parts, more...)
	}
	return parts, true
}
