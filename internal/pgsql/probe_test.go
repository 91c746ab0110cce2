package pgsql_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
)

func TestATextPartFollowsTheTypeOfItsColumn(t *testing.T) {
	t.Parallel()
	db := database(t, `create extension citext; create type login as enum ('bob'); create table t (id int, name text); insert into t values (1, 'bob')`)
	const query = "select id from t where key.id is null or name = key.id"
	load, keys := postgres.Load[string, int](db, query), []string{"BOB", "bob", "bob "}
	ranking, err := spec.Of(postgres.Define(db, dataset.Def[string, map[string]any]{
		Name: "d", Query: query, Ranking: &dataset.Ranking{Member: "id", Order: "id"},
	}))
	ok(t, err)
	boards := func() (map[string]int, error) {
		q, err := ranking.Boards.Prepare(t.Context())
		ok(t, err)
		found := map[string]int{}
		return found, q.Boards(t.Context(), keys, time.Minute, func(board int, _ spec.Row) error {
			found[keys[board]]++
			return nil
		})
	}
	for _, step := range [][2]string{
		{"text", "map[bob:1]"}, {"citext", "map[BOB:1 bob:1]"}, {"varchar(9)", "map[bob:1]"}, {"char(9)", "map[bob:1 bob :1]"},
		{"citext", "map[BOB:1 bob:1]"}, {"login", "map[bob:1]"}, {"citext", "map[BOB:1 bob:1]"}, {"text", "map[bob:1]"},
	} {
		exec(t, db, fmt.Sprintf("alter table t alter name type %s using name::text::%[1]s", step[0]))
		if got, err := load(t.Context(), keys); err != nil || fmt.Sprint(got) != step[1] {
			t.Errorf("as %s: got %v, %v", step[0], got, err)
		}
		got, err := boards()
		if errors.Is(err, spec.ErrNewColumns) {
			got, err = boards()
		}
		if err != nil || fmt.Sprint(got) != step[1] {
			t.Errorf("as %s: got the boards %v, %v", step[0], got, err)
		}
	}
}

func TestTextThatIsNoLabelOfAnEnumIsNoKey(t *testing.T) {
	t.Parallel()
	db := database(t, `create type kind as enum ('a', 'b'); create table t (id int, k kind); insert into t values (1, 'a'), (2, 'b'), (3, null)`)
	for condition, want := range map[string]string{
		"k = key.id or key.id is null":  "map[a:[1] b:[2] typo:[]]",
		"k is not distinct from key.id": "map[a:[1] b:[2] typo:[]]",
		"k = coalesce(key.id, k)":       "map[a:[1] b:[2] typo:[]]",
	} {
		got, err := postgres.LoadMany[string, int](db, "select id from t where "+condition)(t.Context(), []string{"b", "typo", "a"})
		if err != nil || fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, %v", condition, got, err)
		}
	}
}

func TestATextPartThatIsAlsoSelectedStillTakesTheTypeOfItsColumn(t *testing.T) {
	t.Parallel()
	db := database(t, `create extension citext; create type kind as enum ('a'); create table t (k kind, c citext); insert into t values ('a', 'A')`)
	for _, column := range []string{"k", "c"} {
		got, err := postgres.Load[string, string](db, "select key.id from t where "+column+" = key.id")(t.Context(), []string{"a", "typo"})
		if err != nil || fmt.Sprint(got) != "map[a:a]" {
			t.Errorf("%s: got %v, %v", column, got, err)
		}
	}
}

func TestATextPartThatIsUsedAsSeveralTypesStaysText(t *testing.T) {
	t.Parallel()
	db := database(t, `create type one as enum ('a'); create type two as enum ('a'); create table t (x one, y two, tag text); insert into t values ('a', 'a', 'A')`)
	for _, condition := range []string{"x = key.id::one or tag = key.id", "x = key.id::one and tag = upper(key.id)", "x = key.id::one and y = key.id::two"} {
		got, err := postgres.Load[string, string](db, "select tag from t where "+condition)(t.Context(), []string{"a"})
		if err != nil || got["a"] != "A" {
			t.Errorf("%s: got %v, %v", condition, got, err)
		}
	}
}

func TestLoadsFollowTheDefaultsOfTheirDatabase(t *testing.T) {
	t.Parallel()
	db := database(t, "")
	// A pooler would keep its sessions, so this goes past any.
	config := db.Config().ConnConfig
	direct := strings.Replace(config.ConnString(), fmt.Sprintf(":%d/", config.Port), ":"+scalar[string](t, db, "show port")+"/", 1)
	pool := open(t, direct, 1)
	exec(t, pool, "select") // The connection is older than its first load.
	load := postgres.Load[string, string](pool, "select to_tsvector(key.id)::text")
	for _, step := range [][2]string{{"simple", "'cats':1"}, {"english", "'cat':1"}} {
		exec(t, db, "alter database "+config.Database+" set default_text_search_config = "+step[0])
		if got, err := load(t.Context(), []string{"cats"}); err != nil || got["cats"] != step[1] {
			t.Errorf("with %s: got %v, %v", step[0], got, err)
		}
	}
}
