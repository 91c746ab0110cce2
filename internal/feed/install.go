package feed

import (
	"context"
	_ "embed"
	"fmt"
	"strings"

	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// format is the comment on a feed's schema. It gives the version of outbox.sql,
// and tells the schema from a user's own.
const format = "everwarm change feed, format 1"

//go:embed outbox.sql
var outboxSQL string

// SQL returns the statement that Install runs, for a migration tool. It reads
// the watched tables from the catalog and changes nothing.
func (f *Feed) SQL(ctx context.Context, datasets []*dataset.Dataset) (string, error) {
	var b strings.Builder
	fmt.Fprintf(&b, "declare\n\tunwanted regprocedure;\nbegin\n%s\nif to_regnamespace(%s) is null then\n%send if;\n", f.lockAndVerify(), pgsql.Literal(f.schema),
		strings.NewReplacer("{schema}", f.schema, "{format}", pgsql.Literal(format)).Replace(outboxSQL))
	for _, d := range datasets {
		watches, err := f.resolve(ctx, d)
		if err != nil {
			return "", err
		}
		wanted := make([]string, len(watches))
		for i, w := range watches {
			wanted[i] = w.name()
		}
		fmt.Fprintf(&b, `
-- Dataset %q
for unwanted in select oid from pg_proc
	where pronamespace = to_regnamespace(%s) and starts_with(proname, '%s') and proname <> all ('{%s}')
loop
	execute format('drop function %%s cascade', unwanted);
end loop;
`, d.Name, pgsql.Literal(f.schema), functionPrefix(d.Name), strings.Join(wanted, ","))
		register := "insert into %s.datasets (name) values (%s) on conflict do nothing;\n"
		if len(watches) == 0 {
			register = "delete from %[1]s.datasets where name = %[2]s;\ndelete from %[1]s.outbox where dataset = %[2]s;\n"
		}
		fmt.Fprintf(&b, register, f.schema, pgsql.Literal(d.Name))
		for _, w := range watches {
			b.WriteString(w.install())
		}
	}
	return "do " + pgsql.DollarQuoted(b.String()+"end") + ";\n", nil
}

// Install makes the triggers of these datasets match their Watch, in one
// transaction. Triggers that are already right, and those of other datasets,
// are left alone.
func (f *Feed) Install(ctx context.Context, datasets []*dataset.Dataset) error {
	statement, err := f.SQL(ctx, datasets)
	if err != nil {
		return err
	}
	return f.alter(ctx, "install", statement)
}

// Uninstall removes this deployment's triggers and its outbox, if it has any.
func (f *Feed) Uninstall(ctx context.Context) error {
	return f.alter(ctx, "uninstall", "do "+pgsql.DollarQuoted(fmt.Sprintf("begin\n%sdrop schema if exists %s cascade;\nend", f.lockAndVerify(), f.schema)))
}

// lockAndVerify returns PL/pgSQL that waits for other installs, and refuses a schema that is not ours.
func (f *Feed) lockAndVerify() string {
	return fmt.Sprintf(`perform pg_advisory_xact_lock(hashtext(%[1]s));
if to_regnamespace(%[1]s) is not null
	and obj_description(to_regnamespace(%[1]s), 'pg_namespace') is distinct from %[2]s then
	raise 'schema %% exists and does not hold "%%"', %[1]s, %[2]s;
end if;
`, pgsql.Literal(f.schema), pgsql.Literal(format))
}

// alter runs DDL. It does not wait long for a table's lock, because the
// application's queries would wait behind it.
func (f *Feed) alter(ctx context.Context, action, statement string) error {
	const lockNotAvailable = "55P03"
	_, err := f.db.Exec(ctx, "set local lock_timeout = '5s'; "+statement)
	if pgsql.SQLState(err) == lockNotAvailable {
		return fmt.Errorf("%s the change feed: a long transaction holds a watched table, so nothing was changed; try again: %w", action, err)
	} else if err != nil {
		return fmt.Errorf("%s the change feed: %w", action, err)
	}
	return nil
}
