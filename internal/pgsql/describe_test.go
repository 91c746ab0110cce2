package pgsql_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/pgsql/infer"
)

// In both tables, a is NOT NULL and b is not.
const nullTables = `
create table l (a int not null, b int);
create table r (a int not null, b int);
create table empty (a int not null, b int);
insert into l values (1, 1), (2, null), (2, 3), (4, 2);
insert into r values (2, 2), (3, null), (4, 1);
create view inner_view as select l.a, r.b from l join r using (a);
create view outer_view as select r.a, l.a as b from l left join r using (a);`

func describe(t *testing.T, db *pgxpool.Pool, query string) []pgsql.Column {
	t.Helper()
	d, err := pgsql.SQL{Key: intKey, Query: query}.Describe(t.Context(), db, nil)
	if err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return d.Columns
}

// checkFacts takes queries that name each column for what is certain of it: sure for NotNull,
// flat for Flat, and full for ItemsNotNull.
func checkFacts(t *testing.T, db *pgxpool.Pool, queries ...string) {
	t.Helper()
	for _, query := range queries {
		for _, c := range describe(t, db, query) {
			for word, fact := range map[string]infer.Facts{"sure": infer.NotNull, "flat": infer.Flat, "full": infer.ItemsNotNull} {
				if (c.Array || fact == infer.NotNull) && c.Facts.Has(fact) != strings.Contains(c.Name, word) {
					t.Errorf("%s\ncolumn %s: %s is %t", query, c.Name, word, c.Facts.Has(fact))
				}
			}
		}
	}
}

func TestWhichColumnsMayBeNull(t *testing.T) {
	t.Parallel()
	db := database(t, nullTables+`
		create domain positive as int not null check (value > 0);
		create table odd (gone int, d positive, s varchar(9) not null, j jsonb not null, at timestamp not null, span int4range not null, c int);
		alter table odd drop gone, add check (c is not null) not valid;
		create table parent (a int not null, b int not null);
		create table child (extra int) inherits (parent);
		create materialized view stored as select a from l;
		create foreign data wrapper nowhere;
		create server nowhere foreign data wrapper nowhere;
		create foreign table far (a int not null) server nowhere;
		create table parted (a int not null) partition by list (a);
		create table near partition of parted for values in (1);
		create table mixed (a int not null) partition by list (a);
		create foreign table far_part partition of mixed for values in (1) server nowhere;
		create function public.lower(int) returns int language sql strict as 'select null::int';
		create aggregate public.count(int) (sfunc = int4smaller, stype = int);
		create domain pair as int[];`)
	if scalar[bool](t, db, "select current_setting('server_version_num')::int >= 180000") {
		exec(t, db, "alter table parent alter b drop not null; alter table parent add not null b not valid")
	} else {
		exec(t, db, "alter table child alter b drop not null")
	}
	checkFacts(t, db,
		"select l.a sure1, l.b, r.a sure2, key.id sure3, 1 sure4, 'x' sure5, null::int n, l whole from l join r on l.b = r.b",
		"select a sure1, l.a sure2, r.a from l left join r using (a)",
		"select l.a, r.a sure from l right join r on l.b = r.b",
		"select a, l.a la, r.a ra from l full join r using (a)",
		"select j.a, l.a sure from l left join (r join empty using (a)) j on true",
		"select q.* from l left join lateral (select 1 one, key.id, l.a, count(*) from r) q on false",
		"select i.a sure, i.b, o.a, o.b sure2 from inner_view i, outer_view o",
		"with w as (select a, b from l) select w.a sure, w.b, (with w as (select b a from r) select count(*) from w) sure2, v.a from w left join w v on false",
		"with w as (select a from l) select * from (with w as (select b a from l) select a from w) q",
		"with recursive w(a) as (select 1 union select nullif(a, 1) from w) select a from w",
		"select a sure, a from l union all select a, a from r union select a, b from r",
		"select * from (values (1, 1), (2, null)) v(sure, b)",
		"select (select a from r limit 1), (select count(*) from r) sure1, exists(select from r) sure2, a in (select b from r) among from l",
		`select (select count(*) from r group by a) c1, (select count(*) from r having false) c2, (select count(*) from r limit 0) c3,
			(select count(*) from r offset 1) c4, (select max(a) from r), (select coalesce(max(a), 0) from r) sure`,
		"select pg_catalog.count(b) sure, sum(a), max(a), (select pg_catalog.count(l.a) from empty) outer_count, count(a) own from l",
		"select a sure1, sum(a) sure2, max(a) sure3, sum(b), min(a) filter (where false), stddev(a), (select max(l.b)) from l group by a",
		"select a + 1 sure, b + 1 b from l group by a + 1, b + 1",
		"select a, coalesce(b, 0), sum(a), count(*) sure from l group by rollup (a, coalesce(b, 0))",
		"select coalesce(b, 0) sure1, coalesce(b, b), greatest(a, b) sure2, nullif(a, 1), b is null sure3, a > 1 and true sure4, b > 1 or false o from l",
		"select case when b > 1 then a else 0 end sure, case when b > 1 then a end c1, case a when 1 then b else 0 end c2 from l",
		"select row_number() over () sure, lag(a) over (), sum(a) over (rows between 1 following and 2 following) from l",
		"select a::text sure1, a * 1.5 sure2, a::bigint sure3, lower(a), now() sure4, current_date sure5, current_schema from l",
		"select d, c, lower(s) || 'x' sure, j -> 'a' item, j::int, at::time, extract(day from at), lower(span), substring(s from 'x') from odd",
		"select generate_series(1, 2), n from unnest(array[1]) n",
		"select p.a sure1, p.b, s.a a1, f.a a2, parted.a sure2, m.a a3 from parent p, stored s, far f, parted, mixed m",
		"select array_agg(a) sure_flat_full, array_agg(b) sure_flat, array_agg(array[a]) sure, array_agg(array[a]::pair) sure2 from l group by a",
		"select array_agg(a) flat_full, coalesce(array_agg(a), '{}') sure_flat_full, coalesce(array_agg(a), '{{1}}') sure from l",
		`select array(select a from l) sure_flat_full, array(select b from l) sure_flat, array(select array[a] from l) sure1,
			array[1, null] sure_flat2, array[[1]] sure2, array['{1}'::pair] sure3_full, '{{1},{2},33}'::text::int[] sure4`,
	)
}

// Postgres wraps the text of a tree, also inside a long name.
func TestDescribeTakesAnyName(t *testing.T) {
	t.Parallel()
	db := database(t, nullTables)
	for _, filler := range []string{"(", "}", `\`, " ", "\n", ":"} {
		var columns []string
		for n := range 60 {
			columns = append(columns, "a as "+pgsql.Identifier("sure"+strings.Repeat(filler, n)+strings.Repeat("x", 59-n)))
		}
		name := pgsql.Identifier(strings.Repeat(filler, 63))
		checkFacts(t, db, fmt.Sprintf("with %s as (select %s from l) select * from %[1]s", name, strings.Join(columns, ", ")))
	}
}

// queryMaker makes random queries, each of which has the integer columns a and b.
type queryMaker struct{ *rand.Rand }

func (m queryMaker) pick(options ...string) string { return options[m.IntN(len(options))] }

// fill replaces each word in capitals by something random of that kind.
func (m queryMaker) fill(pattern string, depth int, tables ...string) string {
	words := strings.Fields(pattern)
	for i, word := range words {
		switch word {
		case "QUERY":
			words[i] = "(" + m.query(depth-1) + ")"
		case "TABLE":
			words[i] = m.pick("l", "r", "l", "r", "empty", "inner_view", "outer_view", "("+m.query(depth-1)+")")
		case "JOIN":
			words[i] = m.pick("join", "left join", "right join", "full join")
		case "VALUE":
			words[i] = m.value(depth, tables)
		case "AGGREGATE":
			words[i] = m.pick("count", "sum", "max") + "(" + m.pick("x.a", "x.b") + ")" + m.pick("", "", " filter (where x.a > 2)")
		}
	}
	return strings.Join(words, " ")
}

func (m queryMaker) value(depth int, tables []string) string {
	if depth <= 0 || m.IntN(2) == 0 {
		return m.pick(tables...) + m.pick(".a", ".a", ".a", ".b")
	}
	return m.fill(m.pick("1", "null::int", "key.id", "coalesce( VALUE , VALUE )", "( VALUE + VALUE )", "nullif( VALUE , 2)", "least( VALUE , VALUE )",
		"case when VALUE > 1 then VALUE else VALUE end", "case when VALUE > 1 then VALUE end", "( VALUE > 1 or VALUE is null)::int",
		"(select VALUE from empty)", "(select count(*) + VALUE from empty)", "(select a from QUERY s limit 1)"), depth-1, tables...)
}

func (m queryMaker) query(depth int) string {
	if depth <= 0 {
		return "select a, b from " + m.pick("l", "r")
	}
	const both = "select VALUE a, VALUE b from "
	if m.IntN(2) == 0 {
		return m.fill(m.pick(
			both+"TABLE x JOIN TABLE y on x.a = y.b",
			both+"TABLE x JOIN (l z JOIN TABLE y on z.a = y.a) on x.a = y.b",
			both+"l z JOIN TABLE x on z.a = x.a JOIN TABLE y on x.b = y.a",
			both+"TABLE x left join lateral (select x.a, 1 b from r where r.a = x.a) y on true",
			"select a, VALUE b from TABLE x JOIN TABLE y using (a)",
			"with w as QUERY "+both+"w x JOIN w y on x.a = y.b",
		), depth, "x", "y")
	}
	return m.fill(m.pick(
		both+"TABLE x",
		"QUERY "+m.pick("union", "union all", "except", "intersect")+" QUERY",
		"select x.a, AGGREGATE b from TABLE x group by "+m.pick("x.a", "x.a", "rollup (x.a)"),
		"select AGGREGATE a, coalesce( AGGREGATE , 0) b from TABLE x",
		"select VALUE a, (select AGGREGATE from TABLE x "+m.pick("", "having count(*) > 3", "group by a limit 1")+") b from TABLE x",
	), depth, "x")
}

func TestAColumnThatIsCalledNotNullHasNoNull(t *testing.T) {
	t.Parallel()
	db := database(t, nullTables+"analyze")
	m := queryMaker{rand.New(rand.NewPCG(1, 1))}
	promised, nulls := 0, 0
	for range 200 {
		query := m.query(3)
		var hasNull [2]bool
		ok(t, db.QueryRow(t.Context(), "select count(a) < count(*), count(b) < count(*) from (select 1::bigint id) key, lateral ("+query+") q").Scan(&hasNull[0], &hasNull[1]))
		for i, c := range describe(t, db, query) {
			switch sure := c.Facts.Has(infer.NotNull); {
			case sure && hasNull[i]:
				t.Errorf("column %s has a NULL: %s", c.Name, query)
			case sure:
				promised++
			case hasNull[i]:
				nulls++
			}
		}
	}
	if promised < 50 || nulls < 50 {
		t.Errorf("only %d columns were called NOT NULL, and %d had a NULL", promised, nulls)
	}
}
