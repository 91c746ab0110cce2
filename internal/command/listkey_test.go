package command_test

import (
	"fmt"
	"strings"
	"testing"
)

const posts = "create table posts (id bigint, uid uuid, tags text[], doc jsonb); create domain numbers as int[]"

// keyAdvice returns what check says of each dataset's key.
func keyAdvice(o outcome) map[string][]string {
	advice := map[string][]string{}
	for _, f := range decode[struct {
		Checks []struct{ Status, Subject, Detail string }
	}](o).Checks {
		if name, isKey := strings.CutSuffix(f.Subject, " key"); isKey {
			advice[name] = append(advice[name], f.Status+" "+f.Detail)
		}
	}
	return advice
}

func TestCheckAdvisesAgainstAKeyThatIsAList(t *testing.T) {
	cases := []struct{ condition, parts string }{
		{"id = any(key.a::bigint[])", "key.a"},
		{"id = any(cast(key.a as int[]))", "key.a"},
		{"id = any(key.a::numbers)", "key.a"},
		{"uid in (select unnest(key.a::uuid[]))", "key.a"},
		{"exists (select from unnest(key.a::uuid[]) as u where u = uid)", "key.a"},
		{"id = any(string_to_array(key.a, ',')::int[])", "key.a"},
		{"id = any(('{' || key.a || '}')::int[])", "key.a"},
		{"id = any((key.a::int[])[1:10])", "key.a"},
		{"id::text in (select jsonb_array_elements_text(key.a::jsonb))", "key.a"},
		{"id in (with k as (select key.a as list) select unnest(list::int[]) from k)", "key.a"},
		{"tags && key.b::text[] and doc ? key.a", "key.b"},
		{"tags && key.b::text[] and id = any(key.a::int[]) and id in (select unnest(key.a::int[]))", "key.a and key.b"},

		{"key.a = any(tags)", ""},
		{"tags @> array[key.a]", ""},
		{"id = any(array[key.a, key.b]::bigint[])", ""},
		{"id = any((doc ->> key.a)::int[])", ""},
		{"id = any((select name from skus where name = key.a)::int[])", ""},
		{"'x' = any(string_to_array(doc ->> 'csv', key.a))", ""},
		{"id = (string_to_array(key.a, '/')::int[])[1]", ""},
		{"tags = key.a::text[]", ""},
		{"doc #>> key.a::text[] = 'x'", ""},
	}
	s := newSite(t, "")
	s.exec(posts)
	for i, c := range cases {
		s.datasets += fmt.Sprintf("\n  d%d: {key: {a: text, b: text}, rows: many, query: %q}", i, "select id from posts where "+c.condition)
	}
	advice := keyAdvice(s.run("check --json").exits(0))
	for i, c := range cases {
		var want string
		if c.parts != "" {
			want = "warning the query makes an array of " + c.parts +
				", so each list is loaded and cached by itself; key the dataset by one id, and use GetMany to read several"
		}
		if got := strings.Join(advice[fmt.Sprint("d", i)], "\n"); got != want {
			t.Errorf("%s: got %q, want %q", c.condition, got, want)
		}
	}
}

func TestTheAdviceOnAWatchedListNeedsNeitherTriggersNorTheTempRight(t *testing.T) {
	s := newSite(t, `
  some:
    key: {ids: text}
    rows: many
    query: select name from skus join posts using (id) where id = any(key.ids::bigint[])
    watch: true
deployment: default
`)
	s.exec(posts)
	advised := func(o outcome) {
		t.Helper()
		o.exits(o.code, "array of key.ids", "a change cannot be followed", "GetMany")
		if advice := keyAdvice(o); len(advice["some"]) != 1 {
			t.Errorf("got %q", advice)
		}
	}
	advised(s.run("check --json").exits(4, "feed install"))
	s.run("feed install").exits(0)
	advised(s.run("check --json").exits(0))

	role, limited := s.newRole("")
	s.exec("grant usage on schema everwarm_feed_default to " + role + "; grant all on all tables in schema public, everwarm_feed_default to " + role)
	s.exec("do $$ begin execute format('revoke temporary on database %I from public', current_database()); end $$")
	advised(limited.run("check --json").exits(0))
}
