package pgsql

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/cachekey"
)

// KeyRow describes the row that a query names as key, for those who analyze the query.
type KeyRow struct {
	SQL   string // selects a row of NULLs with its names and types
	Parts []int  // the part that each column holds, since a part may have several names
}

// Parenthesized returns the key's row, and Query as a subquery. It must not be
// called inside a transaction, because it tries statements that may fail.
func (s SQL) Parenthesized(ctx context.Context, conn *pgx.Conn) (KeyRow, string, error) {
	var row KeyRow
	var columns []string
	for i, part := range s.Key {
		p, err := s.probePart(ctx, conn, i)
		if err != nil {
			return row, "", err
		}
		value := "null::" + castName(part)
		if p != nil {
			value = p.cast(value)
		}
		for _, name := range spellings(part) {
			columns, row.Parts = append(columns, value+" as "+Identifier(name)), append(row.Parts, i)
		}
	}
	row.SQL = "select " + strings.Join(columns, ", ")
	return row, subquery(s.Query), nil
}

// Membership returns the queries of a dataset that has a row for just the keys that Keys lists.
func (s SQL) Membership() SQL {
	var names, conditions []string
	for i, part := range s.Key {
		name := fmt.Sprintf("p%d", i)
		names = append(names, name)
		switch part.Type {
		case cachekey.Text:
			name += "::text"
		case cachekey.Date:
			name += "::date"
		}
		conditions = append(conditions, fmt.Sprintf("listed.%s = key.%s", name, Identifier(spellings(part)[0])))
	}
	return SQL{Key: s.Key, Query: fmt.Sprintf("select from %s as listed(%s) where %s",
		subquery(s.Keys), strings.Join(names, ", "), strings.Join(conditions, " and "))}
}
