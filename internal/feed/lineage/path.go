package lineage

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/everwarm/everwarm/internal/pgsql"
)

// maxPaths bounds the reverse queries of one occurrence, which ORs and UNIONs multiply.
const maxPaths = 16

// path leads from a row to parts of the key. All of its conditions hold at once.
type path struct {
	fixes []*equality // with the key
	hops  []hop
}

// hop joins a row to one row of an earlier occurrence, and goes on from there.
type hop struct {
	to   *occurrence
	on   []*equality
	then path
}

// order places the occurrences one at a time, each by its links to the key and
// to those before it. The one with the best paths goes next.
func (a *analysis) order() {
	for {
		var next *occurrence
		var best []path
		for _, o := range a.occurrences {
			if o.paths != nil {
				continue
			}
			var options [][]path
			for _, clause := range o.clauses {
				options = append(options, pathsOf(clause))
			}
			if paths := combine(options); paths != nil && (best == nil || compare(paths, best) < 0) {
				next, best = o, paths
			}
		}
		if next == nil {
			return
		}
		next.paths = best
	}
}

// pathsOf returns paths of which one fits each row that meets all the links, or nil if there are none yet.
func pathsOf(links []link) []path {
	var options [][]path
	for _, l := range links {
		switch {
		case l.equality == nil:
			options = append(options, pathsOfAny(l.anyOf))
		case l.equality.other.of == nil:
			options = append(options, []path{{fixes: []*equality{l.equality}}})
		default:
			options = append(options, pathsThrough(l.equality.other.of, links))
		}
	}
	return combine(options)
}

func pathsOfAny(arms [][]link) (all []path) {
	for _, arm := range arms {
		paths := pathsOf(arm)
		if all = append(all, paths...); paths == nil || len(all) > maxPaths {
			return nil
		}
	}
	return all
}

// pathsThrough uses together all of a clause's equalities with one occurrence, as for a foreign key of two columns.
func pathsThrough(parent *occurrence, links []link) (paths []path) {
	var on []*equality
	for _, l := range links {
		if l.equality != nil && l.equality.other.of == parent {
			on = append(on, l.equality)
		}
	}
	for _, then := range parent.paths {
		paths = append(paths, path{hops: []hop{{parent, on, then}}})
	}
	return paths
}

// combine takes sets of paths that each hold. It starts with the best, and adds those that fix more of the key.
func combine(options [][]path) (chosen []path) {
	options = slices.DeleteFunc(options, func(paths []path) bool { return paths == nil })
	slices.SortStableFunc(options, compare)
	for _, option := range options {
		var both []path
		for _, p := range chosen {
			for _, q := range option {
				both = append(both, path{slices.Concat(p.fixes, q.fixes), slices.Concat(p.hops, q.hops)})
			}
		}
		if chosen == nil {
			chosen = option
		} else if len(both) <= maxPaths && precision(both) > precision(chosen) {
			chosen = both
		}
	}
	return chosen
}

// compare puts first the paths that fix more parts, and then those that take fewer steps.
func compare(a, b []path) int {
	steps := func(paths []path) (n int) {
		for _, p := range paths {
			n += 1 + len(p.flatten().from)
		}
		return n
	}
	return cmp.Or(precision(b)-precision(a), steps(a)-steps(b))
}

// precision returns the fewest parts that one of the paths fixes. A ranking's member counts for
// more than all other parts together, since without it whole boards must be built again.
func precision(paths []path) int {
	const member = 1000
	fewest := math.MaxInt
	for _, p := range paths {
		q := p.flatten()
		parts := len(q.parts)
		if q.member {
			parts += member
		}
		fewest = min(fewest, parts)
	}
	return fewest
}

// reverseQuery holds the clauses of a path's SQL.
type reverseQuery struct {
	inputs      []term // one for each column that it needs of the changed row
	parts       map[int]string
	member      bool // one of the parts is a ranking's member
	prints      bool // as in Route
	from, where []string
	via         []string
}

func (p path) flatten() *reverseQuery {
	q := &reverseQuery{parts: map[int]string{}}
	q.follow(p, func(t term) string {
		at := slices.IndexFunc(q.inputs, func(input term) bool { return input.column == t.column })
		if at < 0 {
			at, q.inputs = len(q.inputs), append(q.inputs, t)
		}
		return t.sql(fmt.Sprintf("changed.c%d", at+1))
	})
	return q
}

// follow adds a path, from a row whose terms are written by own.
func (q *reverseQuery) follow(p path, own func(term) string) {
	for _, fix := range p.fixes {
		q.member, q.prints = q.member || fix.other.member, q.prints || fix.own.prints
		if q.parts[fix.other.part] == "" {
			q.parts[fix.other.part] = own(fix.own)
		}
	}
	for _, h := range p.hops {
		alias := fmt.Sprintf("t%d", len(q.from)+1)
		other := func(t term) string { return t.sql(alias + "." + pgsql.Identifier(t.column.Name)) }
		q.from = append(q.from, h.to.table.Name+" as "+alias)
		add(&q.via, h.to.table.Name)
		for _, e := range h.on {
			q.prints = q.prints || e.own.prints || e.other.prints
			left, right := own(e.own), other(e.other)
			if !e.ownIsLeft {
				left, right = right, left
			}
			q.where = append(q.where, left+" "+e.operator+" "+right)
		}
		q.follow(h.then, other)
	}
}

// Parameter returns how a route's SQL names the array for one of its columns, counted from 0.
func Parameter(column int) string { return fmt.Sprintf("$%d::pg_catalog.text[]", column+1) }

func (p path) route() Route {
	q := p.flatten()
	r := Route{Parts: slices.Sorted(maps.Keys(q.parts)), Via: q.via, Prints: q.prints}
	if len(p.hops) == 0 && !slices.ContainsFunc(p.fixes, func(e *equality) bool { return e.own.computed }) {
		for _, part := range r.Parts {
			fix := p.fixes[slices.IndexFunc(p.fixes, func(e *equality) bool { return e.other.part == part })]
			r.Columns = append(r.Columns, fix.own.column.Name)
		}
		return r
	}
	var arrays, names, values, outputs []string
	for i, input := range q.inputs {
		name := fmt.Sprintf("c%d", i+1)
		r.Columns, names = append(r.Columns, input.column.Name), append(names, name)
		arrays, values = append(arrays, fmt.Sprintf("pg_catalog.unnest(%s)", Parameter(i))), append(values, name+input.logged+" as "+name)
	}
	for _, part := range r.Parts {
		outputs = append(outputs, fmt.Sprintf(`pg_catalog.format('%%s', %s) collate pg_catalog."C"`, q.parts[part]))
		q.where = append(q.where, q.parts[part]+" is not null")
	}
	changed := fmt.Sprintf("(select %s from rows from (%s) as logged(%s)) as changed",
		strings.Join(values, ", "), strings.Join(arrays, ", "), strings.Join(names, ", "))
	r.SQL = fmt.Sprintf("select distinct %s from %s where %s",
		strings.Join(outputs, ", "), strings.Join(append([]string{changed}, q.from...), ", "), strings.Join(q.where, " and "))
	return r
}

// lookups returns how the query finds the rows of o, and how the path's first hops find theirs.
func (p path) lookups(o *occurrence) (lookups []Lookup) {
	note := func(terms []term, l Lookup) {
		for _, t := range terms {
			if !t.computed {
				add(&l.Terms, IndexTerm{Column: t.column.Name})
			} else if !t.zoned {
				add(&l.Terms, IndexTerm{t.column.Name, strings.ReplaceAll(t.sql(pgsql.Identifier(t.column.Name)), "pg_catalog.", "")})
			}
		}
		if l.Terms != nil {
			lookups = append(lookups, l)
		}
	}
	var toKey, toMember []term
	add := func(own term, isMember bool) {
		if isMember {
			toMember = append(toMember, own)
		} else {
			toKey = append(toKey, own)
		}
	}
	for _, fix := range p.fixes {
		add(fix.own, fix.other.member)
	}
	for _, h := range p.hops {
		var others []term
		for _, e := range h.on {
			add(e.own, h.then.flatten().member)
			others = append(others, e.other)
		}
		note(others, Lookup{Table: h.to.table.Name, Reverse: true})
	}
	// An index that starts with the key also serves the build of a whole board.
	note(slices.Concat(toKey, toMember), Lookup{Table: o.table.Name})
	if len(toKey) > 0 {
		note(toMember, Lookup{Table: o.table.Name, OfMember: true})
	}
	return lookups
}
