package feed

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/feed/lineage"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/spec"
)

// tracer follows the changes of one page to the keys of its datasets.
type tracer struct {
	feed    *Feed
	changes map[string]map[string][]*change // by dataset and table
	// results holds each reverse query's rows, since datasets, or a dataset's two queries, often share one.
	results map[string][][]string
}

func newTracer(f *Feed, changes []change) *tracer {
	t := &tracer{f, map[string]map[string][]*change{}, map[string][][]string{}}
	for i, c := range changes {
		for _, name := range c.datasets {
			if t.changes[name] == nil {
				t.changes[name] = map[string][]*change{}
			}
			t.changes[name][c.table] = append(t.changes[name][c.table], &changes[i])
		}
	}
	return t
}

func (t *tracer) effectOn(ctx context.Context, d *spec.Dataset, p *plan) effect {
	e := effect{refresh: newKeySet(), exists: map[string]bool{}}
	byTable := t.changes[d.Name]
	for _, announced := range byTable[""] {
		if announced.key == nil {
			e.invalidate = true
		} else if parts, ok := notNull(announced.key); ok {
			if id, err := pgsql.ColumnsID(d.Key, parts); err == nil {
				e.refresh.ids[id] = true
			}
		}
	}
	for _, s := range p.Sources {
		writes := slices.DeleteFunc(slices.Clone(byTable[s.Table]), func(c *change) bool { return !s.isAffectedBy(c) })
		if len(writes) == 0 || s.Origin == fromKeys && !p.keepsFilter(d) {
			continue
		}
		found := newKeySet()
		complete, err := t.trace(ctx, d, s, writes, found)
		e.err = cmp.Or(e.err, err)
		if s.Origin == fromKeys {
			maps.Copy(e.exists, found.ids)
		} else {
			maps.Copy(e.refresh.ids, found.ids)
			maps.Copy(e.refresh.patterns, found.patterns)
			e.stale = e.stale || !complete
			e.invalidate = e.invalidate || slices.ContainsFunc(writes, func(c *change) bool { return c.event == eventTruncate })
		}
		// Without the SQL of keys, any table of the dataset may be one that it reads.
		if mayAddKeys := s.Origin != fromQuery || d.KeysQuery == ""; mayAddKeys && p.keepsFilter(d) && !d.Bloom.WritesAnnounced {
			e.distrust = e.distrust || !complete || len(found.patterns) > 0
		}
	}
	maps.DeleteFunc(e.exists, func(id string, _ bool) bool { return e.refresh.ids[id] })
	return e
}

func (s source) isAffectedBy(c *change) bool {
	return c.event != eventUpdate || s.AnyColumn || slices.ContainsFunc(c.columns, func(name string) bool { return slices.Contains(s.Reads, name) })
}

// trace adds the keys that the writes affect through one source, and reports whether those are all.
func (t *tracer) trace(ctx context.Context, d *spec.Dataset, s source, writes []*change, keys keySet) (complete bool, err error) {
	if len(d.Key) == 0 {
		keys.ids[""] = true
		return true, nil
	}
	for _, c := range writes {
		switch c.event {
		case eventUnreadable:
			return false, notInstalled(d.Name, "the triggers on "+s.Table+" read a column that is gone")
		case eventBulk, eventTruncate:
			return false, nil
		}
	}
	for _, route := range s.Routes {
		rows, logged := linkValues(writes, route.Columns)
		if logged && len(rows) > 0 && route.SQL != "" {
			if rows, err = t.reverse(ctx, route, rows); err != nil {
				return false, fmt.Errorf("follow a change of %s through %s: %w", s.Table, strings.Join(route.Via, ", "), err)
			}
		}
		if !logged || len(rows) > maxKeys {
			return false, nil
		}
		for _, parts := range rows {
			keys.add(d.Key, route.Parts, parts)
		}
	}
	return len(s.Routes) > 0, nil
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

// reverse runs a route's query, and returns at most one row more than maxKeys.
func (t *tracer) reverse(ctx context.Context, route lineage.Route, changed [][]string) ([][]string, error) {
	same := fmt.Sprintf("%s %q", route.SQL, changed)
	if found, ok := t.results[same]; ok {
		return found, nil
	}
	found, err := t.feed.reverse(ctx, route, changed)
	if err == nil {
		t.results[same] = found
	}
	return found, err
}

func (f *Feed) reverse(ctx context.Context, route lineage.Route, changed [][]string) (found [][]string, err error) {
	arrays := make([]any, len(route.Columns))
	for i := range arrays {
		column := make([]string, len(changed))
		for j, row := range changed {
			column[j] = row[i]
		}
		arrays[i] = column
	}
	err = f.transact(ctx, func(b *pgx.Batch) {
		// Every dataset waits for this query. With row_security off, a policy fails it and so cannot hide a key.
		b.Queue("select set_config('statement_timeout', '2s', true), set_config('row_security', 'off', true)")
		b.Queue(fmt.Sprintf("%s limit %d", route.SQL, maxKeys+1), arrays...).Query(func(rows pgx.Rows) error {
			for rows.Next() {
				parts := make([]string, len(route.Parts))
				for i, text := range rows.RawValues() {
					parts[i] = string(text)
				}
				found = append(found, parts)
			}
			return rows.Err()
		})
	})
	return found, err
}
