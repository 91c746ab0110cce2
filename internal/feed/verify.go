package feed

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/spec"
)

// Check fails with ErrNotInstalled unless the triggers see every change that d needs, or verifyOrRestore can make them.
func (f *Feed) Check(ctx context.Context, d *spec.Dataset) error {
	_, _, err := f.verifyOrRestore(ctx, d, "")
	return err
}

// verify returns a plan that fits the dataset and the database as they are now,
// and that the installed triggers serve. It fits for as long as its stamp stays as in seen.
//
// That is the installed plan, unless a migration or a new query has outdated it.
// Most such changes need nothing new of the triggers, so a new plan is tried.
func (f *Feed) verify(ctx context.Context, d *spec.Dataset) (p *plan, seen catalog, err error) {
	if err := f.checkOrigin(ctx, d); err != nil {
		return nil, nil, err
	}
	if p, err = f.installedPlan(ctx, d); err != nil {
		return nil, nil, err
	}
	for range 3 {
		// The stamp is taken first, so any change after the checks below alters it.
		var now catalog
		err := f.transact(ctx, ownSettings, func(b *pgx.Batch) { now = f.queueCatalog(b, p) })
		if err != nil {
			return nil, nil, pgsql.Classify(ctx, err)
		}
		outdated, err := f.outdated(ctx, d, p)
		if err != nil {
			return nil, nil, err
		}
		if outdated == "" {
			return p, now, f.checkTriggers(ctx, d, p, now)
		}
		if p, err = f.makePlan(ctx, d); isRefusal(err) || pgsql.IsBadQuery(err) {
			return nil, nil, notInstalled(d.Name, fmt.Sprintf("%s (%v)", outdated, err))
		} else if err != nil {
			return nil, nil, err
		}
	}
	return nil, nil, fmt.Errorf("dataset %q: the definitions of its tables keep changing", d.Name)
}

// checkOrigin fails with ErrNotInstalled if a dataset is known to load from other tables than the feed would watch.
func (f *Feed) checkOrigin(ctx context.Context, d *spec.Dataset) error {
	if d.Origin == nil {
		return nil
	}
	loaded, err := d.Origin(ctx)
	if err != nil {
		return err
	}
	watched, err := f.Origin(ctx)
	if err == nil && watched != loaded {
		err = fmt.Errorf("dataset %q: %w: it loads from %s, and the feed watches %s; give both the same", d.Name, ErrNotInstalled, loaded, watched)
	}
	return err
}

// outdated says why a plan no longer fits, or returns "".
func (f *Feed) outdated(ctx context.Context, d *spec.Dataset, p *plan) (string, error) {
	if p.Definition != definition(d) {
		return "it was installed with other queries or another watch", nil
	}
	if p.Rules != analysisRules {
		return "it was installed by another release", nil
	}
	var digests map[string]string
	err := f.transact(ctx, analysisSettings, func(b *pgx.Batch) { digests = queueDigests(b, p.Relations, p.Objects) })
	if err != nil {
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
func (f *Feed) checkTriggers(ctx context.Context, d *spec.Dataset, p *plan, now catalog) error {
	installed, err := f.installedPlan(ctx, d)
	if err != nil {
		return err
	}
	for i, s := range p.Sources {
		has := installed.Triggers[s.Table]
		if has == nil || !now[s.Table].whole {
			return notInstalled(d.Name, "a trigger on "+s.Table+" is missing or disabled, or is not set to ALWAYS, which takes the table's owner")
		}
		p.Sources[i].AnyColumn = s.AnyColumn || !containsAll(has.Compared, s.Reads)
		if p.Sources[i].AnyColumn && !has.AnyColumn || !containsAll(has.Logged, p.Triggers[s.Table].Logged) {
			return notInstalled(d.Name, "the triggers on "+s.Table+" were made for other columns")
		}
	}
	return nil
}

func containsAll(have, want []string) bool {
	return !slices.ContainsFunc(want, func(name string) bool { return !slices.Contains(have, name) })
}
