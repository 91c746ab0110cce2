package feed

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/feed/lineage"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/spec/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// table is a table that a setting names, as the catalog has it.
type table struct {
	Name      string // quoted, with its schema
	Watchable bool
	Columns   []tableColumn
}

type tableColumn struct {
	Name, Type, Category string
	Ambiguous            bool // equal values may be spelled differently, or as the writer's settings say
	Computed             bool // a trigger cannot log the text that a cast would give
}

// findTable returns nil if there is no such table.
func findTable(ctx context.Context, conn *pgx.Conn, name string) (found *table, err error) {
	const syntaxError, invalidName = "42601", "42602"
	var oid *int64
	err = conn.QueryRow(ctx, "select pg_catalog.to_regclass($1)::pg_catalog.oid::bigint", name).Scan(&oid)
	if state := pgsql.SQLState(err); state == syntaxError || state == invalidName {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var text string
	err = inCatalog(ctx, conn, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, `
			select coalesce((select json_build_object('Name', format('%s.%I', relnamespace::regnamespace, relname), 'Watchable', relkind in ('r', 'p'), 'Columns', (
				select json_agg(json_build_object('Name', attname, 'Category', typcategory, 'Type', format('%s.%I', typnamespace::regnamespace, typname),
					'Ambiguous', proname in ('bpcharout', 'citextout', 'interval_out') or provolatile <> 'i' and typcategory not in ('D', 'E')
						or exists (select from pg_collation where oid = attcollation and not collisdeterministic),
					'Computed', attgenerated = 'v' or typcategory in ('B', 'I')))
				from pg_attribute join pg_type t on t.oid = atttypid join pg_proc p on p.oid = typoutput where attrelid = c.oid and attnum > 0))::text
			from pg_class c where oid = $1::bigint and relkind in ('r', 'p', 'f', 'm', 'S')), 'null')`, oid).Scan(&text)
	})
	if err == nil {
		err = json.Unmarshal([]byte(text), &found)
	}
	return found, err
}

// keyColumn returns the column that a listed entry names for a part of the key.
func (t *table) keyColumn(name string, key cachekey.Shape, part int) (tableColumn, error) {
	at := slices.IndexFunc(t.Columns, func(c tableColumn) bool { return c.Name == name || pgsql.Identifier(c.Name) == name })
	if at < 0 {
		at = slices.IndexFunc(t.Columns, func(c tableColumn) bool { return c.Name == strings.ToLower(name) })
	}
	if at < 0 {
		return tableColumn{}, fmt.Errorf("has no column %q", name)
	}
	c := t.Columns[at]
	if c.Category != pgsql.TextCategory && !pgsql.Holds(c.Category, key[part]) {
		return c, fmt.Errorf("has %q as %s, and part %d of the key (%s) is %s", name, c.Type, part+1, key, key[part].Type)
	}
	return c, nil
}

// addListed adds an entry of the dataset's Watch, whose columns are the key's parts.
func (p *planner) addListed(ctx context.Context, entry dataset.Watch) error {
	key := p.dataset.Key
	t, err := findTable(ctx, p.conn, entry.Table)
	switch {
	case err != nil:
		return err
	case t == nil || !t.Watchable:
		return setting.Refuse("Watch", "%s is not a table in this database", entry.Table)
	case len(entry.Key) != len(key):
		return setting.Refuse("Watch", "%s needs one column for each part of the key (%s)", entry.Table, key)
	}
	var route lineage.Route
	var selected []string
	computed := false
	for part, name := range entry.Key {
		c, err := t.keyColumn(name, key, part)
		if err != nil {
			return setting.Refuse("Watch", "%s %v", entry.Table, err)
		}
		if c.Ambiguous && key[part].Type == cachekey.Text {
			p.noteAmbiguous(part)
			selected = append(selected, "null")
			continue
		}
		route.Parts, route.Columns = append(route.Parts, part), append(route.Columns, c.Name)
		selected, computed = append(selected, pgsql.Identifier(c.Name)), computed || c.Computed
	}
	s := lineage.Source{Table: t.Name, AnyColumn: true}
	if computed {
		read, err := p.analyze(ctx, pgsql.SQL{Key: key, Keys: "select " + strings.Join(selected, ", ") + " from " + t.Name}.Membership())
		if err != nil {
			return err
		}
		s.Routes = read.Sources[0].Routes
	} else if len(route.Parts) > 0 {
		s.Routes = []lineage.Route{route}
	}
	p.Sources = append(p.Sources, source{s, fromList})
	return inCatalog(ctx, p.conn, func(tx pgx.Tx) error { return p.dependOn(ctx, tx, []string{t.Name}, nil) })
}
