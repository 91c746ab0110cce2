package lineage

import "slices"

// The values of RangeTblEntry.rtekind.
const (
	relationEntry = 0
	subqueryEntry = 1
	joinEntry     = 2
	cteEntry      = 6
	groupEntry    = 9 // since Postgres 18
)

// The numbers of some system columns.
const (
	cminColumn = -3
	xmaxColumn = -4
	cmaxColumn = -5
)

// scope is one level of a query. A view or CTE gets a new scope for each reference.
type scope struct {
	query      *node
	parent     *scope
	recursive  bool           // it is the body of a recursive CTE
	entries    map[int]*entry // by position in the range table
	subqueries map[*node]*scope
}

// entry is an item of FROM. At most one of table, query and isKey is set.
type entry struct {
	node  *node
	table *occurrence
	query *scope
	isKey bool
}

// up returns the scope so many levels further out, or an empty one.
func (s *scope) up(levels int) *scope {
	for ; levels > 0 && s != nil; levels-- {
		s = s.parent
	}
	if s == nil || levels < 0 {
		return &scope{}
	}
	return s
}

// visitQuery finds the occurrences in a query, the columns that it reads of them, and their links.
func (a *analysis) visitQuery(s *scope) *scope {
	// The range table is entered only by reference: before Postgres 16, a view's also lists the view itself.
	apart := []*node{s.query.Field("rtable"), s.query.Field("cteList")}
	for _, part := range s.query.Children() {
		if !slices.Contains(apart, part) {
			a.visit(s, part)
		}
	}
	a.linkJoin(s, s.query.Field("jointree"), nil)
	a.checkConditions(s)
	a.findLists(s, s.query, false)
	return s
}

// visit notes all that a part of a query reads.
func (a *analysis) visit(s *scope, n *node) {
	switch n.Kind() {
	case "QUERY":
		a.subquery(s, n)
		return
	case "RANGETBLREF":
		a.entry(s, n.Int("rtindex"))
	case "VAR":
		a.read(s.up(n.Int("varlevelsup")), n.Int("varno"), n.Int("varattno"))
	}
	a.checkNode(n)
	for _, child := range n.Children() {
		a.visit(s, child)
	}
}

// subquery returns the scope of a query that stands in an expression of s.
func (a *analysis) subquery(s *scope, query *node) *scope {
	if s.subqueries == nil {
		s.subqueries = map[*node]*scope{}
	}
	if s.subqueries[query] == nil {
		s.subqueries[query] = a.visitQuery(&scope{query: query, parent: s})
	}
	return s.subqueries[query]
}

// read notes that the query reads a column of an entry. The number 0 stands for the whole row.
func (a *analysis) read(s *scope, position, number int) {
	e := a.entry(s, position)
	switch {
	case number == xmaxColumn, number == cminColumn, number == cmaxColumn:
		a.noteOpaque(&a.found.OpaqueValues, "a system column that a lock on the row changes")
	case e.table != nil:
		if c := e.table.table.column(number); c != nil && c.Virtual == "" {
			e.table.reads[c.Name] = true
		} else {
			e.table.anyColumn = true
		}
	case number == 0:
		a.visit(s, e.node.Field(e.aliases()))
	default:
		a.visit(s, e.node.Nth(e.aliases(), number))
	}
}

// aliases names the field that lists the expressions which the entry's columns stand for, if it has one.
func (e *entry) aliases() string {
	return map[int]string{joinEntry: "joinaliasvars", groupEntry: "groupexprs"}[e.node.Int("rtekind")]
}

// entry returns an entry of the range table, and visits it the first time.
func (a *analysis) entry(s *scope, position int) *entry {
	if s.entries == nil {
		s.entries = map[int]*entry{}
	}
	if e := s.entries[position]; e != nil {
		return e
	}
	e := &entry{node: s.query.Nth("rtable", position)}
	s.entries[position] = e
	switch e.node.Int("rtekind") {
	case relationEntry:
		a.enterRelation(e, e.node.Int("relid"))
		a.visit(s, e.node.Field("tablesample"))
	case subqueryEntry:
		e.query = a.visitQuery(&scope{query: e.node.Field("subquery"), parent: s})
	case cteEntry:
		home := s.up(e.node.Int("ctelevelsup"))
		for _, cte := range home.query.List("cteList") {
			if cte.Text("ctename") == e.node.Text("ctename") && e.node.Text("self_reference") == "false" {
				e.query = a.visitCTE(home, cte)
			}
		}
	case joinEntry: // Only the columns that the query uses count as read.
	case groupEntry:
		a.visit(s, e.node)
	default: // A function or VALUES, which may do anything with the key.
		a.visit(s, e.node)
		a.checkSpelling(s, e.node, false)
	}
	return e
}

func (a *analysis) visitCTE(home *scope, cte *node) *scope {
	const byDefault, always = 0, 1 // the values of CommonTableExpr.ctematerialized
	earlier := len(a.occurrences)
	s := a.visitQuery(&scope{query: cte.Field("ctequery"), parent: home, recursive: cte.Text("cterecursive") != "false"})
	if how := cte.Int("ctematerialized"); how == always || (how == byDefault && cte.Int("cterefcount") > 1) {
		for _, o := range a.occurrences[earlier:] {
			o.materialized = cte.Text("ctename")
		}
	}
	return s
}

func (a *analysis) enterRelation(e *entry, oid int) {
	r := a.catalog.relation(oid)
	add(&a.seen, oid)
	if r.Query != "" {
		add(&a.found.Views, r.Name)
		inner := a.around
		inner.reader = inner.user
		if r.Reader != 0 {
			inner.reader = role{r.Reader, ownerOf(r.Name)}
		}
		a.within(inner, func() { e.query = a.visitQuery(&scope{query: a.catalog.viewQuery(r)}) })
		return
	}
	if !r.Watchable {
		add(&a.found.OpaqueRelations, r.Name)
	}
	e.table = &occurrence{table: r, reads: map[string]bool{}, anyColumn: len(r.Policies) > 0}
	a.occurrences = append(a.occurrences, e.table)
	if r.Secured && a.isNew("policies", oid) {
		a.visitPolicies(r, oid)
	}
}

// visitPolicies finds the tables that a table's row security policies read. The
// policies may apply to the refresher's role even if they do not apply to this one.
func (a *analysis) visitPolicies(r *relation, oid int) {
	inner := a.around
	add(&a.found.Objects, inner.reader.object)
	inner.dormant = inner.dormant || !a.catalog.filters(oid, inner.reader.oid)
	a.within(inner, func() {
		for _, policy := range r.Policies {
			a.visit(&scope{}, a.catalog.parse(policy))
		}
	})
}

// addLockedRelations is the safety net for a tree that was not understood. A
// table that Postgres locked and the visit did not find affects every key.
func (a *analysis) addLockedRelations() {
	for _, oid := range a.catalog.lockedRelations() {
		if e := new(entry); !slices.Contains(a.seen, oid) {
			if a.enterRelation(e, oid); e.table != nil {
				e.table.anyColumn = true
			}
		}
	}
}
