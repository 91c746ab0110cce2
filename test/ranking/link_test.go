package ranking_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

const teamsQuery = `
	select m.team, sum(s.points) as score
	from scores s join memberships m on m.player = s.player where s.game = key.id group by m.team`

func TestHowEachTableReachesMembers(t *testing.T) {
	a := newArcade(t, sandbox.Single, 3)
	a.exec(`create table memberships (player bigint primary key, team text); create index on memberships (team);
		create table plays (game int, player bigint); create index on plays (game); create table rules (bonus int);
		create table visits (game int, player bigint)`)
	f, err := feed.New(a.db, "")
	must(t, err)
	const unlinked = "a change has whole boards built again, since no equality links the table to the member!"
	for _, c := range []struct {
		member, query string
		want          []string
	}{
		{"player", scoresQuery, []string{
			"players: a change moves members by id through scores", "scores: a change moves members by game, player"}},
		{"id", "select p.id, s.points as score from players p join scores s on s.player = p.id where s.game = key.id", []string{
			"players: a change moves members by id through scores", "scores: a change moves members by game, player"}},
		{"team", teamsQuery, []string{
			"memberships: a change moves members by team (in all cached boards)", "scores: a change moves members by game, player through memberships"}},
		// A row that an outer join fills with NULLs is no member's.
		{"id", "select p.id, s.points as score from scores s left join players p on s.player = p.id and s.points > 1 where s.game = key.id", []string{
			"players: a change moves members by id through scores", "scores: a change moves members by game, player"}},
		// The condition of an outer join says nothing of the rows that it keeps.
		{"id", "select p.id, s.points as score from players p left join scores s on s.player = p.id and s.game = key.id", []string{
			"players: a change moves members by id (in all cached boards)", "scores: a change moves members by game, player"}},
		{"player", "select player, points + bonus as score from scores, rules where game = key.id", []string{
			"rules: " + unlinked, "scores: a change moves members by game, player"}},
		{"player", "select player, rank() over (order by points) as score from scores where game = key.id", []string{"scores: " + unlinked}},
		{"player", "with t as materialized (select player, points as score from scores where game = key.id) select * from t", []string{
			"scores: a change moves members by game, player", "scores: the query for one member runs all of t; write WITH t AS NOT MATERIALIZED!"}},
		{"player", "with t as (select player, points as score from scores where game = key.id) select t.* from t join t u using (player)", []string{
			"scores: a change moves members by game, player", "scores: a change moves members by player through scores",
			"scores: the query for one member runs all of t; write WITH t AS NOT MATERIALIZED!"}},
		{"player", "with t as (select player, points as score from scores where game = key.id) select * from t", []string{
			"scores: a change moves members by game, player"}},
		{"player", "select player, count(*) as score from plays where game = key.id group by player", []string{
			"plays: a change moves members by game, player",
			`plays: the query for one member has no index; run CREATE INDEX ON plays ("player")!`}},
		{"player", "select player, count(*) as score from visits where game = key.id group by player", []string{
			"visits: a change moves members by game, player", `visits: the query has no index; run CREATE INDEX ON visits ("game", "player")!`}},
	} {
		a.rank(c.query, c.member, "score")
		ds, err := spec.Of(a.def)
		must(t, err)
		must(t, f.Install(t.Context(), []*spec.Dataset{ds}))
		findings, err := feed.Explain(t.Context(), f, ds)
		must(t, err)
		var got []string
		for _, finding := range findings {
			line := fmt.Sprintf("%s: %s%s", finding.Subject, finding.Detail, map[bool]string{true: "!"}[finding.Warning])
			got = append(got, strings.ReplaceAll(line, "public.", ""))
		}
		slices.Sort(got)
		if !slices.Equal(got, c.want) {
			t.Errorf("%s:\ngot  %q\nwant %q", c.query, got, c.want)
		}
	}
}

func TestAMemberThatIsReachedThroughAJoin(t *testing.T) {
	a := newArcade(t, sandbox.Single, 4)
	a.exec(`create table memberships as select id as player, case when id < 4 then 'a/b: {50%}' else 'B' end as team from players`)
	a.rank(teamsQuery, "team", "score desc")
	a.start()
	type team struct {
		Team  string
		Score int64
	}
	r := open[int64, string](t, a.Client(reader.Config{}), dataset.Def[int64, team]{Name: "scores"})
	want := func(want string) {
		t.Helper()
		a.awaitFeed()
		answer, err := r.Among(t.Context(), 1, []string{"a/b: {50%}", "B", "", "b"})
		must(t, err)
		testbed.Equal(t, "the teams", fmt.Sprint(answer.Rows), want)
	}
	want("[{1 {B 2}} {1 {a/b: {50%} 2}}]")
	built := a.header(1)
	a.exec("insert into scores values (1, 1, 5)")
	want("[{1 {a/b: {50%} 7}} {2 {B 2}}]")
	a.exec("update memberships set team = '' where player in (1, 4)")
	want("[{1 { 7}} {2 {a/b: {50%} 2}}]")
	testbed.Equal(t, "the board's load and mark", []any{a.header(1).Loaded, a.header(1).Marked}, []any{built.Loaded, false})
}
