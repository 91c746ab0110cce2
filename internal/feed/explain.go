package feed

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/feed/lineage"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/internal/spec"
)

// Finding is one line of a report on a dataset.
type Finding struct {
	Subject string // a table, "bloom" or "key"
	Detail  string
	Warning bool
}

// Explain says how a change to each table reaches d's keys, and warns of what
// makes that slow or coarse. It fails as Check does.
func Explain(ctx context.Context, f *Feed, d *spec.Dataset) ([]Finding, error) {
	p, _, err := f.verify(ctx, d)
	if err != nil {
		return nil, err
	}
	var findings []Finding
	for _, s := range p.Sources {
		if s.Origin != fromKeys || p.keepsFilter(d) {
			warnings, err := f.warnings(ctx, s)
			if err != nil {
				return nil, pgsql.Classify(ctx, err)
			}
			findings = append(append(findings, describe(d, s)), warnings...)
			if s.Materialized != "" && s.reachesMembers(d) {
				findings = append(findings, Finding{s.Table, "the query for one member runs all of " + s.Materialized + "; write WITH " + s.Materialized + " AS NOT MATERIALIZED", true})
			}
		}
	}
	for _, name := range p.Unseen {
		findings = append(findings, Finding{name, "changes behind it are not seen, unless watch lists their tables", true})
	}
	for _, name := range p.Trusted {
		findings = append(findings, Finding{name + "()", "it is trusted to read no table, since its body cannot be followed; if it does, watch must list the table", true})
	}
	if err := unsafeFilter(p.filterProblem(d)); err != nil {
		findings = append(findings, Finding{"bloom", err.Error(), true})
	}
	var distinct []Finding
	for _, finding := range findings {
		if !slices.Contains(distinct, finding) {
			distinct = append(distinct, finding)
		}
	}
	return distinct, nil
}

func describe(d *spec.Dataset, s source) Finding {
	precise, coarse := "refreshes keys", "marks every key stale"
	if s.Origin == fromKeys {
		precise, coarse = "adds keys to the filter", "turns the filter off until it is rebuilt"
	}
	if d.Boards != nil && s.Origin != fromKeys {
		if !s.reachesMembers(d) {
			return Finding{s.Table, "a change has whole boards built again, since no equality links the table to the member", true}
		}
		precise = "moves members"
	} else if len(d.Key) == 0 {
		return Finding{s.Table, "a change refreshes the value", false}
	}
	if len(s.Routes) == 0 {
		return Finding{s.Table, "a change " + coarse + ", since no equality links the table to the key", true}
	}
	var ways []string
	for _, r := range s.Routes {
		parts := slices.DeleteFunc(slices.Clone(r.Parts), func(part int) bool { return part == len(d.Key) })
		partial := len(parts) < len(d.Key)
		if partial && s.Origin == fromKeys {
			return Finding{s.Table, fmt.Sprintf("a change %s, since the table is linked to only %d of the key's %d parts", coarse, len(r.Parts), len(d.Key)), true}
		}
		way := "by " + strings.Join(r.Columns, ", ")
		if len(r.Via) > 0 {
			way += " through " + strings.Join(r.Via, ", ")
		}
		if partial && len(parts) == 0 {
			way += " (in all cached boards)"
		} else if partial {
			way += " (all cached keys with the same " + partNames(d.Key.Select(parts)) + ")"
		}
		ways = union(ways, way)
	}
	return Finding{s.Table, "a change " + precise + " " + strings.Join(ways, ", and "), false}
}

func partNames(key cachekey.Shape) string {
	names := make([]string, len(key))
	for i, part := range key {
		names[i] = part.Name
	}
	return strings.Join(names, " and ")
}

// warnings finds the reverse queries of a source that this role cannot run, and the indexes that it lacks.
func (f *Feed) warnings(ctx context.Context, s source) (findings []Finding, err error) {
	for _, route := range s.Routes {
		if route.SQL == "" {
			continue
		}
		_, _, err := f.reverse(ctx, route, nil, maxPatience)
		switch {
		case reasonFor(err) == report.Locked:
			findings = append(findings, Finding{s.Table, "a change marks every key for now, since a table on the way to its keys is locked: " + strings.Join(route.Via, ", "), true})
		case pgsql.IsBadQuery(err):
			findings = append(findings, Finding{s.Table, "a change marks every key stale, since this role cannot follow it: " + err.Error(), true})
		case err != nil:
			return nil, err
		}
	}
	advised := false // the index that has just been advised for the query holds the member too
	for _, lookup := range s.Lookups {
		if lookup.OfMember && advised {
			continue
		}
		if s.Origin == fromKeys && !lookup.Reverse {
			continue // The query of keys reads every row anyway.
		}
		indexed, err := f.isIndexed(ctx, lookup)
		if err != nil {
			return nil, err
		}
		advised = !indexed && !lookup.Reverse
		if !indexed {
			findings = append(findings, Finding{lookup.Table, indexAdvice(lookup), true})
		}
	}
	return findings, nil
}

// isIndexed reports whether an index starts with one of the lookup's columns, or with an expression of it.
func (f *Feed) isIndexed(ctx context.Context, lookup lineage.Lookup) (indexed bool, err error) {
	var columns, inExpressions []string
	for _, term := range lookup.Terms {
		if term.Expression == "" {
			columns = append(columns, term.Column)
		} else {
			inExpressions = append(inExpressions, term.Column)
		}
	}
	err = f.queryRow(ctx, []any{&indexed}, `
		select exists (select from pg_index join pg_attribute on attrelid = indrelid where indrelid = to_regclass($1) and indisvalid
			and (attname = any ($2::text[]) and (attnum = indkey[0] or $4 and attnum = any (indkey))
				or attname = any ($3::text[]) and indkey[0] = 0 and strpos(pg_get_indexdef(indexrelid, 1, false), quote_ident(attname)) > 0))`,
		lookup.Table, columns, inExpressions, lookup.OfMember)
	return indexed, err
}

func indexAdvice(lookup lineage.Lookup) string {
	var terms []string
	for _, term := range lookup.Terms {
		if term.Expression == "" {
			terms = append(terms, pgsql.Identifier(term.Column))
		} else {
			terms = append(terms, "("+term.Expression+")")
		}
	}
	who := "the query"
	if lookup.Reverse {
		who = "the way from a change to its keys"
	} else if lookup.OfMember {
		who = "the query for one member"
	}
	return fmt.Sprintf("%s has no index; run CREATE INDEX ON %s (%s)", who, lookup.Table, strings.Join(terms, ", "))
}
