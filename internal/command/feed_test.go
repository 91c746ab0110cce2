package command_test

import (
	"strings"
	"testing"
)

func TestTheTriggersOfARenamedDatasetAreNamedAndRemoved(t *testing.T) {
	s := newSite(t, watchedSKU)
	s.run("feed install").exits(0)
	s.datasets = strings.Replace(watchedSKU, "sku:", "item:", 1)
	s.run("feed install").exits(0)
	s.run("check").exits(0, "warning sku triggers", "`refresher feed uninstall sku`")
	s.run("feed uninstall typo").exits(2, "installed for item, sku")
	s.run("feed uninstall sku --json").exits(0, `"datasets":["item"]`)
	if out := s.run("check").exits(0, "ok item triggers").stdout; strings.Contains(out, "sku triggers") {
		t.Errorf("check printed\n%s", out)
	}
}

func TestWatchTrueFollowsAJoinAndADate(t *testing.T) {
	s := newSite(t, `
  sales:
    key: {day: date}
    query: select s.name from orders o join skus s on s.id = o.sku where o.day = key.day and (select count(*) from visits) >= 0
    keys: select day from orders
    ttl: 1h
    null_ttl: 1h
    bloom: true
    watch: true
    unwatched: [visits]
`)
	s.exec("create table orders (day date primary key, sku bigint); create table visits (); insert into orders values ('2027-01-31', 7)")
	s.run("feed install").exits(0)
	s.run("check").exits(0, "ok sales public.skus a change refreshes keys by id through public.orders",
		`warning sales public.orders the way from a change to its keys has no index; run CREATE INDEX ON public.orders ("sku")`)
	s.serve()
	s.eventually("status sales --json", `"in_use":true`)
	s.run("get sales 2027-01-31").exits(0, "sku 7")
	s.run("get sales 2027-02-30").exits(2, "is not a date")
	s.exec("update skus set name = 'renamed' where id = 7; insert into orders values ('2027-02-01', 8)")
	s.eventually("get sales 2027-01-31", "renamed")
	s.eventually("get sales 2027-02-01", "sku 8")

	// No trigger sees this.
	s.exec("alter table skus alter name type text using upper(name)")
	s.eventually("get sales 2027-01-31", "RENAMED")
}

func TestWatchTrueRefusesAFunctionWithItsLine(t *testing.T) {
	s := newSite(t, strings.Replace(sku, "name, price", "label(id)", 1)+"    watch: true\n")
	s.exec("create function label(bigint) returns text stable language sql as 'select name from skus where id = $1'")
	s.run("feed install").exits(2, `everwarm.yaml:6: dataset "sku": watch: query calls public.label,`)
}
