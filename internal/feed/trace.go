package feed

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/everwarm/everwarm/internal/feed/lineage"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/internal/spec"
)

// trail is where the writes to one source lead.
type trail struct {
	keySet
	whole *cause // set if there may be other keys too
	hops  int
}

// trace follows a batch's changes to their keys.
func (s *stint) trace(ctx context.Context, b batch) (effect, error) {
	return s.effectOf(b.changes, func(from source, writes []*change) (trail, error) { return s.search(ctx, b, from, writes) })
}

// skip returns an effect that covers some changes without a look at their values.
func (s *stint) skip(changes []*change) effect {
	bare := make([]*change, len(changes))
	for i, c := range changes {
		bare[i] = &change{table: c.table, event: c.event, columns: c.columns}
	}
	e, _ := s.effectOf(bare, func(from source, _ []*change) (trail, error) { return s.skipped(from.Table), nil })
	return e
}

// skipped is the trail of writes whose values are not looked at.
func (s *stint) skipped(table string) trail {
	return trail{whole: &cause{table, s.trouble.reason}}
}

// effectOf returns what some changes mean for the dataset, given a way to find the keys of a source's writes.
func (s *stint) effectOf(changes []*change, find func(source, []*change) (trail, error)) (effect, error) {
	d, keepsFilter := s.dataset, s.plan.keepsFilter(s.dataset)
	e := effect{changed: newKeySet(), keysBy: map[string]int{}, exists: map[string]bool{}}
	for _, c := range changes {
		if c.table == "" {
			s.addAnnounced(&e, c)
		}
	}
	for _, from := range s.plan.Sources {
		writes := slices.DeleteFunc(slices.Clone(changes), func(c *change) bool { return c.table != from.Table || !from.isAffectedBy(c) })
		if len(writes) == 0 || from.Origin == fromKeys && !keepsFilter {
			continue
		}
		found, err := find(from, writes)
		if err != nil {
			return e, asObstacle(from.Table, err)
		}
		e.hops = max(e.hops, found.hops)
		if from.Origin == fromKeys {
			maps.Copy(e.exists, found.ids)
		} else {
			e.add(from.Table, found)
			e.invalidate = e.invalidate || slices.ContainsFunc(writes, func(c *change) bool { return c.event == eventTruncate })
		}
		// Without the SQL of keys, any table of the dataset may be one that it reads.
		if mayAddKeys := from.Origin != fromQuery || d.KeysQuery == ""; mayAddKeys && keepsFilter && !d.Bloom.WritesAnnounced {
			e.distrust = e.distrust || found.whole != nil || found.hasPatterns(d.Key)
		}
	}
	maps.DeleteFunc(e.exists, func(id string, _ bool) bool { return e.changed.ids[id] })
	return e, nil
}

func (s *stint) addAnnounced(e *effect, c *change) {
	switch {
	case c.event == eventTruncate:
		e.invalidate = true
		return
	case c.keys == nil:
		e.add("", s.skipped(""))
		e.distrust = e.distrust || s.plan.keepsFilter(s.dataset)
	}
	for _, key := range c.keys {
		if parts, ok := notNull(key); ok {
			if id, err := pgsql.ColumnsID(s.dataset.Key, parts); err == nil {
				e.addChanged("", slices.Values([]string{id}))
			}
		}
	}
}

// reachesMembers reports whether every route of a source leads to a ranking's member.
func (s source) reachesMembers(d *spec.Dataset) bool {
	return len(s.Routes) > 0 && !slices.ContainsFunc(s.Routes, func(r lineage.Route) bool { return !slices.Contains(r.Parts, len(d.Key)) })
}

func (s source) isAffectedBy(c *change) bool {
	return c.event != eventUpdate || s.AnyColumn || slices.ContainsFunc(c.columns, func(name string) bool { return slices.Contains(s.Reads, name) })
}

// search finds the keys that some writes affect through one source.
func (s *stint) search(ctx context.Context, b batch, from source, writes []*change) (trail, error) {
	found := trail{keySet: newKeySet()}
	everyKey := func(reason report.Reason) (trail, error) {
		found.whole = &cause{from.Table, reason}
		return found, nil
	}
	if len(s.dataset.Key) == 0 && !from.reachesMembers(s.dataset) {
		found.ids[""] = true
		return found, nil
	}
	for _, c := range writes {
		switch {
		case c.event == eventUnreadable:
			return found, notInstalled(s.dataset.Name, "the triggers on "+from.Table+" read a column that is gone")
		case c.event == eventBulk, c.event == eventTruncate:
			return everyKey(report.Bulk)
		case c.values == nil: // It was read just before the trouble ended.
			return s.skipped(from.Table), nil
		}
	}
	if len(from.Routes) == 0 {
		return everyKey(report.NoLink)
	}
	for _, route := range from.Routes {
		rows, logged := linkValues(writes, route.Columns)
		if !logged {
			return everyKey(report.DDL)
		}
		if len(rows) > 0 && len(rows) <= maxKeys && route.SQL != "" {
			var err error
			if rows, err = s.reverser.run(ctx, b, route, rows); err != nil {
				return found, fmt.Errorf("the search for their keys in %s: %w", cmp.Or(strings.Join(route.Via, ", "), "their values"), err)
			}
			found.hops = max(found.hops, joinsOf(route))
		}
		if len(rows) > maxKeys {
			return everyKey(report.FanOut)
		}
		for _, parts := range rows {
			found.add(s.dataset.Key, route.Parts, parts)
		}
	}
	return found, nil
}

// linkValues returns the distinct old and new values of some columns. It leaves
// out those with a NULL, which link to nothing. logged is false if an earlier
// trigger wrote the change, and did not log one of the columns.
func linkValues(writes []*change, columns []string) (rows [][]string, logged bool) {
	seen := map[string]bool{}
	for _, c := range writes {
		for _, values := range c.values {
			row := make([]*string, len(columns))
			for i, name := range columns {
				if row[i], logged = values[name]; !logged {
					return nil, false
				}
			}
			if texts, ok := notNull(row); ok && !seen[strings.Join(texts, "\x00")] {
				seen[strings.Join(texts, "\x00")] = true
				rows = append(rows, texts)
			}
		}
	}
	return rows, true
}

func notNull(values []*string) (texts []string, ok bool) {
	for _, value := range values {
		if value == nil {
			return nil, false
		}
		texts = append(texts, *value)
	}
	return texts, true
}
