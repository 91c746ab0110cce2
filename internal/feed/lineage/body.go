package lineage

import (
	"fmt"
	"strings"

	"github.com/everwarm/everwarm/internal/pgsql"
)

// body returns the trees of an SQL function's statements, when it is called with some types.
// It returns nil for a function in another language, or if a statement is no query that Postgres can parse here.
func (c *catalog) body(f *function, types []int) (statements []*node) {
	if f.Tree != "" {
		return []*node{c.parse(f.Tree)}
	}
	// The parameters become the columns of a relation with the function's name. As in the function, a table's columns hide them.
	var columns, rows []string
	for i, oid := range types {
		t := c.dataType(oid)
		columns = append(columns, fmt.Sprintf(`null::%s as "$%d"`, t.Name, i+1))
		if i < len(f.ArgumentNames) && f.ArgumentNames[i] != "" {
			name := pgsql.Identifier(f.ArgumentNames[i])
			columns = append(columns, "null::"+t.Name+" as "+name)
			if t.Category == compositeType {
				rows = append(rows, fmt.Sprintf("(select (null::%s).*) as %s, ", t.Name, name))
			}
		}
	}
	parameters := fmt.Sprintf("%s(select %s) as %s", strings.Join(rows, ""), strings.Join(columns, ", "), pgsql.Identifier(f.Name))
	for _, statement := range pgsql.InertStatements(f.Source, f.Name) {
		view := c.tryTemporaryView(fmt.Sprintf("select from %s, lateral %s as everwarm_body", parameters, statement), f.SearchPath)
		if view == nil {
			return nil
		}
		statements = append(statements, view)
	}
	return statements
}

// tryTemporaryView is like temporaryView, but returns nil and keeps no error if Postgres refuses the query for what it says.
func (c *catalog) tryTemporaryView(query, searchPath string) *node {
	if c.exec("savepoint everwarm_body"); c.err != nil {
		return nil
	}
	view := c.temporaryView(query, searchPath)
	if pgsql.IsBadQuery(c.err) {
		c.err = nil
		c.exec("rollback to everwarm_body")
	}
	return view
}
