package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/everwarm/everwarm/internal/codec"
)

// unknownSettingError suggests the known name that is nearest to a wrong one, or else lists them all.
func (n node) unknownSettingError(name string, known []string) error {
	name = fmt.Sprintf("%.60s", name)
	gap := func(to string) int { return editDistance(codec.Fold(name), codec.Fold(to)) }
	if nearest := slices.MinFunc(known, func(a, b string) int { return gap(a) - gap(b) }); gap(nearest) <= 2 {
		return n.errorf("unknown setting %q; did you mean %s?", name, nearest)
	}
	if n.path == "gateway" { // the name may be the rest of a token that has a comma
		return n.errorf("an unknown setting; the settings here are %s", strings.Join(known, ", "))
	}
	return n.errorf("unknown setting %q; the settings here are %s", name, strings.Join(known, ", "))
}

// editDistance counts the insertions, deletions and replacements that turn a into b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		replace := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				replace++
			}
			replace, row[j+1] = row[j+1], min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
