package feed

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/report"
)

// keySet holds whole keys, and keys of which only some parts are known.
type keySet struct {
	ids      map[string]bool
	patterns map[string]cachekey.Pattern // by their text, which leaves out repeats
	members  memberSet
}

func newKeySet() keySet { return keySet{map[string]bool{}, map[string]cachekey.Pattern{}, memberSet{}} }

// hasPatterns reports whether some of the keys or boards are known only in part.
func (s keySet) hasPatterns(key cachekey.Shape) bool {
	return len(s.patterns) > 0 || len(s.members.patterns(key)) > 0
}

// add takes the texts of the parts at some positions. It leaves out a key that
// has no id, since nobody can have read it. The position after the key's last is a ranking's member.
func (s keySet) add(key cachekey.Shape, positions []int, texts []string) {
	hasMember := slices.Contains(positions, len(key))
	if hasMember {
		positions = positions[:len(positions)-1]
	}
	id, err := pgsql.ColumnsID(key.Select(positions), slices.Clone(texts[:len(positions)]))
	switch {
	case err != nil:
	case hasMember:
		s.members.add(cachekey.Pattern{Parts: positions, ID: id}, texts[len(positions)])
	case len(positions) == len(key):
		s.ids[id] = true
	default:
		s.patterns[fmt.Sprint(positions, id)] = cachekey.Pattern{Parts: positions, ID: id}
	}
}

// cause is why a whole dataset is marked. The table may be empty.
type cause struct {
	table  string
	reason report.Reason
}

// effect is what some changes mean for one dataset.
type effect struct {
	changed      keySet              // the keys whose values may have changed
	keysBy       map[string]int      // how many of the ids and members in changed each table has added
	patternTable string              // a table that has added patterns to changed
	moves        map[string][]string // the members in changed, by board, once those have been found
	exists       map[string]bool     // other ids that may be new
	whole        *cause              // if set, any value may have changed
	invalidate   bool
	distrust     bool // a key may be new, and its id is not known
	hops         int  // the most joins of a reverse query that was run for it
}

// add adds where the writes to a table lead.
func (e *effect) add(table string, found trail) {
	e.addChanged(table, maps.Keys(found.ids))
	if len(found.patterns) > 0 {
		maps.Copy(e.changed.patterns, found.patterns)
		e.patternTable = table
	}
	for _, m := range found.members {
		for member := range m.texts {
			e.changed.members.add(m.boards, member)
			e.keysBy[table]++
		}
	}
	if found.whole != nil {
		e.widen(*found.whole)
	}
}

// addChanged adds ids that a write to a table has changed.
func (e *effect) addChanged(table string, ids iter.Seq[string]) {
	for id := range ids {
		if !e.changed.ids[id] {
			e.changed.ids[id] = true
			e.keysBy[table]++
		}
	}
}

// widen makes the effect cover the whole dataset. The first cause is kept.
func (e *effect) widen(why cause) {
	if e.whole == nil {
		e.whole = &why
	}
}
