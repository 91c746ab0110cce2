package feed_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

const shop = `
	create extension citext;
	create type tier as enum ('free', 'paid');
	create domain code as varchar(8);
	create table categories (id int primary key, name text, code code collate "POSIX");
	create table products (id bigint primary key, category_id int, name text, doc jsonb, code code collate "POSIX");
	create table users (id int primary key, login citext, email text, tier tier, country char(2));
	create table follows (follower int, followee int);
	create table posts (id int, author int, at timestamptz);
	create table scores (game int, player int, score int);
	create materialized view totals as select count(*) from products;
	create function price(bigint) returns int stable language sql as 'select 1';
	insert into categories values (1, 'tea', 'T'), (2, 'pots', 'P');
	insert into products values (10, 1, 'green', '{"owner": "5"}', 'T'), (11, 1, 'black', null, 'T'), (12, 2, 'clay', null, 'P');
	insert into users values (5, 'Kim', 'Kim@example.com', 'free', 'NO');
	insert into follows values (1, 5), (2, 5), (3, 6);
	insert into posts values (1, 5, '2027-01-31 23:30+00');
	insert into scores values (1, 1, 1), (2, 1, 1)`

const productPage = "select p.name, c.name as category from products p join categories c on c.id = p.category_id where p.id = key.id"

var (
	textKey = cachekey.Shape{{Name: "id", Type: cachekey.Text}}
	dateKey = cachekey.Shape{{Name: "day", Type: cachekey.Date}}
	pairKey = cachekey.Shape{{Name: "game", Type: cachekey.Int}, {Name: "player", Type: cachekey.Int}}
)

func TestAWriteReachesJustItsKeys(t *testing.T) {
	db := database(t, shop)
	const rename, post = "update categories set name = name || '!' where id = 1", "insert into posts values (2, 5)"
	const score, mail = "update scores set score = score + 1 where game = 2", "update users set id = 11 - id"
	for i, c := range []struct {
		key                cachekey.Shape
		query, write, want string
	}{
		{intKey, productPage, rename, "10 11"},
		{intKey, "select c.name from products p left join categories c using (code) where p.id = key.id", rename, "10 11"},
		{intKey, "select (select name from categories where id = category_id) from products where id = key.id;", rename, "10 11"},
		{intKey, "select id from posts where author in (select followee from follows where follower = key.id) limit 9", post, "1 2"},
		{intKey, "select id from posts where exists (select from follows where follower = key.id and followee = author)", post, "1 2"},
		{intKey, "select id from posts where author not in (select followee from follows where follower = key.id)", post, "STALE"},
		{intKey, "select * from follows where follower = key.id or followee = key.id", "insert into follows values (8, 9)", "8 9"},
		{intKey, "select * from (select author, count(*) from posts group by 1) n where author = key.id", post, "5"},
		{intKey, "select * from (select id from users union all select author from posts) u where id = key.id", post, "5"},
		{intKey, "select name from products where (doc ->> 'owner')::int = key.id", "update products set name = 'x'", "5"},
		{textKey, "select id from users where lower(email) = key.id", mail, "kim@example.com"},
		{textKey, "select id from users where tier = key.id", mail, "free"},
		{textKey, "select name from categories where code = key.id", rename, "T"},
		{textKey, "select id from users where login = key.id", mail, "STALE"},
		{textKey, "select id from users where country = key.id", mail, "STALE"},
		{textKey, "select id from posts where at::date = key.id::date", "update posts set id = 3 where id = 1", "STALE"},
		{dateKey, "select id from posts where at::date = key.day", "set local timezone = 'Asia/Tokyo'; update posts set id = 4 where id = 3", "2027-01-31"},
		{dateKey, "select id from posts where date_trunc('day', at) = key.day", "set local datestyle = German; update posts set id = 1 where id = 4", "2027-01-31"},
		{pairKey, "select score from scores where game = key.game and player = key.player", score, "2/1"},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			d := querying(fmt.Sprint("d", i), c.key, c.query)
			follow(t, db, d).after(c.write, c.want)
		})
	}
}

func TestALinkToSomePartsReachesTheCachedKeysThatMatch(t *testing.T) {
	db := database(t, shop)
	staffDay := cachekey.Shape{{Name: "staff", Type: cachekey.Int}, {Name: "day", Type: cachekey.Text}}
	const rank = "select count(*) + 1 from scores where game = key.game and score > (select score from scores where game = key.game and player = key.player)"
	r := follow(t, db, withFilter(querying("rank", pairKey, rank), "select game, player from scores"),
		withFilter(querying("page", pairKey, "select score from scores where game = key.game offset key.player"), "select game, generate_series(0, 9) from scores"),
		querying("shift", staffDay, "select id from posts where author = key.staff and at::date = key.day::date"))
	const write = "insert into scores values (2, 3, 9); update posts set id = id + 1"
	r.caches[0].cached, r.caches[1].cached = []string{"1/1", "2/1", "2/2"}, []string{"1/0", "2/0"}
	r.caches[2].cached = []string{"5/2027-01-31", "5/Jan 31 2027", "6/2027-01-31"}
	r.after(write, "2/1 2/2 2/3", "2/0 DISTRUST", "5/2027-01-31 5/Jan 31 2027")

	r.caches[2].cached = nil
	r.after("delete from posts", "", "", "STALE")
}

func TestAListAddsToWhatTheQueryReads(t *testing.T) {
	db := database(t, shop)
	d := listing("d", intKey, "categories", "id")
	d.Query = "select price(key.id), (table totals), q.* from (" + productPage + ") q"
	r := follow(t, db, d)
	r.after("update categories set name = 'x' where id = 1", "1 10 11")
	r.after("update products set name = 'x' where id = 12", "12")

	d.Unwatched = []string{"Products"}
	r = follow(t, db, d)
	r.after("update products set name = 'y'", "")
	r.after("update categories set name = 'y' where id = 2", "12 2")
	r.after("truncate products", "")
}

func TestWhatCannotBeWatchedIsRefusedByName(t *testing.T) {
	db := database(t, shop+`; create extension file_fdw; create server files foreign data wrapper file_fdw;
		create foreign table remote (id int) server files options (filename '/dev/null'); create view hidden as select price(1)`)
	f := install(t, db, "")
	for query, want := range map[string]string{
		"select price(key.id)":                                  "calls public.price,",
		"select * from hidden":                                  "calls public.price,",
		"select query_to_xml('table users', true, true, '')":    "calls pg_catalog.query_to_xml,",
		"select * from totals":                                  "reads public.totals,",
		"select * from remote":                                  "reads public.remote,",
		"select relname from pg_class":                          "reads pg_catalog.pg_class,",
		"select nope":                                           `column "nope" does not exist`,
		"select 1) as q; drop table users; select from (select": "cannot be analyzed",
		"select now(), lower('A'), random()":                    "",
	} {
		says(t, f.Install(t.Context(), []*spec.Dataset{querying("d", intKey, query)}), want)
	}
	d := querying("d", intKey, "select * from totals, remote")
	d.Unwatched = []string{"totals", "remote"}
	ok(t, f.Install(t.Context(), []*spec.Dataset{d}))
	d.Unwatched = []string{"typo"}
	says(t, f.Install(t.Context(), []*spec.Dataset{d}), "Unwatched: typo is not a table")
}

func TestTheTablesOfAPolicyAreWatched(t *testing.T) {
	db := database(t, shop+`; alter table posts enable row level security;
		create policy followed on posts using (author in (select followee from follows) and price(1) = 1)`)
	follow(t, db, querying("d", intKey, "select at from posts where id = key.id")).after("delete from follows", "STALE")
}

func TestExplain(t *testing.T) {
	db := database(t, shop)
	const byID, allUsers = "select email from users where id = key.id", "select id from users"
	unwatched := withFilter(querying("d", intKey, byID), "select author from posts")
	unwatched.Unwatched = []string{"posts"}
	opaque := listing("d", intKey, "users", "id")
	opaque.Query = "select price(key.id)"
	for _, c := range []struct {
		d    *spec.Dataset
		want []string
	}{
		{querying("d", intKey, productPage), []string{
			"public.products: a change refreshes keys by id",
			"public.categories: a change refreshes keys by id through public.products",
			`! public.products: the way from a change to its keys has no index; run CREATE INDEX ON public.products ("category_id")`,
		}},
		{querying("d", textKey, "select id, (select count(*) from posts) from users where lower(email) = key.id"), []string{
			"public.users: a change refreshes keys by email",
			`! public.users: the query has no index; run CREATE INDEX ON public.users ((lower("email")))`,
			"! public.posts: a change marks every key stale, since no equality",
		}},
		{querying("d", pairKey, "select name from categories where id = key.game"), []string{"public.categories: a change refreshes keys by id (all cached keys with the same game)"}},
		{withFilter(querying("d", intKey, byID), allUsers), []string{"refreshes keys by id", "public.users: a change adds keys to the filter by id"}},
		{withFilter(querying("d", intKey, byID), "select author from posts where at < now()"), []string{"refreshes", "! bloom: the filter is not used: keys reads the clock"}},
		{withFilter(querying("d", intKey, byID), "select author from posts where at < 'today'"), []string{"refreshes", "keys reads the clock"}},
		{withFilter(querying("d", intKey, byID), "select generate_series(1, 5)"), []string{"refreshes", "keys names no table"}},
		{withFilter(querying("d", textKey, "select id from users where login = key.id"), "select login from users"), []string{"every key", "has several spellings"}},
		{withFilter(listing("d", textKey, "users", "login"), ""), []string{"every key", "has several spellings"}},
		{withFilter(&spec.Dataset{Def: spec.Def{Name: "d", Watch: opaque.Watch}, Key: intKey}, "select id from users where price(id) > 0"),
			[]string{"refreshes", "are not seen", "the filter is not used: keys calls public.price, which may read the clock"}},
		{unwatched, []string{"refreshes", "keys reads public.posts, which is not watched"}},
		{opaque, []string{"refreshes", "! public.price(): changes behind it are not seen"}},
	} {
		f := install(t, db, "", c.d)
		explain := func() (lines []string) {
			findings, err := feed.Explain(t.Context(), f, c.d)
			ok(t, err)
			for _, finding := range findings {
				lines = append(lines, map[bool]string{true: "! "}[finding.Warning]+finding.Subject+": "+finding.Detail)
			}
			return lines
		}
		lines := explain()
		for i, want := range c.want {
			if len(lines) != len(c.want) || !strings.Contains(lines[i], want) {
				t.Fatalf("%s:\n%s\nwant %q", c.d.Query, strings.Join(lines, "\n"), c.want)
			}
			if _, advice, found := strings.Cut(lines[i], "; run "); found {
				if exec(t, db, advice); len(explain()) != len(lines)-1 {
					t.Errorf("%s did not help", advice)
				}
			}
		}
		r := newRig(t, db, "", c.d)
		ok(t, r.CatchUp(t.Context(), r.owner))
		if used := c.d.Bloom != nil && !strings.Contains(lines[len(lines)-1], "not used"); used != (r.caches[0].progress().Filter != "") {
			t.Errorf("%q, and the feed reports %+v", lines, r.caches[0].progress())
		}
	}
}

func TestAFilterWithoutAWatchIsCheckedToo(t *testing.T) {
	db := database(t, shop)
	withoutTemp := newRole(t, db, "grant select on users to ROLE; revoke temporary on database "+scalar[string](t, db, "select current_database()")+" from public")
	for _, c := range []struct {
		db                *pgxpool.Pool
		key               cachekey.Shape
		query, keys, want string
	}{
		{db, textKey, "select id from users where email = key.id", "select email from users", ""},
		{db, textKey, "select id from users where login = key.id", "select login from users", "several spellings"},
		{db, intKey, "select price(key.id)", "select id from posts where at < now()", "reads the clock"},
		{withoutTemp, textKey, "select id from users where email = key.id", "select email from users", "permission denied"},
		{withoutTemp, intKey, "select email from users where id = key.id", "select id from users", ""},
	} {
		f, err := feed.New(c.db, "")
		ok(t, err)
		d := &spec.Dataset{Def: spec.Def{Name: "d", Query: c.query, KeysQuery: c.keys, Bloom: &dataset.Bloom{WritesAnnounced: true}}, Key: c.key}
		err = feed.CheckUnwatchedFilter(t.Context(), f, d)
		if says(t, err, c.want); err != nil && !errors.Is(err, feed.ErrUnsafeFilter) {
			t.Errorf("got %v", err)
		}
	}
}

func TestOddNamesAndKeys(t *testing.T) {
	const table = `"my shop"."Order'; $code$ $$ \ %s {schema} {work} ""Lines"""`
	db := database(t, `create schema "my shop"; create table `+table+` ("a'$code_$\%I" text, new text, loop bool, "Day" date, event int)`)
	key := cachekey.Shape{{Name: "a", Type: cachekey.Text}, {Name: "b", Type: cachekey.Text}}
	d := listing("d", key, table, `a'$code_$\%I`, "NEW")
	d.Watch = append(d.Watch, d.Watch[0], dataset.Watch{Table: table, Key: []string{"loop", `"Day"`}})
	joined := querying("joined", intKey, `select y.loop from `+table+` x join `+table+` y using ("a'$code_$\%I") where x.event = key.id`)
	day := listing("day", dateKey, table, "Day")
	install(t, db, "a.b-c", d, joined, day)
	r := newRig(t, db, "a.b-c", d, joined, day).start()
	r.after(`set local datestyle = German; insert into `+table+` values
		('a/b', 'x', true, '2024-01-31', 7), (repeat('x', 1e6::int), 'y', null, null, null), (null, null, null, 'infinity', null)`,
		"a%2Fb/x true/2024-01-31", "7", "2024-01-31")
	r.after("update "+table+" set loop = null", "a%2Fb/x true/2024-01-31", "7", "2024-01-31")

	f := install(t, db, "")
	for want, wrong := range map[string]*spec.Dataset{
		"is not a table":   listing("d", intKey, "t; drop table t", "id"),
		"has no column":    listing("d", intKey, table, "id"),
		"pg_catalog.date,": listing("d", intKey, table, "Day"),
	} {
		says(t, f.Install(t.Context(), []*spec.Dataset{wrong}), want)
	}
	_, err := feed.New(db, "a b")
	says(t, err, "Deployment")
}

func TestATextPartHasOneSpellingOnlyInExactEqualities(t *testing.T) {
	f, err := feed.New(database(t, shop+`; do $$ begin
		create collation ci (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		exception when feature_not_supported then create collation ci from "C"; -- This build has no ICU.
		end $$`), "")
	ok(t, err)
	for want, sources := range map[string][]string{
		"": {
			"users where email = key.id", "users where lower(email) = key.id::varchar", "users where tier = key.id",
			"users where key.id = any (array[email, 'x'])", "users where email is not distinct from key.id",
			"users where key.id in (select code from products)", "users, (select key.id as n) k where email = k.n",
			"users, lateral (select upper(key.id)) as shown where email = key.id",
		},
		"several spellings": {
			"users where email = key.id collate ci", "users where key.id::citext = any (array[login, login])",
			"users where login is not distinct from key.id::citext", "users where email ilike key.id",
			"posts where at >= key.id::date and at < key.id::date + 1", "users where country = key.id::char(2)",
			"users where email = key.id or email = lower(key.id)", "users, (select key.id as n union select 'x') k where email ilike k.n",
			"users join lower(key.id) as n on email = n", "users where email in (select lower(key.id))",
			"(select from users having bool_or(email ilike key.id)) as found",
		},
	} {
		for _, source := range sources {
			d := &spec.Dataset{Def: spec.Def{Name: "d", Query: "select * from " + source, Bloom: &dataset.Bloom{WritesAnnounced: true}}, Key: textKey}
			t.Run(source, func(t *testing.T) { says(t, feed.CheckUnwatchedFilter(t.Context(), f, d), want) })
		}
	}
}

func TestAQueryThatGroupsByItsKeyKeepsItsLink(t *testing.T) {
	t.Parallel()
	const query = "select key.id, count(*) from t where regexp_replace(name, '[^0-9]', '', 'g') = key.id group by key.id"
	follow(t, database(t, "create table t (name text)"), querying("d", textKey, query)).after("insert into t values ('a1')", "1")
}
