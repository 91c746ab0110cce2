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

// columnSpec says how to find the key's columns: by the names of its parts, or as --column gives them.
type columnSpec struct {
	key cachekey.Shape
	// headers holds the sets of column names to look for, in order of preference.
	headers [][]string
	// named is true if the caller gave the names. The file must then have that header.
	named bool
	// numbers holds the columns that the caller gave by number, counted from 0.
	numbers []int
}

func newColumnSpec(key cachekey.Shape, columns []string) (columnSpec, error) {
	spec := columnSpec{key: key}
	if len(key) == 0 {
		return spec, errors.New("the dataset holds one value, so it has no ids")
	}
	if len(columns) > 1 && len(columns) != len(key) {
		return spec, fmt.Errorf("--column names %d columns, and the key (%s) has %d", len(columns), key, len(key))
	}
	for i, column := range columns {
		n, err := strconv.Atoi(trim(column))
		switch {
		case foldName(column) == "", err == nil && n < 1:
			return spec, fmt.Errorf("--column %q is not a name, or a number from 1", column)
		case slices.Contains(columns[:i], column):
			return spec, fmt.Errorf("--column %q is given twice", column)
		case err == nil:
			spec.numbers = append(spec.numbers, n-1)
		default:
			spec.named = true
		}
	}
	if spec.named && spec.numbers != nil {
		return spec, errors.New("--column takes names or numbers, not both")
	}
	if spec.named {
		spec.headers = [][]string{columns}
		return spec, nil
	}
	var names []string
	for _, part := range key {
		names = append(names, cmp.Or(part.Name, "id"))
	}
	spec.headers = [][]string{names, {strings.Join(names, "/")}}
	return spec, nil
}

// match returns the key's columns if r is a header, and otherwise nil.
func (spec columnSpec) match(r row) []int {
	for _, names := range spec.headers {
		var columns []int
		for _, name := range names {
			columns = append(columns, slices.IndexFunc(r.cells, func(cell string) bool { return foldName(cell) == foldName(name) }))
		}
		if !slices.Contains(columns, -1) {
			return columns
		}
	}
	return nil
}

func (spec columnSpec) isHeader(r row) bool { return spec.match(r) != nil }

// foldName makes "Game ID", game-id and GameID the same name.
func foldName(name string) string {
	return codec.Fold(strings.ReplaceAll(strings.Join(strings.Fields(name), ""), "-", ""))
}
