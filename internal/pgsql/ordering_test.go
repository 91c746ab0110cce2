package pgsql_test

import (
	"testing"

	"github.com/everwarm/everwarm/internal/pgsql"
)

func TestOnlyAQuerysOwnOrderByCounts(t *testing.T) {
	for query, want := range map[string]string{
		"select a from t -- order by a":                             "",
		`select 'order by', "order" by from t limit 1`:              "",
		"select rank() over (order by a), array_agg(a order by a)":  "",
		"select * from (select a from t order by a limit 1) q":      "",
		"select a from t ORDER /* ) */ BY a; -- end":                "select a from t ORDER /* ) */ BY a, 1 desc",
		"select a from t order by t.limit, (select 1 limit 1) desc": "select a from t order by t.limit, (select 1 limit 1) desc, 1 desc",
		"select a from t order by b -- note\nLIMIT (2) offset 1;":   "select a from t order by b, 1 desc -- note\nLIMIT (2) offset 1",
	} {
		got := ""
		if ordering, found := pgsql.OrderingOf(query); found {
			got = ordering.TiesBroken(1, "desc")
		}
		if got != want {
			t.Errorf("%q gave %q", query, got)
		}
	}
}
