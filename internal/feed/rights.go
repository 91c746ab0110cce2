package feed

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/spec"
)

// missingGrants selects the statements that would give this role what a consumer needs on the schema $1.
const missingGrants = `
	select coalesce(string_agg(format('GRANT %s TO %I;', missing, current_user), ' '), '') from (
		select format('USAGE ON SCHEMA %s', to_regnamespace($1::text)) where not has_schema_privilege(to_regnamespace($1::text), 'USAGE')
		union all
		select format('%s ON %s', privilege, c.oid::regclass)
		from (values ('outbox', '{SELECT,UPDATE,DELETE}'::text[]), ('datasets', '{SELECT,INSERT,UPDATE}')) as needs(name, privileges)
		join pg_class c on c.relname = name and c.relnamespace = to_regnamespace($1::text), unnest(privileges) as privilege
		where not has_table_privilege(c.oid, privilege)) as grants(missing)`

// CheckRights fails if the feed is installed and this role could not drain it.
// The error wraps dataset.ErrUnavailable if Postgres gave no verdict.
func CheckRights(ctx context.Context, f *Feed) error {
	var grants string
	if err := f.queryRow(ctx, []any{&grants}, missingGrants, f.schema); err != nil || grants == "" {
		return pgsql.Classify(ctx, err)
	}
	return fmt.Errorf("this role cannot drain the change feed; run %s", grants)
}

// HiddenTables warns of each table of d whose values the triggers do not log, since the outbox lacks the row-level security that it has.
func HiddenTables(ctx context.Context, f *Feed, d *spec.Dataset) (findings []Finding, err error) {
	p, err := f.installedPlan(ctx, d)
	if err != nil {
		return nil, err
	}
	var tables []string
	err = f.queryRow(ctx, []any{&tables}, `
		with recursive tree(name, oid) as (
			select name, to_regclass(name)::oid from unnest($1::text[]) as name
			union select name, inhrelid from pg_inherits join tree on inhparent = tree.oid)
		select array(select distinct name from tree join pg_class using (oid)
			where relrowsecurity and not (select relrowsecurity from pg_class where oid = to_regclass($2::text)) order by 1)`,
		slices.Sorted(maps.Keys(p.Triggers)), f.schema+".outbox")
	for _, table := range tables {
		findings = append(findings, Finding{table, "for now a change marks every key stale, since the table has row-level security " +
			"and the outbox has none; run `refresher feed install`, and if that does not help, install the feed anew as the table's owner", true})
	}
	return findings, pgsql.Classify(ctx, err)
}
