package config_test

import (
	"strings"
	"testing"
)

func TestACommentMustNotSwallowTheNextLine(t *testing.T) {
	for query, refusedAt := range map[string]string{
		">\nselect 1 from t\nwhere true -- comment\nand published": ":7:",
		">-\nselect 1 -- it's\n-- long\nwhere false":               ":7:",
		"select 1 -- comment\nwhere false":                         ":5:",
		"'select 1 -- it''s\nwhere false'":                         ":5:",
		"\"select 1 -- comment\r\nwhere false\"":                   ":5:",
		"|\nselect 1 -- comment\nwhere false":                      "",
		"|\n--\n-- select one\n--\nselect 1":                       "",
		">\nselect 1 -- comment\n\nwhere false":                    "",
		">\nselect 1 -- comment\n  where false":                    "",
		">\nselect '--'\nwhere false -- the\n-- end":               "",
	} {
		_, err := load(t, servers+"datasets:\n  a:\n    query: "+strings.ReplaceAll(query, "\n", "\n      ")+"\n    ttl: 1m\n")
		if (err == nil) != (refusedAt == "") || err != nil && !strings.Contains(err.Error(), refusedAt+" datasets.a.query: YAML joins") {
			t.Errorf("%q: got %v, want a refusal at %q", query, err, refusedAt)
		}
	}
}
