package feed

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/spec"
)

// Check fails with ErrNotInstalled unless the triggers see every change that d needs.
func (f *Feed) Check(ctx context.Context, d *spec.Dataset) error {
	_, _, err := f.verify(ctx, d)
	return err
}

// verify returns a plan that fits the dataset and the database as they are now,
// and that the installed triggers serve. It fits for as long as its stamp stays as in seen.
//
// That is the installed plan, unless a migration or a new query has outdated it.
// Most such changes need nothing new of the triggers, so a new plan is tried.
func (f *Feed) verify(ctx context.Context, d *spec.Dataset) (p *plan, seen catalog, err error) {
	if p, err = f.installedPlan(ctx, d.Name); err != nil {
		return nil, nil, err
	}
	for range 3 {
		// The stamp is taken first, so any change after the checks below alters it.
		var now catalog
		err := f.transact(ctx, pollSettings, func(b *pgx.Batch) { now = f.queueCatalog(b, p) })
		if err != nil {
			return nil, nil, pgsql.Classify(ctx, err)
		}
		outdated, err := f.outdated(ctx, d, p)
		if err != nil {
			return nil, nil, err
		}
		if outdated == "" {
			return p, now, f.checkTriggers(ctx, d.Name, p, now)
		}
		if p, err = f.makePlan(ctx, d); isRefusal(err) || isBadQuery(err) {
			return nil, nil, notInstalled(d.Name, fmt.Sprintf("%s (%v)", outdated, err))
		} else if err != nil {
			return nil, nil, err
		}
	}
	return nil, nil, fmt.Errorf("dataset %q: the definitions of its tables keep changing", d.Name)
}

// outdated says why a plan no longer fits, or returns "".
func (f *Feed) outdated(ctx context.Context, d *spec.Dataset, p *plan) (string, error) {
	if p.Definition != definition(d) {
		return "it was installed with other queries or another watch", nil
	}
	var digests map[string]string
	if err := f.transact(ctx, usualSettings, func(b *pgx.Batch) { digests = queueDigests(b, p.Relations, p.Functions) }); err != nil {
		return "", pgsql.Classify(ctx, err)
	}
	for _, name := range slices.Sorted(maps.Keys(digests)) {
		if digests[name] != p.Digests[name] {
			return name + " has changed", nil
		}
	}
	return "", nil
}

// checkTriggers fails unless the triggers fire, and log all that the plan needs.
func (f *Feed) checkTriggers(ctx context.Context, name string, p *plan, now catalog) error {
	installed, err := f.installedPlan(ctx, name)
	if err != nil {
		return err
	}
	for i, s := range p.Sources {
		has := installed.Triggers[s.Table]
		if has == nil || !now[s.Table].whole {
			return notInstalled(name, "a trigger on "+s.Table+" is missing or disabled, or is not set to ALWAYS, which takes the table's owner")
		}
		p.Sources[i].AnyColumn = s.AnyColumn || !containsAll(has.Compared, s.Reads)
		if p.Sources[i].AnyColumn && !has.AnyColumn || !containsAll(has.Logged, p.Triggers[s.Table].Logged) {
			return notInstalled(name, "the triggers on "+s.Table+" were made for other columns")
		}
	}
	return nil
}

func containsAll(have, want []string) bool {
	return !slices.ContainsFunc(want, func(name string) bool { return !slices.Contains(have, name) })
}

// heldFormat returns the comment on the feed's schema, or "" if there is none.
func (f *Feed) heldFormat(ctx context.Context) (held string, err error) {
	err = f.queryRow(ctx, []any{&held}, "select coalesce(obj_description(to_regnamespace($1), 'pg_namespace'), '')", f.schema)
	return held, pgsql.Classify(ctx, err)
}

func (f *Feed) installedPlan(ctx context.Context, name string) (*plan, error) {
	if held, err := f.heldFormat(ctx); err != nil {
		return nil, err
	} else if held != format {
		return nil, notInstalled(name, fmt.Sprintf("schema %s does not hold %q", f.schema, format))
	}
	var stored *string
	if err := f.queryRow(ctx, []any{&stored}, "select "+f.schema+".plans() ->> $1::text", name); err != nil {
		return nil, feedError(ctx, name, err)
	} else if stored == nil {
		return nil, notInstalled(name, "the outbox does not know the dataset")
	}
	p := new(plan)
	return p, json.Unmarshal([]byte(*stored), p)
}
