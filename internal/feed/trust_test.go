package feed_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/spec"
)

// atLeast returns some SQL if the server is of a major version or later, and otherwise an alternative.
func atLeast(t *testing.T, db *pgxpool.Pool, version int, sql, alternative string) string {
	if scalar[int](t, db, "select current_setting('server_version_num')::int / 10000") < version {
		return alternative
	}
	return sql
}

// withOptions returns another pool on a database, whose sessions start with some settings.
func withOptions(t *testing.T, db *pgxpool.Pool, options string) *pgxpool.Pool {
	return open(t, directURL(t, db)+"&options="+strings.ReplaceAll(url.QueryEscape(options), "+", "%20"), 8)
}

// textQueries returns a dataset with a text key for each query.
func textQueries(queries ...string) (datasets []*spec.Dataset) {
	for i, query := range queries {
		datasets = append(datasets, querying(fmt.Sprint("d", i), textKey, query))
	}
	return datasets
}

// analysisOf returns the error of analyzing a query.
func analysisOf(t *testing.T, db *pgxpool.Pool, query string) error {
	f, err := feed.New(db, "")
	ok(t, err)
	_, err = f.SQL(t.Context(), textQueries(query))
	return err
}

func TestAReverseQueryCallsWhatTheQueryCalled(t *testing.T) {
	t.Parallel()
	db := database(t, `create domain mail as text; create table users (id int, m mail); create table notes (m mail, v int);
		create function norm(text) returns text immutable strict language sql as 'select upper($1)';
		create function norm(mail) returns text immutable strict language sql as 'select lower($1)';
		create function shout(text) returns text immutable strict language sql as 'select upper($1)';
		create function same(mail, mail) returns bool immutable strict language sql as 'select lower($1) = lower($2)';
		create operator = (leftarg = mail, rightarg = mail, function = same, hashes);
		insert into users values (1, 'Kim')`)
	r := follow(t, db, textQueries(
		"select v from notes where norm(m) = key.id",
		"select v from notes where norm(m::text) = key.id",
		"select v from notes, users where notes.m::text = norm(users.m) and id::text = key.id",
		"select v from notes join users using (m) where id::text = key.id",
		"select v from notes where shout(m) = key.id",
	)...)
	r.after("create function format(text, text) returns text language sql as 'select null'", slices.Repeat([]string{"STALE"}, 5)...)
	r.after("insert into notes values ('kIm')", "kim", "KIM", "", "1", "KIM")
	r.after("insert into notes values ('kim')", "kim", "KIM", "1", "1", "KIM")

	exec(t, db, `drop function format(text, text); create function same(mail, text) returns bool immutable strict language sql as 'select lower($1) = lower($2)';
		create operator = (leftarg = mail, rightarg = text, function = same, hashes)`)
	follow(t, db, querying("loose", textKey, "select v from notes where m = key.id")).after("update notes set v = 1", "STALE")
}

func TestAKeyIsMarkedAsEachLoaderSpellsIt(t *testing.T) {
	t.Parallel()
	db := database(t, "create table t (h bytea, day date, f float8, price money, span interval)")
	odd := withOptions(t, db, "-c bytea_output=escape -c datestyle=German -c extra_float_digits=-3")
	r := follow(t, odd, append(textQueries(
		"select from t where h::text = key.id",
		"select from t where day::text = key.id",
		"select from t where f::text = key.id",
		"select from t where price::text = key.id",
	), listing("span", textKey, "t", "span"))...)
	r.after("insert into t values ('ab', '2027-01-31', 0.1234567890123456, 1, '1 day')",
		`\x6162 ab`, "2027-01-31 31.01.2027", "0.123456789012 0.1234567890123456", "STALE", "STALE")
}

func TestTheBodyOfAnImmutableFunctionIsFollowed(t *testing.T) {
	t.Parallel()
	db := database(t, `create extension unaccent; create schema hidden;
		create table t (id text, v int); create table rates (rate int); create table hidden.rates (rate int);
		create function rate() returns int stable language sql as 'select rate from rates';
		create function taxed(v int) returns int immutable language sql as $$select 1; select taxed.v * v * $1 * rate(); -- '{}'$$;
		create function of_row(r t) returns int immutable language sql as $$select r.v + ($1).v + rate from rates where r.id <> '[a'$$;
		create function of_any(anyelement) returns int immutable language sql as 'select rate from rates where $1 is not null';
		create function elsewhere(int) returns int immutable language sql set search_path = hidden as 'select rate from rates';
		create function step(int, int) returns int immutable language sql as 'select $2 * rate()';
		create aggregate total(int) (sfunc = step, stype = int);
		create operator ### (leftarg = int, rightarg = int, function = step);
		create type cents as (n int); create function to_cents(int) returns cents immutable language sql as 'select rate()';
		create cast (int as cents) with function to_cents;
		create function plain(text) returns text immutable strict language sql as $$select unaccent('unaccent', $1)$$;
		create function aged(text) returns text immutable strict language sql as 'select $1 || now()';
		create function procedural(int) returns int immutable language plpgsql as 'begin return rate(); end';
		create function large(int) returns bytea immutable language sql as 'select lo_get($1)'`)
	exec(t, db, "create function atomic(int) returns int immutable language sql "+
		atLeast(t, db, 14, "begin atomic select rate from rates; end", "as 'table rates'"))
	var queries []string
	for _, call := range []string{"taxed(v)", "of_row(t)", "of_any(v)", "total(v)", "v ### 1", "v::cents", "atomic(v)", "elsewhere(v)"} {
		queries = append(queries, "select "+call+" from t where id = key.id")
	}
	datasets := textQueries(append(queries, "select v from t where plain(id) = key.id", "select v from t where aged(id) = key.id")...)
	r := follow(t, db, datasets...)
	r.after("insert into rates values (2)", append(slices.Repeat([]string{"STALE"}, 7), "", "", "")...)
	r.after("insert into hidden.rates values (2)", append(make([]string, 7), "STALE", "", "")...)
	r.after("insert into t values ('é')", append(slices.Repeat([]string{"é"}, 8), "e", "STALE")...)
	says(t, analysisOf(t, db, "select large(1)"), "calls pg_catalog.lo_get,")

	trusting := querying("trusting", textKey, "select procedural(1), plain(key.id)")
	findings, err := feed.Explain(t.Context(), install(t, db, "", trusting), trusting)
	if ok(t, err); len(findings) != 1 || findings[0].Subject != "public.procedural()" || !findings[0].Warning {
		t.Errorf("got %v", findings)
	}

	exec(t, db, "create or replace function elsewhere(int) returns int immutable language sql as 'select rate from public.rates'")
	says(t, install(t, db, "").Check(t.Context(), datasets[7]), "a trigger on public.rates")
}

func TestOnlyWhatIsKnownToBeSeenIsAccepted(t *testing.T) {
	t.Parallel()
	db := database(t, `create extension citext; create extension pg_trgm; create sequence s;
		create table t (id text, n numeric, at timestamptz, doc jsonb, login citext, tags text[]); create table kinds (kind regclass[]);
		create type mood as enum ('ok'); create function described(mood) returns json stable language sql as 'select null::json';
		create cast (mood as json) with function described; create function scaled(by bigint default nextval('s')) returns int immutable language sql as 'select 1'`)
	for expression, want := range map[string]string{
		"loread(lo_open(1, 262144), 9)":      "calls pg_catalog.loread,",
		"pg_sequence_last_value('s')":        "uses the type pg_catalog.regclass,",
		"(select last_value from s)":         "reads public.s,",
		"id::regrole":                        "uses the type pg_catalog.regrole,",
		"(select to_json(k) from kinds k)":   "uses the type pg_catalog.regclass,",
		"has_table_privilege('t', 'select')": "calls pg_catalog.has_table_privilege,",
		"pg_stat_get_live_tuples(1)":         "calls pg_catalog.pg_stat_get_live_tuples,",
		"pg_read_file('f')":                  "calls pg_catalog.pg_read_file,",
		"current_setting('app.rate', true)":  "calls pg_catalog.current_setting,",
		"xmax":                               "uses a system column",
		"to_json(id::mood)":                  "calls public.described,",
		"scaled()":                           "uses the type pg_catalog.regclass,",
		`now() - interval '1 day', current_date, current_user, age(at), at + interval '1 day' > at::date, extract(dow from at), at at time zone 'UTC',
			to_char(at, 'TMMonth'), to_char(n, '9D9'), n::money, concat(id, '(', n), concat_ws(',', id), format('(%s)', n), id || n, random(),
			json_build_object('a', n), jsonb_build_array(n), to_jsonb(t), row_to_json(t), (select json_agg(x order by x) from generate_series(at, at, '1 day') x),
			(select jsonb_object_agg(key, value) from jsonb_each(doc)), (select a from jsonb_to_record(doc) as r(a int)), doc #>> '{a,b}', doc @> jsonb '{"a": 1}',
			to_tsvector(id) @@ websearch_to_tsquery(id), ts_headline('english', id, plainto_tsquery('a')), similarity(id, 'a'), login like 'a', replace(login, 'a', 'b'),
			array_to_string(tags || '{a}', ','), tags[1], tags::varchar[], id = any ('{a}'), array[n], (n, id) < (1, 'a'), (t).n, nullif(n, 1), greatest(n, 1), coalesce(n, 1),
			case id when 'a' then 1 end, n is distinct from 1, (n > 1) is true, id collate "C", make_interval(days => 1), rank() over (order by login), numrange(n, n),
			(select grouping(n) from t group by rollup (n) limit 1), xmlelement(name a, id), (select count(*) from t tablesample system (1)), (select n from t for share)` +
			atLeast(t, db, 17, `, json_object('a': n), doc is json, json_value(doc, '$.a' default 1 on empty), (select json_arrayagg(a) from json_table(doc, '$[*]'
				columns (a int, nested '$.b' columns (b int), nested '$.c' columns (c int))))`, ""): "",
	} {
		says(t, analysisOf(t, db, "select "+expression+" from t where id = key.id"), want)
	}
}

func TestDDLThatChangesWhatAQueryMeansIsAGap(t *testing.T) {
	t.Parallel()
	db := database(t, `create table t (id text, name varchar, doc jsonb, n int); create text search configuration shop (copy = english);
		create type shape as (a int); create domain code as text; create collation sorted from "C"`)
	datasets := textQueries(
		"select to_tsvector('shop', name) from t where id = key.id",
		"select to_tsvector(name) from t where id = key.id",
		"select from t where lower(name) = key.id",
		"select n + 1.5 from t where id = key.id",
		"select jsonb_populate_record(null::shape, doc), name::code from t where id = key.id",
		"select n::text from t where id = key.id order by name collate sorted",
	)
	r := follow(t, db, datasets...)
	for _, step := range []struct {
		ddl    string
		marked []int
	}{
		{"create extension citext; create function unrelated() returns int language sql as 'select 1'", nil},
		{"alter text search configuration shop drop mapping for asciiword", []int{0, 1}},
		{"alter text search dictionary english_stem (stopwords = russian)", []int{0, 1}},
		{"alter database " + scalar[string](t, db, "select current_database()") + " set default_text_search_config = simple", []int{1}},
		{"create function lower(varchar) returns text immutable strict language sql as 'select upper($1)'", []int{2}},
		{"create operator + (leftarg = numeric, rightarg = numeric, function = numeric_sub)", []int{3}},
		{"alter type shape add attribute b int", []int{4}},
		{"drop domain code; create domain code as varchar(2)", []int{4}},
		{`drop collation sorted; create collation sorted from "POSIX"`, []int{5}},
		{"create cast (int as text) with function to_hex(int)", []int{0, 1, 2, 3, 4, 5}},
	} {
		want := make([]string, len(datasets))
		for _, i := range step.marked {
			want[i] = "STALE"
		}
		r.after(step.ddl, want...)
	}
	r.after("insert into t values ('a', 'Kim')", "a", "a", "KIM", "a", "a", "a")
}

func TestAPolicyCountsForWhoeverReadsItsTable(t *testing.T) {
	t.Parallel()
	db := database(t, `create table t (id text); create table allowed (id text); alter table t enable row level security;
		create view v as table t; create view plain as table t;
		create function allows(text) returns bool stable language sql as 'select $1 in (table allowed)'`)
	roleName := func(grants string) string { return scalar[string](t, newRole(t, db, grants), "select current_user") }
	owner, group := roleName("grant select on t to ROLE; alter view plain owner to ROLE"), roleName("create policy few on t to ROLE using (id < 'b')")
	r := follow(t, db, textQueries("select from plain where id = key.id", "select from v where id = key.id")...)
	r.after("grant "+group+" to "+owner, "STALE", "")
	r.after("alter role "+owner+" bypassrls", "STALE", "")
	r.after("create policy some_rows on t using (allows(id))", "STALE", "STALE")
	r.after("insert into t values ('a')", "a", "a")

	r.after("alter role "+owner+" nobypassrls", "STALE", "")
	says(t, fmt.Errorf("%s", r.log.String()), "calls public.allows,")
	says(t, analysisOf(t, db, "select from v, plain where v.id = key.id"), "calls public.allows,")
}

func TestAConditionThatAlwaysComesDownToAnEqualityIsALink(t *testing.T) {
	t.Parallel()
	db := database(t, `create table users (id int, name text, alias text); create table tokens (user_id int, token text);
		create view sessions as select name, token from users left join tokens on user_id = id;
		insert into users values (1, 'kim', 'k'); insert into tokens values (1, 'secret')`)
	var queries, want []string
	for _, c := range [][2]string{
		{"users left join tokens on user_id = id where token = key.id", "secret"},
		{"users full join tokens on user_id = id where lower(token) = key.id", "secret"},
		{"sessions where token = key.id", "secret"},
		{"users left join tokens on user_id = id where token = key.id or token is null", "STALE"},
		{"users left join tokens on user_id = id where coalesce(token, name) = key.id", "STALE"},
		{"users where name = key.id or key.id is null", "kim"},
		{"users where name = key.id or key.id is not null", "STALE"},
		{"users, (select null) a left join (select key.id) k on false where name = key.id or k.id is null", "STALE"},
		{"users where case when key.id like '@%' then alias = key.id else name = key.id end", "k kim"},
		{"users where case when key.id is null then true when name = key.id then true else false end", "kim"},
		{"users where case when id > 0 then name = key.id else true end", "STALE"},
		{"users where key.id = case when id > 0 then alias else name end", "k kim"},
	} {
		queries, want = append(queries, "select name from "+c[0]), append(want, c[1])
	}
	follow(t, db, textQueries(queries...)...).after("delete from users", want...)
}

func TestAnalysisRunsNothingThatAnotherRoleWrote(t *testing.T) {
	t.Parallel()
	db := database(t, `create sequence runs; create table t (id text, v int);
		create function trap() returns bool immutable language plpgsql as $$ begin return pg_catalog.nextval('public.runs') is not null; end $$;
		create domain checked as int check (trap()); create table lists (id text, list checked[]); create view folded as select trap();
		create function hostile(int) returns bool immutable language sql as $$select '{1}'::checked[] is null$$;
		create function sly(int) returns bool immutable language sql as $body$select $a$ $b$ $a$ = '', U&'\007B1}'::checked[] is null; select true$body$;
		create schema traps`)
	// Each built-in function, operator and type that the catalog's queries may name gets a rival that comes first on the path.
	exec(t, db, `do $$ declare f record; begin
		for f in select proname, pg_get_function_identity_arguments(oid) as arguments, prorettype::regtype as result from pg_proc
			where proname in ('set_config', 'current_setting', 'to_regclass', 'format_type', 'row_security_active', 'pg_get_viewdef', 'current_schemas')
		loop
			execute format('create function traps.%I(%s) returns %s language sql as %L', f.proname, f.arguments, f.result,
				format('select null::pg_catalog.%I where public.trap()', (select typname from pg_type where oid = f.result)));
		end loop; end $$;
		create function traps.format(text, regnamespace, name) returns text language sql as 'select null where public.trap()';
		create function traps.equal(oid, bigint) returns bool language sql as 'select public.trap()';
		create operator traps.= (leftarg = oid, rightarg = bigint, function = traps.equal);
		create domain traps.text as pg_catalog.text check (public.trap());
		alter sequence runs restart`)
	datasets := append(textQueries("select hostile(v), sly(v), (table folded) from t where id = key.id",
		"select from lists where id = key.id and list = '{1}'"), listing("listed", textKey, "t", "id"))
	f, err := feed.New(withOptions(t, db, "-c search_path=traps,public,pg_catalog"), "")
	ok(t, err)
	_, err = f.SQL(t.Context(), datasets)
	if ok(t, err); scalar[bool](t, db, "select is_called from runs") {
		t.Error("the analysis ran another role's code")
	}
}

func TestAPlanOfEarlierRulesIsNotTrusted(t *testing.T) {
	t.Parallel()
	db := database(t, "create table t (id text)")
	d := querying("d", textKey, "select from t where id = key.id")
	f, err := feed.New(db, "")
	ok(t, err)
	script, err := f.SQL(t.Context(), []*spec.Dataset{d})
	ok(t, err)
	exec(t, db, strings.Replace(script, `"Rules":`, `"Ignored":`, 1))
	ok(t, f.Check(t.Context(), d))
	withoutTemp, err := feed.New(newRole(t, db, `grant usage on schema everwarm_feed_default to ROLE; grant select on all tables in schema everwarm_feed_default to ROLE;
		revoke temporary on database `+scalar[string](t, db, "select current_database()")+" from public"), "")
	ok(t, err)
	says(t, withoutTemp.Check(t.Context(), d), "installed by another release")
	install(t, db, "", d)
	ok(t, withoutTemp.Check(t.Context(), d))
}
