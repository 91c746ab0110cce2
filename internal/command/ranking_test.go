package command_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
)

const (
	// In game 1, player n has n/2 points. So all but the first and the last tie with another.
	scoreTable = `
create table scores (game int, day date default '2027-01-31', player bigint, points int);
insert into scores (game, player, points) select 1, n, n / 2 from generate_series(1, 1200) n;
insert into scores (game, player, points) values (2, 1, 5);
create index on scores (player);`

	scoreRanking = "    ranking: {member: player, order: points desc}\n"
	// scores leaves its last line open for more settings.
	scores = `
  scores:
    key: {game: int, day: date}
    query: select player, points from scores where game = key.game and day = key.day
` + scoreRanking

	// names is a ranking without a key, whose members are text.
	names = `
  names:
    query: select * from (values ('a,b', 3), ('a', 2), ('b', 1)) as v (name, n)
    ranking: {member: name, order: n desc}
`
	firstGame = "1/2027-01-31"
)

func newArcade(t *testing.T, datasets string) site {
	s := newSite(t, datasets)
	s.exec(scoreTable)
	return s
}

// gameRows returns an answer about game 1. Each row is a rank and a player.
func gameRows(rows ...[2]int) string {
	texts := make([]string, len(rows))
	for i, row := range rows {
		texts[i] = fmt.Sprintf(`{"rank":%d,"value":{"player":%d,"points":%d}}`, row[0], row[1], row[1]/2)
	}
	return `{"size":1200,"rows":[` + strings.Join(texts, ",") + "]}"
}

// Questions are written as the queries of URLs. Those that are refused come with a part of their error.
var (
	answers = map[string]string{
		"limit=3":                       gameRows([2]int{1, 1200}, [2]int{2, 1198}, [2]int{2, 1199}),
		"offset=2&limit=2":              gameRows([2]int{2, 1199}, [2]int{4, 1196}),
		"offset=1199":                   gameRows([2]int{1200, 1}),
		"offset=99999999999":            gameRows(),
		"limit=0":                       gameRows(),
		"member=42":                     gameRows([2]int{1158, 42}),
		"member=42&around=1":            gameRows([2]int{1156, 45}, [2]int{1158, 42}, [2]int{1158, 43}),
		"member=7&member=42&member=007": gameRows([2]int{1158, 42}, [2]int{1194, 7}),
		"member=9999&member=1":          gameRows([2]int{1200, 1}),
		"member=9999&around=5":          gameRows(),
	}
	refusals = map[string]string{
		"limit=1001":                  "the limit 1001 is not between 0 and 1000",
		"limit=-1":                    "the limit -1 is not",
		"limit=ten":                   "is not a whole number",
		"limit=":                      "is not a whole number",
		"offset=-1":                   "the offset -1 is negative",
		"offset=1.5":                  "is not a whole number",
		"offset=99999999999999999999": "is out of range",
		"offset=1&offset=1":           "offset is given more than once",
		"limit=1&limit=2":             "limit is given more than once",
		"member=1&around=1&around=2":  "around is given more than once",
		"member=1&around=500":         "is not between 0 and 499",
		"member=1&around=-1":          "is not between 0 and 499",
		"member=1&around=x":           "is not a whole number",
		"around=1":                    "around needs exactly one member",
		"member=1&member=2&around=1":  "around needs exactly one member",
		"member=1&limit=1":            "member does not go with offset or limit",
		"member=1&offset=0":           "member does not go with offset or limit",
		"member=ann":                  "is not a 64-bit integer",

		"member=1" + strings.Repeat("&member=1", 1000): "the limit is 1000",
	}
)

func asFlags(query string) string { return " --" + strings.ReplaceAll(query, "&", " --") }

// build has a board built, and returns when no job for it is left.
func (s site) build(name, id string) {
	s.Helper()
	s.run("refresh " + name + " " + id + " --wait").exits(0)
	s.awaitNoJobs(name)
}

func TestGetAsksABoard(t *testing.T) {
	s := newArcade(t, scores+names+sku)
	s.serve()
	user := s.withoutDatabase()
	for query, want := range answers {
		user.run("get scores "+firstGame+asFlags(query)).prints(0, want)
	}
	for query, want := range refusals {
		user.run("get scores "+firstGame+asFlags(query)).prints(2).exits(2, want)
	}
	if page := decode[struct{ Rows []any }](user.run("get scores " + firstGame)); len(page.Rows) != 100 {
		t.Errorf("the default page has %d rows", len(page.Rows))
	}
	user.run("get scores 2/2027-01-31 3/2027-01-31").prints(0, `{"size":1,"rows":[{"rank":1,"value":{"player":1,"points":5}}]}`, `{"size":0,"rows":[]}`)
	user.run("get names --member a,b").prints(0, `{"size":3,"rows":[{"rank":1,"value":{"name":"a,b","n":3}}]}`)
	user.run("get sku 1 --limit 1").prints(2).exits(2, "limit is only for rankings")

	s.exec("update scores set points = 9 where game = 2")
	user.run("get scores 2/2027-01-31 --latest --json").exits(0, `{"id":"2/2027-01-31","found":true,"value":{"size":1,`, `"points":9`, `"stale":false`)

	user.datasets = strings.Replace(scores, scoreRanking, "", 1)
	user.run("get scores "+firstGame).exits(2, "is a ranking in the running refreshers, and not here")
}

func TestCommandsChangeAndShowBoards(t *testing.T) {
	s := newArcade(t, scores+`    keys: select distinct game, day from scores
    watch: true
    bloom: true
    hot: {ids: [2/2027-01-31]}
`)
	s.run("feed sql").exits(0, "scores")
	s.run("feed install").exits(0)
	s.run("check").exits(0, "ok scores SQL", "ok scores triggers", "moves members")
	s.serve()
	s.run("refresh scores --all --wait").exits(0, "2 changed, 0 unchanged")
	s.run("refresh scores --where game=1 --wait").exits(0, "1 changed, 0 unchanged")
	s.run("bloom rebuild scores").exits(0, "Rebuilt the filter")
	s.run("get scores 3/2027-01-31").prints(0, `{"size":0,"rows":[]}`)
	s.run("check").exits(0)
	s.run("hot").exits(0, "scores 2/2027-01-31 - pinned")
	s.run("status --json").exits(0, `"ranking":{"rebuilds_paused_seconds":`, `"gains_little":false`)

	if shown := s.run("inspect scores "+firstGame).exits(0, "size 1200 members, about", "since its last build").stdout; strings.Contains(shown, "value") {
		t.Errorf("a board has a value:\n%s", shown)
	}
	s.run("inspect scores "+firstGame+" --json").exits(0, `"value":null,"board":{"members":1200,"estimated_bytes":2`)

	s.exec("update scores set points = 999 where game = 1 and player = 42")
	s.run("get scores "+firstGame+" --member 42 --latest").exits(0, `{"rank":1,`)
}

func TestInvalidateDropsABoard(t *testing.T) {
	s := newArcade(t, scores)
	s.serve()
	for points, target := range []string{"2/2027-01-31", "--where game=2", "--all"} {
		s.build("scores", "2/2027-01-31")
		s.exec(fmt.Sprint("update scores set points = ", points, " where game = 2"))
		s.run("invalidate scores " + target).exits(0)
		s.run("get scores 2/2027-01-31").exits(0, fmt.Sprintf(`"points":%d}`, points))
	}
}

func TestStatusSaysThatRebuildsArePaused(t *testing.T) {
	s := newArcade(t, scores)
	s.serve()
	if shown := s.run("status").exits(0).stdout; strings.Contains(shown, "budget") {
		t.Errorf("the budget starts spent:\n%s", shown)
	}
	keys, err := s.client().Keys(t.Context(), s.prefix+"everwarm:*scores*state").Result()
	if err != nil || len(keys) != 1 {
		t.Fatalf("got %q, %v", keys, err)
	}
	s.must(s.client().HSet(t.Context(), keys[0], "rebuilds_from", time.Now().Add(time.Hour).UnixMicro()).Err())
	s.run("status").exits(0, "The budget for rebuilds of scores is spent for another 59m")
}

// Each piece of 5,000 rows takes a sixth of the timeout, and there are seven.
func TestAWaitOutlastsTheTimeoutOfABuildsPieces(t *testing.T) {
	s := newSite(t, `
  slow: &slow
    query: select n from generate_series(1, 30001) n where n % 5000 <> 1 or pg_sleep(0.5) is not null
    ranking: {member: n, order: n}
    timeout: 3s
  other: *slow
`+gatewaySettings)
	g := s.serveGateway()
	command := make(chan outcome, 1)
	go func() { command <- s.run("refresh slow --wait") }()
	g.call("POST /v1/other/refresh", `{"wait":true}`, bearer).has(200, `"changed":1`)
	(<-command).exits(0, "1 changed")
}

func TestAWrongRankingIsNamedBeforeItIsServed(t *testing.T) {
	s := newArcade(t, "")
	pool, err := postgres.Open(t.Context(), s.postgres, 1)
	s.must(err)
	t.Cleanup(pool.Close)
	const query = "select id, name, price from skus"
	inGo := func(query, member, order string) site {
		program := s.withoutDatabase()
		program.datasets = " {}"
		top := dataset.Def[struct{}, struct{ ID int64 }]{Name: "top", Query: query, Ranking: &dataset.Ranking{Member: member, Order: order}}
		program.goDatasets = []dataset.Source{postgres.Define(pool, top)}
		return program
	}
	for _, c := range []struct{ member, order, setting, cause string }{
		{"nosuch", "price", "Ranking.Member", `the query has no column "nosuch"`},
		{"price", "price", "Ranking.Member", `column "price" is numeric`},
		{"id", "nosuch", "Ranking.Order", `the query has no column "nosuch"`},
		{"id", "name", "Ranking.Order", `column "name" is text, whose order depends on a collation`},
	} {
		s.datasets = fmt.Sprintf("\n  top:\n    query: %s\n    ranking: {member: %s, order: %s}\n", query, c.member, c.order)
		inFile := `everwarm.yaml:6: dataset "top": ` + strings.ToLower(c.setting) + ": " + c.cause
		s.run("check").exits(4, inFile)
		s.run("run").exits(2, inFile)
		if c.setting == "Ranking.Member" {
			s.datasets += "    watch: true\n"
			s.run("feed install").exits(2, inFile)
		}
		program := inGo(query, c.member, c.order)
		program.run("check").exits(4, `dataset "top": `+c.setting+": "+c.cause)
		program.run("run").exits(2, `dataset "top": `+c.setting+": "+c.cause)
	}
	inGo("select id from nosuch", "id", "id").run("run").exits(2, `relation "nosuch" does not exist`)

	program := inGo(query, "id", "price desc")
	program.run("check").exits(0, "ok top SQL prepares")
	program.start("run")
	program.run("get top --limit 1").exits(0, `{"size":1200,"rows":[{"rank":1,"value":{"id":1200,`)
	program.build("top", "")
	program.run("verify top").exits(0, "1 same")
}

func TestCheckWarnsOfATableWithoutALinkToTheMember(t *testing.T) {
	s := newArcade(t, strings.Replace(scores, "day = key.day", "day = key.day and points < (select max(price) from skus)", 1)+"    watch: true\n")
	s.run("feed install").exits(0)
	s.run("check").exits(0, "warning scores public.skus a change has whole boards built again")
}

func TestVerifyComparesEveryMember(t *testing.T) {
	s := newArcade(t, scores+"    null_ttl: 1h\n")
	s.serve()
	s.build("scores", firstGame+" 2/2027-01-31 3/2027-01-31")
	s.run("verify scores").prints(0, "scores: 3 same, 0 fresh and different, 0 stale and different, 0 changing, 0 not cached, 0 failed")
	s.run("verify scores 4/2027-01-31").exits(0, "0 same", "1 not cached")

	s.exec(`update scores set points = 0 where player = 700; delete from scores where player in (1, 1200);
		insert into scores (game, player, points) values (1, -5, 1), (3, 8, 1)`)
	var got []string
	verified := s.run("verify scores --all --json").exits(4, `"same":0,"fresh_different":3,`, "serves 3 boards as fresh")
	for _, d := range decode[struct {
		Differences []struct{ ID, Member, Reason string }
	}](verified).Differences {
		got = append(got, d.ID[:1]+" "+d.Member+" "+d.Reason)
	}
	slices.Sort(got)
	if want := []string{"1 -5 inserted", "1 1 deleted", "1 1200 deleted", "1 700 changed", "2 1 deleted", "3 8 inserted"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	s.run("verify scores 3/2027-01-31").exits(4, "member 8 inserted in the database")
	s.run("get scores "+firstGame+" --limit 1").prints(0, gameRows([2]int{1, 1200}))

	s.exec("insert into scores (game, player, points) values (1, 42, 21)")
	s.run("verify scores "+firstGame).exits(1, `member "42" has more than one row`)
	s.datasets = strings.Replace(s.datasets, "player, points from", "player, points, day from", 1)
	s.run("verify scores "+firstGame).exits(4, "old changed in the database")
}

func TestVerifyExcusesAMemberThatIsChanging(t *testing.T) {
	s := newSite(t, `
  clock:
    query: select id, case when id = 7 then clock_timestamp() end as at from skus
    ranking: {member: id, order: at}
`)
	s.serve()
	s.build("clock", "")
	s.run("verify clock").exits(0, "0 same, 0 fresh and different, 0 stale and different, 1 changing")
}

func TestVerifyTellsAStaleBoardFromAFreshOne(t *testing.T) {
	s := newArcade(t, scores+"    ttl: 1ms\n")
	s.serve()
	s.build("scores", "2/2027-01-31")
	s.exec("update scores set points = 0")
	s.run("verify scores").exits(0, "member 1 changed", "0 fresh and different, 1 stale and different")
}
