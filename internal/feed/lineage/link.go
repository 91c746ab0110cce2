package lineage

import (
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/everwarm/everwarm/internal/cachekey"
)

// The values of JoinExpr.jointype, SubLink.subLinkType and Param.paramkind.
const (
	leftJoin  = 1
	fullJoin  = 2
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

// linkJoin finds the links in a join tree. The query drops each row of the tree in which a required column is NULL.
func (a *analysis) linkJoin(s *scope, join *node, required []entryColumn) {
	own, filtered := a.required(s, join.Field("quals")), []int(nil)
	sides := join.List("fromlist")
	switch join.Kind() {
	case "RANGETBLREF":
		a.linkFilteredQuery(s, join.Int("rtindex"), required)
	case "JOINEXPR":
		sides = []*node{join.Field("larg"), join.Field("rarg")}
	}
	// An outer join keeps the rows of a side whatever its condition says, and fills the other side
	// with NULLs. If the query then drops those rows, they might as well not have been kept.
	outer := map[int][]bool{leftJoin: {true, false}, rightJoin: {false, true}, fullJoin: {true, true}}[join.Int("jointype")]
	for i, side := range sides {
		if outer != nil && outer[i] && !requiresAny(required, positionsOf(sides[1-i])) {
			a.linkJoin(s, side, required)
		} else {
			a.linkJoin(s, side, slices.Concat(required, own))
			filtered = append(filtered, positionsOf(side)...)
		}
	}
	keep(a.links(place{scope: s}, join.Field("quals"), &targets{s, filtered}))
}

// linkFilteredQuery finds the links that a subquery or view gains because some of its columns are required.
func (a *analysis) linkFilteredQuery(s *scope, position int, required []entryColumn) {
	sub := a.entry(s, position).query
	if sub == nil || sub.query.Field("setOperations") != nil {
		return
	}
	var inner []entryColumn
	for _, c := range required {
		if output := sub.query.Nth("targetList", c.number); c.position == position && sub.passesFilter(output, true) {
			inner = append(inner, a.nullsOf(sub, output.Field("expr"))...)
		}
	}
	if inner != nil {
		a.linkJoin(sub, sub.query.Field("jointree"), inner)
	}
}

// positionsOf returns the positions of the entries in an item of FROM.
func positionsOf(item *node) []int {
	if item.Kind() == "JOINEXPR" {
		return slices.Concat(positionsOf(item.Field("larg")), positionsOf(item.Field("rarg")))
	}
	return []int{item.Int("rtindex")}
}

func requiresAny(required []entryColumn, positions []int) bool {
	return slices.ContainsFunc(required, func(c entryColumn) bool { return slices.Contains(positions, c.position) })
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
	case kind == "OPEXPR" && len(condition.List("args")) == 2:
		return a.equalityLinks(at, condition, [2]*node(condition.List("args")), t)
	case kind == "SUBLINK":
		return a.subLinkLinks(at.scope, condition, t)
	case condition.Text("boolop") == "and":
		return a.linksOfAll(at, condition.List("args"), t)
	}
	var arms [][]link
	for _, conditions := range a.alternatives(at.scope, condition) {
		arms = append(arms, a.linksOfAll(at, conditions, t))
	}
	return choose(arms)
}

func (a *analysis) linksOfAll(at place, conditions []*node, t *targets) (links []link) {
	for _, condition := range conditions {
		links = append(links, a.links(at, condition, t)...)
	}
	return links
}

// choose returns what follows from the links of one of the arms being true.
func choose(arms [][]link) []link {
	if len(arms) == 1 {
		return arms[0]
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

func (a *analysis) equalityLinks(at place, comparison *node, operands [2]*node, t *targets) (links []link) {
	op := a.catalog.operator(comparison.Int("opno"))
	if !op.Equality || !op.BuiltIn && !a.repeatable(a.callee(comparison)) {
		return nil
	}
	for side, operand := range operands {
		// An outcome by itself may have another collation than the whole expression.
		if all := outcomes(operand); all != nil && !a.catalog.collation(comparison.Int("inputcollid")).Nondeterministic {
			var arms [][]link
			for _, operands[side] = range all {
				arms = append(arms, a.equalityLinks(at, comparison, operands, t))
			}
			return choose(arms)
		}
	}
	for side, operand := range operands {
		others := a.argumentTerms(at, comparison, 1-side, operands[1-side], search{})
		for _, other := range others {
			if other.of == nil && !a.fixesPart(comparison, other) {
				others = nil
			}
		}
		if others == nil {
			continue
		}
		for _, own := range a.argumentTerms(at, comparison, side, operand, search{targets: t, wrapped: !op.Groups}) {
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
