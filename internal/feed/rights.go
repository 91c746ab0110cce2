package feed

import (
	"context"
	"fmt"

	"github.com/everwarm/everwarm/internal/pgsql"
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
