package pgsql

import "testing"

func TestMoneyInOtherLocales(t *testing.T) {
	for _, c := range []struct {
		text  string
		scale int
		want  string
	}{
		{"-1.234,50 €", 2, "-1234.50"},
		{"(1 234,50 $)", 2, "-1234.50"},
		{"￥1,234", 0, "1234"},
		{"د.ك. 1.250-", 3, "-1.250"},
	} {
		if got := string(moneyDecimal([]byte(c.text), c.scale)); got != c.want {
			t.Errorf("%s: got %s, want %s", c.text, got, c.want)
		}
	}
}

func TestSubqueryDropsOnlyTheEnding(t *testing.T) {
	for query, want := range map[string]string{
		"select 1;":                    "select 1",
		"select 1 -- it's; fine":       "select 1",
		"select 1; -- a\n/* b */ ;\n":  "select 1",
		"select ';--'":                 "select ';--'",
		`select e'\';--';`:             `select e'\';--'`,
		`select $q$;--$q$ as "a;--" ;`: `select $q$;--$q$ as "a;--"`,
	} {
		if got := subquery(query); got != "("+want+"\n)" {
			t.Errorf("%q: got %q", query, got)
		}
	}
}
