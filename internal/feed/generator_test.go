package feed_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// A mistake is a wrong way to follow changes, which the differential test must catch.
type mistake string

const (
	noMistake        mistake = ""
	noOldValues      mistake = "logging no old values"
	outerBothWays    mistake = "using an outer join's ON both ways"
	otherJoinsKept   mistake = "keeping the query's other joins in the reverse query"
	pastLimit        mistake = "linking past a LIMIT"
	pastWindow       mistake = "linking past a window"
	negationsIgnored mistake = "ignoring NOT"
)

// Every relation has the integer columns id, a, b and v, whose values are below spread or NULL.
const (
	spread       = 8
	tableCount   = 5
	randomTables = `
		create table t0 (id int, a int, b int, v int, unread int);
		create domain digit as int;
		create function mix(int) returns int immutable strict language sql as 'select $1 / 2';
		create function mix(bigint) returns int immutable strict language sql as 'select $1 / 3';
		create function mix(smallint) returns int immutable strict language sql as 'select $1 % 3';
		create function mix(digit) returns int immutable strict language sql as 'select 7 - $1';
		create function hashed(text) returns int immutable strict language sql as 'select abs(hashtext($1) % 8)';
		create function looked_up(bigint) returns int immutable strict language sql as 'select min(a) from t0 where id = $1';
		create table t1 (id bigint, a digit, b smallint, v int, unread int);
		create table t2 (like t0) partition by range (a);
		create table t2_low partition of t2 for values from (0) to (4);
		create table t2_rest partition of t2 default;
		create table t3 (like t0);
		create table t3_child () inherits (t3);
		create table t4 (like t0);
		alter table t0 add row_id serial; alter table t1 add row_id serial; alter table t2 add row_id serial;
		alter table t3 add row_id serial; alter table t4 add row_id serial;
		create view joined as select x.id, x.a, y.b, y.v from t0 x left join t4 y on y.a = x.b;
		create view summed as select a as id, a, b, sum(v)::int as v from joined group by a, b`
)

// generator writes random queries. With a mistake in the analysis, it writes the
// query that such an analysis would take the same seed's query to be.
type generator struct {
	*rand.Rand
	mistake  mistake
	aliases  int
	twoParts bool
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

// unless returns right, or wrong under a mistake.
func (g *generator) unless(m mistake, right, wrong string) string {
	if g.mistake == m {
		return wrong
	}
	return right
}

func (g *generator) alias() string {
	g.aliases++
	return fmt.Sprint("x", g.aliases)
}

func (g *generator) column(alias string) string { return alias + "." + g.pick("id", "a", "a", "b") }

func (g *generator) term(alias string) string {
	if g.IntN(4) > 0 {
		return g.column(alias)
	}
	return fmt.Sprintf(g.pick("(%s + 1)", "(%s / 2)", "abs(%s)", "coalesce(%s, 1)", "mix(%s)", "mix(%s)", "mix(%s::int)", "%s::text::int",
		"hashed(int8send(%s)::text)", "hashed(sqrt(%s)::text)", "hashed(make_date(2027, 1, %s::int + 1)::text)",
		g.pick("mix(%s::digit)", "looked_up(%s)", "coalesce(%s, "+g.column(alias)+")", "case when "+alias+".v > 3 then %s else "+g.column(alias)+" end"),
	), g.column(alias))
}

func (g *generator) relation(depth int) string {
	if depth == 0 || g.IntN(2) == 0 {
		if g.IntN(10) == 0 {
			return g.pick("joined", "summed")
		}
		return fmt.Sprint("t", g.IntN(tableCount))
	}
	x, y := g.alias(), g.alias()
	from := g.relation(depth-1) + " " + x
	plain := "select id, a, b, v from " + from
	switch g.IntN(11) {
	case 0:
		return fmt.Sprintf("(select a as id, a, max(b) as b, sum(v)::int as v from %s group by %s)", from, g.pick("a", "a", "rollup (a)"))
	case 1, 2:
		return fmt.Sprintf("(%s order by v, id, a, b %s)", plain, g.unless(pastLimit, g.pick("limit 4", "offset 3"), ""))
	case 3, 4:
		rank := "rank() over (" + g.pick("", "partition by a", "partition by b") + " order by v)"
		return fmt.Sprintf("(select id, a, b, %s::int as v from %s)", g.unless(pastWindow, rank, "v"), from)
	case 5:
		return fmt.Sprintf("(select distinct on (a) id, a, b, v from %s order by a, v, id, b)", from)
	case 6, 7:
		return fmt.Sprintf("(%s %s select id, %s, v from %s %s)", plain, g.pick("union all", "union", "except", "intersect"),
			g.pick("a, b", "b, a", "a, 1"), g.relation(depth-1), y)
	case 8:
		return fmt.Sprintf("(with c as (%s) select c.id, c.a, d.b, d.v from c join c d on %s = %s)", plain, g.column("c"), g.column("d"))
	case 9:
		return fmt.Sprintf("(with recursive r as (select id::int, a::int, b::int, v::int from %s union "+
			"select t.id, r.a, t.b, t.v from t4 t join r on t.a = r.b) select * from r)", from)
	}
	return fmt.Sprintf("(select %[1]s.id, %[2]s.a, %[1]s.b, %[2]s.v from %[3]s %[4]s)", x, y, from, g.join(x, y, depth-1))
}

// join returns a clause that joins a new relation y to x.
func (g *generator) join(x, y string, depth int) string {
	kind, on := g.pick("", "", "", "left", "left", "left", "right", "full"), g.term(x)+" = "+g.term(y)
	if g.IntN(8) == 0 {
		return fmt.Sprintf("left join lateral (select id, a, b, v from %s %s where %s order by v, id, a, b limit 2) %[2]s on true", g.relation(depth), y, on)
	}
	if g.IntN(3) == 0 && kind != "full" {
		on += " and " + g.condition(0, g.pick(x, y), "key")
	} else if g.IntN(5) == 0 {
		on += " and " + g.term(x) + " = " + g.term(y)
	}
	return fmt.Sprintf("%s join %s %s on %s", g.unless(outerBothWays, kind, ""), g.relation(depth), y, on)
}

// condition returns a condition that ties x to another relation or to the key.
func (g *generator) condition(depth int, x, other string) string {
	target := g.term(other)
	if other == "key" {
		target = "key.id"
	}
	if depth == 0 || g.IntN(2) == 0 {
		switch g.IntN(20) {
		case 0:
			return g.term(x) + g.pick(" < ", " is not distinct from ") + target
		case 1:
			return fmt.Sprintf("(%s = %s or %s is %snull)", g.term(x), target, g.pick(target, target, g.column(x)), g.pick("", "", "", "not "))
		case 2:
			equality := func() string { return g.term(x) + " = " + target }
			return fmt.Sprintf("case when %s then %s else %s end",
				g.pick(target+" > 3", x+".v > 3", equality()), g.pick(equality(), equality(), "true"), g.pick(equality(), equality(), "false", "null"))
		}
		return g.term(x) + " = " + target
	}
	y, not := g.alias(), g.unless(negationsIgnored, g.pick("", "", "not "), "")
	rows := fmt.Sprintf("from %s %s where %s", g.relation(depth-1), y, g.condition(depth-1, y, other))
	switch g.IntN(7) {
	case 0:
		return fmt.Sprintf("%s(%s %s %s)", not, g.condition(depth-1, x, other), g.pick("or", "or", "and"), g.condition(depth-1, x, other))
	case 1, 2:
		return fmt.Sprintf("%sexists (select %s %s and %s = %s)", not, g.pick("", "", "", "count(*)"), rows, g.term(y), g.term(x))
	case 3:
		return fmt.Sprintf("%s = (select %s %s order by 1 limit 1)", g.term(x), g.column(y), rows)
	case 4:
		return fmt.Sprintf("%s %sin (select %s %s order by 1 %s)", g.term(x), not, g.column(y), rows, g.unless(pastLimit, "limit 2", ""))
	}
	return fmt.Sprintf("%s %sin (select %s %s)", g.term(x), not, g.column(y), rows)
}

// Most queries are shallow, since one table with no link hides what the others would show.
func (g *generator) depth() int { return []int{0, 0, 1, 1, 1, 2}[g.IntN(6)] }

func (g *generator) query() string {
	aliases := []string{g.alias()}
	from := g.relation(g.depth()) + " " + aliases[0]
	for range g.IntN(3) {
		y := g.alias()
		from += " " + g.join(g.pick(aliases...), y, g.depth())
		aliases = append(aliases, y)
	}
	where := g.condition(g.depth(), g.pick(aliases[0], aliases[0], g.pick(aliases...)), "key")
	if g.IntN(4) == 0 {
		where += " and " + g.condition(1, g.pick(aliases...), g.pick(aliases...))
	}
	if g.twoParts {
		where += " and " + g.term(g.pick(aliases...)) + " = key.part"
	}
	columns := strings.Join(aliases, ".v, ") + ".v"
	if y := g.alias(); g.IntN(4) == 0 {
		columns += fmt.Sprintf(", (select sum(v) from %s %s where %s)", g.relation(1), y, g.condition(1, y, g.pick(aliases...)))
	}
	return fmt.Sprintf("select %s from %s where %s", columns, from, where)
}

func (g *generator) value() string {
	if g.IntN(12) == 0 {
		return "null"
	}
	return fmt.Sprint(g.IntN(spread))
}

func (g *generator) insert(table string) string {
	if table == "t3" {
		table = g.pick("t3", "t3_child")
	}
	return fmt.Sprintf("insert into %s (id, a, b, v) values (%s, %s, %s, %s)", table, g.value(), g.value(), g.value(), g.value())
}

// write returns a statement that locks only rows which belong to one of several writers.
func (g *generator) write(writer, writers int) string {
	table := fmt.Sprint("t", g.IntN(tableCount))
	row := fmt.Sprintf("row_id = (select row_id from %s where row_id %% %d = %d order by md5(row_id || '%d') limit 1)", table, writers, writer, g.Int())
	switch g.IntN(6) {
	case 0:
		return g.insert(table)
	case 1:
		return fmt.Sprintf("delete from %s where %s", table, row)
	}
	return fmt.Sprintf("update %s set %s = %s where %s", table, g.pick("id", "a", "a", "b", "v", "v"), g.value(), row)
}
