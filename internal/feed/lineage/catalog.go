package lineage

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/everwarm/everwarm/internal/feed/nodetree"
)

type node = nodetree.Node

// catalog looks up the OIDs in a query tree. After an error it returns empty
// results and keeps the error, so its callers need not check each step.
type catalog struct {
	ctx  context.Context
	tx   pgx.Tx
	err  error
	rows map[lookupKey]any // what lookup has found
}

type lookupKey struct {
	query string
	oid   int
}

// lookup returns the row of a query for one OID, whose columns are named as T's fields.
func lookup[T any](c *catalog, oid int, query string) *T {
	key := lookupKey{query, oid}
	if c.rows[key] == nil {
		c.rows[key] = new(T)
		var row string
		c.scan(&row, "select coalesce((select to_json(found)::text from ("+query+") as found), '{}')", int64(max(oid, 0)))
		if c.err == nil {
			c.err = json.Unmarshal([]byte(row), c.rows[key])
		}
	}
	return c.rows[key].(*T)
}

func (c *catalog) scan(into any, query string, args ...any) {
	if c.err == nil {
		c.err = c.tx.QueryRow(c.ctx, query, args...).Scan(into)
	}
}

func (c *catalog) parse(text string) (tree *node) {
	if c.err == nil {
		tree, c.err = nodetree.Parse(text)
	}
	return tree
}

// temporaryView has Postgres parse a query, and returns its tree.
func (c *catalog) temporaryView(query string) *node {
	conn := c.tx.Conn().PgConn()
	// The extended protocol refuses a second statement.
	if c.err = conn.ExecParams(c.ctx, "create temporary view everwarm_lineage as "+query, nil, nil, nil, nil).Read().Err; c.err != nil {
		return nil
	}
	// Preparing expands views and policies, and so locks every relation that the query reads.
	_, c.err = conn.Prepare(c.ctx, "", "table pg_temp.everwarm_lineage", nil)
	var oid int
	c.scan(&oid, "select to_regclass('pg_temp.everwarm_lineage')::oid::bigint")
	return c.viewQuery(c.relation(oid))
}

func (c *catalog) viewQuery(view *relation) *node {
	if queries := c.parse(view.Query).Children(); len(queries) == 1 && queries[0].Kind() == "QUERY" {
		return queries[0]
	}
	if c.err == nil {
		c.err = fmt.Errorf("view %s has no query that this version can read", view.Name)
	}
	return nil
}

// lockedRelations returns the user's relations that this transaction has locked.
func (c *catalog) lockedRelations() (oids []int) {
	c.scan(&oids, `select array(select distinct c.oid::bigint from pg_locks l join pg_class c on c.oid = l.relation
		where l.pid = pg_backend_pid() and c.relkind in ('r', 'p', 'v', 'f', 'm') and c.oid >= 16384 and c.relpersistence <> 't' order by 1)`)
	return oids
}

type relation struct {
	Name      string
	Watchable bool   // it is a user's table, and so are its partitions and children
	Query     string // of a view
	Columns   []*column
	Policies  []string // the trees of its row security policies
	Filtered  bool     // the policies apply to the current role
}

type column struct {
	Number, Type, Collation int
	Name                    string
	Virtual                 string // the tree of a generated column that is not stored
}

func (c *catalog) relation(oid int) *relation {
	return lookup[relation](c, oid, `
		select format('%s.%I', relnamespace::regnamespace, relname) as name,
			c.oid >= 16384 and (
				with recursive tree(oid) as (select c.oid union select inhrelid from pg_inherits join tree on inhparent = tree.oid)
				select bool_and(relkind in ('r', 'p')) from tree join pg_class using (oid)) as watchable,
			(select ev_action::text from pg_rewrite where ev_class = c.oid and ev_type = '1' and relkind = 'v') as query,
			(select json_agg(json_build_object('number', attnum, 'name', attname, 'type', atttypid::bigint, 'collation', attcollation::bigint,
					'virtual', (select adbin::text from pg_attrdef where adrelid = attrelid and adnum = attnum and attgenerated = 'v')))
				from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped) as columns,
			array(select polqual::text from pg_policy
				where polrelid = c.oid and relrowsecurity and polcmd in ('r', '*') and polqual is not null order by polname) as policies,
			row_security_active(c.oid) as filtered
		from pg_class c where oid = $1::bigint`)
}

// column returns nil for a system column or the whole row.
func (r *relation) column(number int) *column {
	if at := slices.IndexFunc(r.Columns, func(c *column) bool { return c.Number == number }); at >= 0 {
		return r.Columns[at]
	}
	return nil
}

type function struct {
	Name, Qualified                      string
	BuiltIn, Strict, Immutable, Volatile bool
	Arguments                            int
}

// An aggregate always counts as immutable, so its support functions decide.
func (c *catalog) function(oid int) *function {
	return lookup[function](c, oid, `
		select proname as name, format('%s.%I', pronamespace::regnamespace, proname) as qualified,
			oid < 16384 as builtin, proisstrict and not proretset as strict, provolatile = 'v' as volatile, pronargs as arguments,
			provolatile = 'i' and not exists (
				select from pg_aggregate join pg_proc support on support.oid in (aggtransfn, aggfinalfn)
				where aggfnoid = p.oid and support.provolatile <> 'i' and support.oid >= 16384) as immutable
		from pg_proc p where oid = $1::bigint`)
}

// opaque reports whether the function may read tables that the query does not name.
func (f *function) opaque() bool {
	if f.BuiltIn {
		return !f.Immutable && regexp.MustCompile(`_to_xml|^ts_stat$|^ts_rewrite$|^lo_get$|^(next|curr|last)val$`).MatchString(f.Name)
	}
	return !f.Immutable
}

func (f *function) readsClock() bool {
	clocks := []string{"now", "transaction_timestamp", "statement_timestamp"}
	return f.BuiltIn && (f.Volatile || slices.Contains(clocks, f.Name) || f.Name == "age" && f.Arguments == 1)
}

// repeatable reports whether a reverse query gets the same result from the function as the query did.
func (f *function) repeatable() bool {
	// These depend only on the time zone and the date style, which both queries fix.
	zoned := []string{"date", "timestamp", "timestamptz", "date_trunc", "date_part", "extract", "to_char", "timezone"}
	return f.Strict && (f.Immutable || f.BuiltIn && slices.Contains(zoned, f.Name))
}

type operator struct {
	SQL      string
	Equality bool
	Left     int // the type of its left operand
}

func (c *catalog) operator(oid int) *operator {
	return lookup[operator](c, oid, `
		select format('operator(%s.%s)', oprnamespace::regnamespace, oprname) as sql, oprleft::bigint as left,
			oprname = '=' and (oprcanmerge or oprcanhash) and (select proisstrict from pg_proc where oid = oprcode) as equality
		from pg_operator where oid = $1::bigint`)
}

type dataType struct {
	OID, Base int
	Name      string
	Category  string // pg_type.typcategory
}

// baseType returns a type, or what a domain stands for.
func (c *catalog) baseType(oid int) *dataType {
	t := lookup[dataType](c, oid, `
		select oid::bigint, typbasetype::bigint as base, format('%s.%I', typnamespace::regnamespace, typname) as name, typcategory as category
		from pg_type where oid = $1::bigint`)
	if t.Base != 0 {
		return c.baseType(t.Base)
	}
	return t
}

func (t *dataType) is(oids ...int) bool { return slices.Contains(oids, t.OID) }
func (t *dataType) isInteger() bool     { return t.is(pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID) }
func (t *dataType) isText() bool        { return t.is(pgtype.TextOID, pgtype.VarcharOID) }

// exact reports whether equal values of the type always print alike, as 1.0 and 1.00 do not.
func (t *dataType) exact() bool {
	const anyEnum = 3500
	return t.isInteger() || t.isText() || t.Category == "E" ||
		t.is(anyEnum, pgtype.BoolOID, pgtype.UUIDOID, pgtype.DateOID, pgtype.TimestampOID, pgtype.TimestamptzOID)
}

// loggable reports whether a value is the same after a trigger has printed it and a reverse query has read it.
func (t *dataType) loggable() bool {
	const money = 790
	return slices.Contains([]string{"B", "D", "E", "I", "N", "S", "U"}, t.Category) && !t.is(money)
}

type collation struct {
	Name             string // empty for the default
	Nondeterministic bool
}

func (c *catalog) collation(oid int) *collation {
	return lookup[collation](c, oid, `
		select format('%s.%I', collnamespace::regnamespace, collname) as name, not collisdeterministic as nondeterministic
		from pg_collation where oid = $1::bigint and collname <> 'default'`)
}
