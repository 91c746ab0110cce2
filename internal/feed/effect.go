package feed

import (
	"fmt"
	"slices"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/pgsql"
)

// keySet holds whole keys, and keys of which only some parts are known.
type keySet struct {
	ids      map[string]bool
	patterns map[string]cachekey.Pattern // by their text, which leaves out repeats
}

func newKeySet() keySet { return keySet{map[string]bool{}, map[string]cachekey.Pattern{}} }

// add takes the texts of the parts at some positions. It leaves out a key that
// has no id, since nobody can have read it.
func (s keySet) add(key cachekey.Shape, positions []int, texts []string) {
	id, err := pgsql.ColumnsID(key.Select(positions), slices.Clone(texts))
	switch {
	case err != nil:
	case len(positions) == len(key):
		s.ids[id] = true
	default:
		s.patterns[fmt.Sprint(positions, id)] = cachekey.Pattern{Parts: positions, ID: id}
	}
}

// effect is what some changes mean for one dataset.
type effect struct {
	refresh    keySet          // the keys whose values may have changed
	exists     map[string]bool // other ids that may be new
	stale      bool            // any value may have changed
	invalidate bool
	distrust   bool  // a key may be new, and its id is not known
	err        error // why the changes could not be followed to their keys, if that was not foreseen
}

func (e effect) isEmpty() bool {
	return len(e.refresh.ids)+len(e.refresh.patterns)+len(e.exists) == 0 && !e.stale && !e.invalidate && !e.distrust
}
