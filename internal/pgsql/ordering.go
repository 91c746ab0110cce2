package pgsql

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Ordering is a query that ends in an ORDER BY of its own. Its methods return queries
// that show which other results it could have had, since rows that tie may come in any order.
type Ordering struct {
	sorted string // the query up to the end of that clause
	rest   string // such as its LIMIT
}

// OrderingOf reports false if a query promises no order. An ORDER BY in parentheses promises none.
func OrderingOf(query string) (Ordering, bool) {
	var o Ordering
	found, end, depth, previous := false, 0, 0, ""
	var rest []string
	for _, at := range tokens(query) {
		token := strings.ToLower(query[at[0]:at[1]])
		if token == "(" {
			depth++
		}
		switch {
		case depth == 0 && previous == "order" && token == "by":
			found = true
		case rest != nil, found && depth == 0 && previous != "." && slices.Contains([]string{"limit", "offset", "fetch", "for"}, token):
			rest = append(rest, token)
		}
		if rest == nil {
			end = at[1]
		} else {
			o.rest = query[end:at[1]]
		}
		if token == ")" {
			depth--
		}
		previous = token
	}
	o.sorted = query[:end]
	return o, found
}

// TiesBroken returns the query with its ties broken by each of its columns in turn, in the direction "asc" or "desc".
func (o Ordering) TiesBroken(columns int, direction string) string {
	var terms strings.Builder
	for column := range columns {
		terms.WriteString(", " + strconv.Itoa(column+1) + " " + direction)
	}
	return o.sorted + terms.String() + o.rest
}

// WithTies returns the query with the rows that tie with its last one, or false if it ends in no plain limit.
func (o Ordering) WithTies() (string, bool) {
	limit := regexp.MustCompile(`(?i)^\s*(?:limit|fetch\s+(?:first|next))\s+([\w.]+)(?:\s+rows?\s+only)?$`).FindStringSubmatch(o.rest)
	if limit == nil {
		return "", false
	}
	return o.sorted + " fetch first (" + limit[1] + ") rows with ties", true
}

// tokens returns where each token of a query starts and ends. It leaves out comments and semicolons.
func tokens(query string) [][]int {
	return slices.DeleteFunc(tokenPattern().FindAllStringSubmatchIndex(query, -1), func(match []int) bool { return match[2] >= 0 })
}
