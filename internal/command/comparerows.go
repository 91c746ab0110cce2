package command

import (
	"context"
	"maps"
	"slices"

	"github.com/everwarm/everwarm/internal/pgsql"
)

// rowList holds a digest of each row of a value with `rows: many`.
type rowList []uint64

func (l rowList) sorted() rowList { return slices.Sorted(slices.Values(l)) }

// within reports whether pool has each row at least as often as l does.
func (l rowList) within(pool rowList) bool {
	left := map[uint64]int{}
	for _, row := range pool {
		left[row]++
	}
	for _, row := range l {
		left[row]--
	}
	return !slices.ContainsFunc(slices.Collect(maps.Values(left)), func(n int) bool { return n < 0 })
}

// keepsOrder reports whether l differs only within ties from two results that break all ties in opposite ways.
// A group of rows that tie ends where both results have had the same rows. There l must have had those too.
func (l rowList) keepsOrder(ascending, descending rowList) bool {
	if len(ascending) != len(l) || len(descending) != len(l) {
		return false
	}
	var sum, sumAscending, sumDescending uint64 // A sum of digests stands for some rows in any order.
	for i := range l {
		sum += l[i]
		sumAscending += ascending[i]
		sumDescending += descending[i]
		if sumAscending == sumDescending && sum != sumAscending {
			return false
		}
	}
	return true
}

// rowsOf returns a list's rows, and the number of their columns.
func (c *comparison) rowsOf(payload string) (rows rowList, columns int) {
	value, _ := parsePayload(payload)
	list, _ := value.([]any)
	for _, row := range list {
		fields, _ := row.(map[string]any)
		rows, columns = append(rows, c.digestOf(row)), len(fields)
	}
	return rows, columns
}

// couldReturn reports whether a key's query, which has just returned the list loaded, could as well have returned cached.
// That is so if they differ only in what the query leaves open: the order of rows that tie, and which of them a limit keeps.
// The order of a Go loader's rows is taken to be open, since there is nobody to ask.
func (c *comparison) couldReturn(ctx context.Context, id, cached, loaded string) bool {
	have, _ := c.rowsOf(cached)
	want, columns := c.rowsOf(loaded)
	if len(have) == 0 || len(have) != len(want) {
		return false
	}
	sameRows := have.within(want)
	if c.def.sql == nil || slices.Equal(have, want) {
		return sameRows
	}
	ordering, ordered := pgsql.OrderingOf(c.def.sql.Query)
	if !ordered {
		return sameRows
	}
	if !sameRows {
		withTies, limited := ordering.WithTies()
		if !limited || !have.within(c.rowsBy(ctx, withTies, id)) {
			return false
		}
	}
	ascending := c.rowsBy(ctx, ordering.TiesBroken(columns, "asc"), id)
	if ascending == nil { // A type such as json cannot be sorted.
		return sameRows
	}
	return have.keepsOrder(ascending, c.rowsBy(ctx, ordering.TiesBroken(columns, "desc"), id))
}

// rowsBy returns a key's rows by another query than its own, or nil if that fails.
func (c *comparison) rowsBy(ctx context.Context, query, id string) rowList {
	def, sql := c.def, *c.def.sql
	sql.Query = query
	def.sql = &sql
	ds, err := c.app.bind(ctx, def)
	if err != nil {
		return nil
	}
	payloads, _, _, _ := c.query(ctx, ds, []string{id})
	rows, _ := c.rowsOf(string(payloads[id]))
	return rows
}
