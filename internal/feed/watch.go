package feed

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// watch is a dataset.Watch as found in the catalog. It becomes one function and four triggers.
type watch struct {
	schema  string // the feed's, quoted
	dataset string
	table   string // quoted, with its schema
	columns []watchedColumn
	// perRow is set in a tree of tables, where a statement trigger would miss
	// the writes that name another table of the tree.
	perRow bool
}

type watchedColumn struct{ Name, Type, Category string }

// resolve returns d's watches without repeats, in an order that does not
// depend on d's. A table or column that is wrong gives a *setting.Error.
func (f *Feed) resolve(ctx context.Context, d *dataset.Dataset) ([]watch, error) {
	watches := make([]watch, len(d.Watch))
	for i, wanted := range d.Watch {
		watches[i] = watch{schema: f.schema, dataset: d.Name}
		problem, err := watches[i].lookup(ctx, f, d.Key, wanted)
		if err != nil {
			return nil, pgsql.Classify(ctx, err)
		}
		if problem != "" {
			return nil, fmt.Errorf("dataset %q: %w", d.Name, &setting.Error{Setting: "Watch", Problem: wanted.Table + " " + problem})
		}
	}
	slices.SortFunc(watches, func(a, b watch) int { return strings.Compare(a.name(), b.name()) })
	return slices.CompactFunc(watches, func(a, b watch) bool { return a.name() == b.name() }), nil
}

func (w *watch) lookup(ctx context.Context, f *Feed, key cachekey.Shape, wanted dataset.Watch) (problem string, err error) {
	const syntaxError, invalidName = "42601", "42602"
	var columns []watchedColumn
	err = f.db.QueryRow(ctx, `
		select format('%s.%I', relnamespace::regnamespace, relname),
			relkind = 'p' or exists (select from pg_inherits where inhrelid = c.oid),
			(select json_agg(json_build_object('Name', attname, 'Category', typcategory,
					'Type', format('%s.%I', typnamespace::regnamespace, typname)))
				from pg_attribute join pg_type t on t.oid = atttypid where attrelid = c.oid and attnum > 0)
		from pg_class c where oid = to_regclass($1) and relkind in ('r', 'p')`, wanted.Table).Scan(&w.table, &w.perRow, &columns)
	switch state := pgsql.SQLState(err); {
	case errors.Is(err, pgx.ErrNoRows), state == syntaxError, state == invalidName:
		return "is not a table in this database", nil
	case err != nil:
		return "", err
	case len(wanted.Key) != len(key):
		return fmt.Sprintf("needs one column for each part of the key (%s)", key), nil
	}
	for i, name := range wanted.Key {
		at := slices.IndexFunc(columns, func(c watchedColumn) bool { return c.Name == name || pgsql.Identifier(c.Name) == name })
		if at < 0 {
			at = slices.IndexFunc(columns, func(c watchedColumn) bool { return c.Name == strings.ToLower(name) })
		}
		if at < 0 {
			return fmt.Sprintf("has no column %q", name), nil
		}
		if c := columns[at]; c.Category != pgsql.TextCategory && !pgsql.Holds(c.Category, key[i]) {
			return fmt.Sprintf("has %q as %s, and part %d of the key (%s) is %s", name, c.Type, i+1, key, key[i].Type), nil
		}
		w.columns = append(w.columns, columns[at])
	}
	return "", nil
}

func digest(texts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(texts, "\x00")))
	return fmt.Sprintf("%x", sum[:8])
}

// functionPrefix starts the name of each of a dataset's trigger functions.
func functionPrefix(name string) string { return "watch_" + digest(name) + "_" }

// name is the function's name. It covers the code, so a function that exists is up to date.
func (w watch) name() string { return functionPrefix(w.dataset) + digest(w.table, w.code()) }

func (w watch) function() string { return w.schema + "." + w.name() + "()" }

// stampQuery returns a query that has a row only if the triggers are whole and
// enabled, on the partitions too. ALTER TABLE's ENABLE TRIGGER changes xmin.
func (w watch) stampQuery() string {
	return fmt.Sprintf(`select string_agg(oid || '.' || xmin, ' ' order by oid) filter (where tgparentid = 0) from pg_trigger
	where tgfoid = to_regprocedure(%s)
	having count(*) filter (where tgrelid = to_regclass(%s)) = 4 and bool_and(tgenabled in ('O', 'A'))`, pgsql.Literal(w.function()), pgsql.Literal(w.table))
}

// code returns the trigger function's body. A NULL key in the outbox stands for
// every key. That is also what a write adds after a migration has changed a key
// column, because failing would take the application down.
func (w watch) code() string {
	lost := "tg_op = 'TRUNCATE'"
	for _, c := range w.columns {
		sameType := ""
		if w.perRow {
			// PL/pgSQL fails if a field of NEW changes its type during a session.
			sameType = " and atttypid = to_regtype(" + pgsql.Literal(c.Type) + ")"
		}
		lost += fmt.Sprintf("\n\t\tor not exists (select from pg_attribute where attrelid = tg_relid and attname = %s%s)", pgsql.Literal(c.Name), sameType)
	}
	insert := "insert into " + w.schema + ".outbox (dataset, key)"
	return fmt.Sprintf(`begin
	if %[1]s then
		%[2]s values (%[3]s, null);
	elsif tg_op = 'INSERT' then
		%[2]s select distinct %[4]s;
	elsif tg_op = 'DELETE' then
		%[2]s select distinct %[5]s;
	else
		%[2]s select %[4]s
		union select %[5]s;
	end if;
	return null;
end`, lost, insert, pgsql.Literal(w.dataset), w.selection("new"), w.selection("old"))
}

// selection returns what follows SELECT to list the keys of the old or new rows.
func (w watch) selection(side string) string {
	row, from := side, ""
	if !w.perRow {
		row, from = "r", " from "+side+"_rows as r"
	}
	parts, size := make([]string, len(w.columns)), "0"
	for i, c := range w.columns {
		parts[i] = row + "." + pgsql.Identifier(c.Name) + "::text"
		size += " + octet_length(" + parts[i] + ")"
	}
	// The size of a key with a NULL is NULL, so it is left out like one that is too long.
	return fmt.Sprintf(`%s::text, array[%s]::text[] collate "C"%s where %s <= %d`, pgsql.Literal(w.dataset), strings.Join(parts, ", "), from, size, cachekey.MaxBytes)
}

// install returns PL/pgSQL that creates the triggers, unless they are whole.
func (w watch) install() string {
	var b strings.Builder
	fmt.Fprintf(&b, `if not exists (%s) then
drop function if exists %[2]s cascade;
create function %[2]s returns trigger language plpgsql security definer
set search_path = pg_catalog, pg_temp set datestyle = 'ISO' set timezone = 'UTC' set jit = off as %[3]s;
`, w.stampQuery(), w.function(), pgsql.DollarQuoted(w.code()))
	for _, trigger := range []struct{ event, tables string }{
		{"insert", "new table as new_rows"},
		{"update", "old table as old_rows new table as new_rows"},
		{"delete", "old table as old_rows"},
		{"truncate", ""},
	} {
		level := "for each statement"
		if trigger.tables != "" && w.perRow {
			level = "for each row"
		} else if trigger.tables != "" {
			level = "referencing " + trigger.tables + " " + level
		}
		fmt.Fprintf(&b, "create trigger everwarm_%s_%s after %[2]s on %s\n\t%s execute function %s;\n",
			digest(w.function()), trigger.event, w.table, level, w.function())
	}
	return b.String() + "end if;\n"
}
