package lineage

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/everwarm/everwarm/internal/feed/nodetree"
)

type node = nodetree.Node

// firstUserOID is above the OID of all that is built in.
const firstUserOID = 16384

// catalog looks up the OIDs in a query tree. After an error it returns empty
// results and keeps the error, so its callers need not check each step.
type catalog struct {
	ctx  context.Context
	tx   pgx.Tx
	err  error
	rows map[lookupKey]any // what lookup has found

	views int // how many temporary ones it has made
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
		row := "{}"
		if oid > 0 {
			c.scan(&row, "select coalesce((select to_json(found)::text from ("+query+") as found), '{}')", int64(oid))
		}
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

// exec runs one statement. The extended protocol refuses a second.
func (c *catalog) exec(statement string, params ...[]byte) {
	if c.err == nil {
		c.err = c.tx.Conn().PgConn().ExecParams(c.ctx, statement, params, nil, nil, nil).Read().Err
	}
}

func (c *catalog) parse(text string) (tree *node) {
	if c.err == nil && text != "" {
		tree, c.err = nodetree.Parse(text)
	}
	return tree
}

// temporaryView has Postgres parse a query, and returns its tree. Names are looked up in
// searchPath, or in the user's path if that is empty. Postgres neither plans nor runs the query.
func (c *catalog) temporaryView(query, searchPath string) *node {
	c.views++
	name := fmt.Sprint("pg_temp.everwarm_lineage_", c.views)
	c.exec("select set_config('search_path', coalesce(nullif($1, ''), current_setting('everwarm.search_path')), true)", append([]byte{}, searchPath...))
	c.exec("create view " + name + " as " + query)
	c.exec("set local search_path = pg_catalog, pg_temp")
	if c.err == nil {
		// Preparing expands views and policies, and so locks every relation that the query reads.
		_, c.err = c.tx.Conn().PgConn().Prepare(c.ctx, "", "table "+name, nil)
	}
	var oid int
	c.scan(&oid, "select to_regclass($1)::oid::bigint", name)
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
	Secured   bool     // row security is enabled
	Reader    int      // the owner of a view that reads its tables with the owner's rights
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
			relrowsecurity as secured,
			case when not exists (select from pg_options_to_table(reloptions)
				where case when option_name = 'security_invoker' then option_value::bool end) then relowner::bigint end as reader
		from pg_class c where oid = $1::bigint`)
}

// filters reports whether a table's policies apply to a role, where 0 stands for the current one.
func (c *catalog) filters(table, role int) (applies bool) {
	c.scan(&applies, `select exists (select from pg_class c, pg_roles r where c.oid = $1::bigint and (r.oid = $2::bigint or $2 = 0 and rolname = current_user)
		and not (rolsuper or rolbypassrls) and (relforcerowsecurity or not pg_has_role(r.oid, relowner, 'usage')))`, int64(table), int64(role))
	return applies
}

// column returns nil for a system column or the whole row.
func (r *relation) column(number int) *column {
	if at := slices.IndexFunc(r.Columns, func(c *column) bool { return c.Number == number }); at >= 0 {
		return r.Columns[at]
	}
	return nil
}

type function struct {
	OID                        int
	Name, Qualified            string
	BuiltIn, Strict, Immutable bool
	ArgumentTypes              []int
	ArgumentNames              []string
	Defaults                   string // the tree of its parameters' defaults
	Support                    []int  // the functions of an aggregate
	OfExtension                bool   // it is an extension's, and is written in C

	Source, Tree string // of a function in SQL, which has one of the two
	SearchPath   string // if it sets its own
	Definer      int    // its owner, if it runs with the owner's rights
	Owner        string
}

// An aggregate of a user's always counts as immutable, so its support functions decide.
func (c *catalog) function(oid int) *function {
	return lookup[function](c, oid, `
		select p.oid::bigint, proname as name, format('%s.%I', pronamespace::regnamespace, proname) as qualified,
			p.oid < 16384 as builtin, proisstrict and not proretset as strict, provolatile = 'i' as immutable,
			proargtypes::oid[]::bigint[] as argumenttypes, proargdefaults::text as defaults,
			array(select name from unnest(proargnames, proargmodes) as a(name, mode) where coalesce(mode, 'i') in ('i', 'b', 'v')) as argumentnames,
			(select array[aggtransfn, aggfinalfn, aggcombinefn, aggserialfn, aggdeserialfn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[]::bigint[]
				from pg_aggregate where aggfnoid = p.oid) as support,
			lanname in ('c', 'internal') and exists (
				select from pg_depend where classid = 'pg_proc'::regclass and objid = p.oid and deptype = 'e') as ofextension,
			case when lanname = 'sql' then prosrc end as source, to_jsonb(p) ->> 'prosqlbody' as tree,
			(select option_value from pg_options_to_table(proconfig) where option_name = 'search_path') as searchpath,
			case when prosecdef then proowner::bigint end as definer, pg_get_userbyid(proowner) as owner
		from pg_proc p join pg_language l on l.oid = prolang where p.oid = $1::bigint`)
}

type operator struct {
	Name, SQL         string
	Function          int
	Left, Right       int // the types of its operands
	BuiltIn, Equality bool
	Groups            bool // it is the equality that GROUP BY and DISTINCT use for its types
}

func (c *catalog) operator(oid int) *operator {
	return lookup[operator](c, oid, `
		select format('%s.%I', oprnamespace::regnamespace, oprname) as name,
			format('operator(%s.%s)', oprnamespace::regnamespace, oprname) as sql, oprcode::oid::bigint as function,
			oprleft::bigint as left, oprright::bigint as right, oid < 16384 as builtin,
			oprname = '=' and (oprcanmerge or oprcanhash) and (select proisstrict from pg_proc where oid = oprcode) as equality,
			oid < 16384 or exists (select from pg_amop join pg_opclass on opcfamily = amopfamily join pg_am am on am.oid = opcmethod
				join pg_type t on t.oid = opcintype
				where amopopr = o.oid and opcdefault and amname in ('btree', 'hash') and t.oid = oprleft and typtype <> 'd') as groups
		from pg_operator o where oid = $1::bigint`)
}

// Some values of pg_type.typcategory.
const (
	arrayType     = "A"
	compositeType = "C"
	dateType      = "D"
	enumType      = "E"
	pseudoType    = "P"
)

type dataType struct {
	OID, Base     int
	Name          string
	Category      string
	Input, Output int   // its functions
	Parts         []int // the types that its values are made of, or that a domain stands for
	JSONCasts     []int // the functions that to_json and its like may call for it
	OwnCast       bool  // a user's function casts text to it, and need not read the text as Input does
}

func (c *catalog) dataType(oid int) *dataType {
	return lookup[dataType](c, oid, `
		select oid::bigint, typbasetype::bigint as base, format('%s.%I', typnamespace::regnamespace, typname) as name,
			typcategory as category, typinput::oid::bigint as input, typoutput::oid::bigint as output,
			array(select part::bigint from (
				select typbasetype union select typelem where typoutput = 'array_out'::regproc
				union select atttypid from pg_attribute where attrelid = typrelid and attnum > 0
				union select rngsubtype from pg_range r where t.oid::text in (rngtypid::text, to_jsonb(r) ->> 'rngmultitypid')) as parts(part)
				where part <> 0) as parts,
			array(select castfunc::bigint from pg_cast where castsource = t.oid and casttarget in ('json'::regtype, 'jsonb'::regtype)) as jsoncasts,
			exists (select from pg_cast join pg_proc p on p.oid = castfunc join pg_language l on l.oid = prolang
				where castsource = 'text'::regtype and casttarget = t.oid and lanname not in ('c', 'internal') and p.oid >= 16384) as owncast
		from pg_type t where oid = $1::bigint`)
}

// baseType returns a type, or what a domain stands for.
func (c *catalog) baseType(oid int) *dataType {
	t := c.dataType(oid)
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
	return t.isInteger() || t.isText() || t.Category == enumType ||
		t.is(anyEnum, pgtype.BoolOID, pgtype.UUIDOID, pgtype.DateOID, pgtype.TimestampOID, pgtype.TimestamptzOID)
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
