package lineage

import (
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/everwarm/everwarm/internal/cachekey"
)

// The values of JoinExpr.jointype, SubLink.subLinkType and Param.paramkind.
const (
	innerJoin = 0
	leftJoin  = 1
	rightJoin = 3

	existsSubLink = 0
	anySubLink    = 2
	scalarSubLink = 4

	subLinkParam = 2
)

// link is a condition that each row of an occurrence meets if it matters to the
// result. It is an equality, or a choice between lists of links.
type link struct {
	of       *occurrence
	equality *equality
	anyOf    [][]link
}

// equality compares a term of the linked occurrence with one of the key or of another occurrence.
type equality struct {
	own, other term
	operator   string
	ownIsLeft  bool
	exact      bool // equal values are spelled alike
}

// targets are the entries whose rows a condition may delete.
type targets struct {
	scope     *scope
	positions []int
}

func (t *targets) has(s *scope, position int) bool {
	return t.scope == s && slices.Contains(t.positions, position)
}

// everyEntry returns the targets of a condition on a query's output.
func everyEntry(s *scope) *targets {
	t := &targets{scope: s}
	for i := range s.query.List("rtable") {
		t.positions = append(t.positions, i+1)
	}
	return t
}

// linkJoin finds the links in a join tree, and returns the positions of its entries.
func (a *analysis) linkJoin(s *scope, join *node) (positions []int) {
	var filtered []int
	switch join.Kind() {
	case "RANGETBLREF":
		return []int{join.Int("rtindex")}
	case "FROMEXPR":
		for _, item := range join.List("fromlist") {
			positions = append(positions, a.linkJoin(s, item)...)
		}
		filtered = positions
	case "JOINEXPR":
		left, right := a.linkJoin(s, join.Field("larg")), a.linkJoin(s, join.Field("rarg"))
		positions = slices.Concat(left, right)
		// An outer join keeps the rows of its other side, whatever its condition says.
		filtered = map[int][]int{innerJoin: positions, leftJoin: right, rightJoin: left}[join.Int("jointype")]
	}
	keep(a.links(place{scope: s}, join.Field("quals"), &targets{s, filtered}))
	return positions
}

// keep gives the links of one clause to their occurrences.
func keep(clause []link) {
	var done []*occurrence
	for _, l := range clause {
		if !slices.Contains(done, l.of) {
			done = append(done, l.of)
			l.of.clauses = append(l.of.clauses, linksOf(l.of, clause))
		}
	}
}

func linksOf(o *occurrence, links []link) []link {
	return slices.DeleteFunc(slices.Clone(links), func(l link) bool { return l.of != o })
}

// links returns what follows for the targets from a condition being true.
func (a *analysis) links(at place, condition *node, t *targets) []link {
	switch kind := condition.Kind(); {
	case kind == "OPEXPR":
		return a.equalityLinks(at, condition, t)
	case kind == "SUBLINK":
		return a.subLinkLinks(at.scope, condition, t)
	case kind != "BOOLEXPR" || condition.Text("boolop") == "not":
		return nil
	}
	var arms [][]link
	for _, arm := range condition.List("args") {
		arms = append(arms, a.links(at, arm, t))
	}
	if condition.Text("boolop") == "and" {
		return slices.Concat(arms...)
	}
	var choices []link
	for _, l := range slices.Concat(arms...) {
		if len(linksOf(l.of, choices)) == 0 {
			choice := link{of: l.of}
			for _, arm := range arms {
				choice.anyOf = append(choice.anyOf, linksOf(l.of, arm))
			}
			choices = append(choices, choice)
		}
	}
	return choices
}

// subLinkLinks handles an EXISTS or IN that must be true.
func (a *analysis) subLinkLinks(s *scope, subLink *node, t *targets) (links []link) {
	kind := subLink.Int("subLinkType")
	if kind != existsSubLink && kind != anySubLink {
		return nil
	}
	sub := a.subquery(s, subLink.Field("subselect"))
	if kind == anySubLink {
		at, test := place{scope: s, params: sub}, subLink.Field("testexpr")
		links = a.links(at, test, t)
		keep(a.links(at, test, everyEntry(sub)))
	}
	// Unless it aggregates, the subquery has a row only where its own WHERE holds.
	if q := sub.query; q.Text("hasAggs") == "false" && q.Field("havingQual") == nil && q.Field("groupingSets") == nil {
		links = append(links, a.links(place{scope: sub}, q.Field("jointree").Field("quals"), t)...)
	}
	return links
}

func (a *analysis) equalityLinks(at place, comparison *node, t *targets) (links []link) {
	op, operands := a.catalog.operator(comparison.Int("opno")), comparison.List("args")
	if !op.Equality || len(operands) != 2 {
		return nil
	}
	for side, operand := range operands {
		others := a.terms(at, operands[1-side], search{})
		for _, other := range others {
			if other.of == nil && !a.fixesPart(comparison, other) {
				others = nil
			}
		}
		if others == nil {
			continue
		}
		for _, own := range a.terms(at, operand, search{targets: t}) {
			choice := link{of: own.of}
			for _, other := range others {
				choice.anyOf = append(choice.anyOf, []link{{of: own.of, equality: &equality{own, other, op.SQL, side == 0, a.comparesExactly(comparison)}}})
			}
			if len(others) == 1 {
				choice = choice.anyOf[0][0]
			}
			links = append(links, choice)
		}
	}
	return links
}

// fixesPart reports whether a value that equals a term of the key also spells
// that part of the key.
func (a *analysis) fixesPart(comparison *node, key term) bool {
	return !key.lossy && (a.comparesExactly(comparison) || a.key[key.part].Type != cachekey.Text && a.comparedType(comparison).is(pgtype.NumericOID))
}
