package command_test

import (
	"strings"
	"testing"
)

func TestGet(t *testing.T) {
	s := newSite(t, sku+`
  total:
    query: select count(*) as n from skus
  named:
    key: {word: text, below: int}
    rows: many
    query: select key.word || id as label from skus where id < key.below order by id desc
  ratio:
    key: {n: int}
    query: select 6 / key.n as ratio
`)
	s.serve()
	s = s.withoutDatabase()
	one, seven := `{"id":1,"name":"sku 1","price":"1.00"}`, `{"id":7,"name":"sku 7","price":"7.00"}`
	s.run("get sku 007 1 7").prints(0, seven, one, seven)
	s.run("get sku 1 9999 7").prints(3, one, "null", seven).exits(3, "not found in sku: 9999")
	s.run("get total").prints(0, `{"n":1200}`)
	s.run("get named <a%2Fb>/3 x/0").prints(0, `[{"label":"<a/b>2"},{"label":"<a/b>1"}]`, "[]")
	s.run("get ratio 2 0 3").prints(1, `{"ratio":3}`, "null", `{"ratio":2}`).exits(1, "division by zero")
	s.run("get sku 1 9999 --json").exits(3,
		`{"id":"1","found":true,"value":`+one+`,"age_seconds":`, `"stale":false,"source":"redis"}`, `{"id":"9999","found":false,"value":null`)

	s.datasets = strings.Replace(sku, "{id: int}", "{id: text}", 1)
	s.run("get sku 1").exits(2, "(id text) here, and (id int) in the running refreshers")
}

func TestGetRefreshesAStaleValue(t *testing.T) {
	s := newSite(t, sku+"    ttl: 50ms\n")
	s.serve()
	s.run("get sku 1").exits(0, "sku 1")
	s.exec("update skus set name = 'renamed'")
	s.eventually("inspect sku 1 --json", `"state":"stale"`)
	s.run("get sku 1 --json").exits(0, "sku 1", `"stale":true`)
	s.eventually("inspect sku 1", "renamed")
}

func TestNoRefresherFailsAndSaysSo(t *testing.T) {
	s := newSite(t, sku+"    timeout: 1m\n")
	for _, line := range []string{"get sku 1", "refresh sku --all --wait"} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			s := s
			s.T = t
			s.run(line).exits(1, "no refresher", "hint: start one")
		})
	}
}
