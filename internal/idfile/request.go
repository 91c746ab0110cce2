package idfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
)

// request is what the caller knows about the columns.
type request struct {
	key cachekey.Shape
	// headers holds the ways to name the key's columns, best first.
	headers [][]string
	// named says that the caller gave the names, so the file has that header.
	named bool
	// numbers holds the columns that the caller gave by number, counted from 0.
	numbers []int
}

func newRequest(key cachekey.Shape, columns []string) (request, error) {
	q := request{key: key}
	if len(key) == 0 {
		return q, errors.New("the dataset holds one value, so it has no ids")
	}
	if len(columns) > 1 && len(columns) != len(key) {
		return q, fmt.Errorf("--column names %d columns, and the key (%s) has %d", len(columns), key, len(key))
	}
	for i, column := range columns {
		n, err := strconv.Atoi(trim(column))
		switch {
		case fold(column) == "", err == nil && n < 1:
			return q, fmt.Errorf("--column %q is not a name, or a number from 1", column)
		case slices.Contains(columns[:i], column):
			return q, fmt.Errorf("--column %q is given twice", column)
		case err == nil:
			q.numbers = append(q.numbers, n-1)
		default:
			q.named = true
		}
	}
	if q.named && q.numbers != nil {
		return q, errors.New("--column takes names or numbers, not both")
	}
	if q.named {
		q.headers = [][]string{columns}
		return q, nil
	}
	var names []string
	for _, part := range key {
		names = append(names, cmp.Or(part.Name, "id"))
	}
	q.headers = [][]string{names, {strings.Join(names, "/")}}
	return q, nil
}

// match returns the key's columns if r is a header, and otherwise nil.
func (q request) match(r row) []int {
	for _, names := range q.headers {
		var columns []int
		for _, name := range names {
			columns = append(columns, slices.IndexFunc(r.cells, func(cell string) bool { return fold(cell) == fold(name) }))
		}
		if !slices.Contains(columns, -1) {
			return columns
		}
	}
	return nil
}

func (q request) isHeader(r row) bool { return q.match(r) != nil }

// fold makes "Game ID", game-id and GameID the same name.
func fold(name string) string {
	return codec.Fold(strings.ReplaceAll(strings.Join(strings.Fields(name), ""), "-", ""))
}
