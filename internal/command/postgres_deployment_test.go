package command_test

import (
	"crypto/rand"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

// newRole creates a role that can log in. It returns its name, and the site as that role sees it.
func (s site) newRole(options string) (string, site) {
	name := "role_" + strings.ToLower(rand.Text())
	s.exec("create role " + name + " login password 'secret' " + options)
	s.postgres = s.withURL(s.postgres, func(u *url.URL) { u.User = url.UserPassword(name, "secret") })
	return name, s
}

// with returns the site with more parameters in its Postgres URL.
func (s site) with(parameters string) site {
	s.postgres += "&" + parameters
	return s
}

func TestRowSecurityIsRefusedUnlessTheURLAcceptsIt(t *testing.T) {
	s := newSite(t, sku)
	role, narrow := s.newRole("")
	s.exec("grant select on skus to " + role + "; alter table skus enable row level security; create policy few on skus using (id < 3)")
	narrow.refuses(`table "skus"`, "BYPASSRLS", "row_security=on")
	onlyKeys := narrow
	onlyKeys.datasets = strings.Replace(sku, "select id, name, price from skus where id = key.id", "select key.id", 1)
	onlyKeys.refuses("keys:", `table "skus"`)

	accepting := narrow.with("row_security=on")
	accepting.prefix += "accepting:"
	accepting.run("check").exits(0)
	accepting.serve()
	accepting.run("get sku 2").exits(0, "sku 2")
	accepting.run("get sku 3").exits(3)

	// A policy that comes while the refresher runs fails the load, and does not make the row absent.
	s.exec("alter table skus disable row level security")
	narrow.serve()
	s.exec("alter table skus enable row level security")
	narrow.run("get sku 3").exits(1, `table "skus"`)
	s.exec("alter role " + role + " bypassrls")
	narrow.eventually("get sku 3", "sku 3")
}

func TestARoleThatLacksARightIsRefused(t *testing.T) {
	s := newSite(t, strings.Replace(sku, "name, price", "label(name), price", 1))
	role, narrow := s.newRole("")
	s.exec("create function label(text) returns text language plpgsql as 'begin return $1; end'; revoke execute on function label from public")
	narrow.refuses("permission denied for table skus", "GRANT")
	s.exec("grant select (id, name) on skus to " + role)
	narrow.refuses("permission denied for table skus")
	s.exec("grant select (price) on skus to " + role)
	narrow.refuses("permission denied for function label")
	s.exec("grant execute on function label to " + role)
	narrow.run("check").exits(0)

	_, outsider := s.newRole("")
	s.exec("revoke connect on database " + s.parse(s.postgres).Path[1:] + " from public")
	outsider.refuses("permission denied for database")
}

func TestAReadOnlyRoleLoadsAndCannotWatch(t *testing.T) {
	s := newSite(t, sku)
	role, narrow := s.newRole("")
	s.exec("grant select on skus to " + role + "; alter role " + role + " set default_transaction_read_only = on")
	narrow.serve()
	narrow.run("get sku 1").exits(0, "sku 1")
	narrow.datasets = watchedSKU
	narrow.refuses("watch must write", "default_transaction_read_only")
}

func TestASmallPoolIsObeyed(t *testing.T) {
	// Each schedule's scan holds a connection while it waits for its jobs, which need others.
	var datasets string
	for _, name := range []string{"sku", "b", "c", "d"} {
		datasets += strings.Replace(sku, "sku:", name+":", 1) + "    schedule: \"@every 1h\"\n"
	}
	s := newSite(t, datasets+"  slow:\n    key: {id: int}\n    batch: 10\n    query: select key.id from pg_sleep(0.002 + 0 * key.id)\n")
	role, narrow := s.newRole("connection limit 3")
	s.exec("grant select on skus to " + role)
	log := narrow.with("pool_max_conns=3").serve()
	narrow.with("pool_max_conns=1").refuses("set pool_max_conns to 2")
	var readers sync.WaitGroup
	for first := 0; first < 300; first += 30 {
		line := "get slow"
		for id := range 30 {
			line += fmt.Sprint(" ", first+id)
		}
		readers.Go(func() {
			if o := s.run(line); o.code != 0 {
				t.Errorf("a read failed: %s", o.stderr)
			}
		})
	}
	readers.Wait()
	for _, name := range []string{"sku", "b", "c", "d"} {
		s.eventually("inspect "+name+" 1200", "sku 1200")
	}
	if strings.Contains(log.String(), "too many connections") {
		t.Error("the refresher went past the role's limit")
	}
}

func TestStandbysAndASwitchover(t *testing.T) {
	s := newSite(t, watchedSKU)
	old := sandboxtest.Postgres(t)
	s.postgres = old.URL()
	s.exec(tables)
	s.run("feed install").exits(0)
	standby := s
	standby.postgres = sandboxtest.Standby(t, old).URL()

	standby.refuses("standby mode", "name the primary")
	standby.with("target_session_attrs=read-write").refuses("read only connection")
	standby.with("target_session_attrs=prefer-standby").refuses("neither watch nor bloom")
	lagging := standby.with("target_session_attrs=standby")
	lagging.prefix, lagging.datasets = s.prefix+"lagging:", sku
	lagging.run("check").exits(0)
	lagging.serve()
	lagging.run("get sku 1").exits(0, "sku 1")

	both, primary := s, s
	both.postgres = s.withURL(standby.postgres, func(u *url.URL) { u.Host += "," + s.parse(primary.postgres).Host })
	both.run("check").exits(0) // It passes over the standby, which is listed first.
	both.with("target_session_attrs=read-write").serve()
	s.run("get sku 1 2").exits(0, "sku 1")

	primary.exec("alter system set default_transaction_read_only = on")
	primary.exec("select pg_reload_conf()")
	standby.exec("select pg_promote()")
	standby.exec("update skus set name = 'watched' where id = 1")
	s.eventually("get sku 1", "watched")
	standby.exec("alter table skus disable trigger all; update skus set name = 'unwatched' where id = 2")
	s.run("refresh sku 2 --wait").exits(0)
	s.run("get sku 2").exits(0, "unwatched")
}

func TestTheDocumentedGrantsWorkAndEachIsNeeded(t *testing.T) {
	s := newSite(t, busySKU)
	roles, names := map[string]site{}, []string{"shop", s.parse(s.postgres).Path[1:]}
	for _, documented := range []string{"installer", "refresher", "app"} {
		name, role := s.newRole("")
		role.datasets += "deployment: default\n"
		roles[documented], names = role, append(names, documented, name)
	}
	named := strings.NewReplacer(names...).Replace
	s.exec(named("revoke all on database shop from public; grant connect on database shop to installer, refresher, app; alter table skus owner to app"))

	grants := s.documented("postgres.md", "grant")
	onTheFeed := func(grant string) bool { return strings.Contains(grant, "everwarm_feed") }
	s.exec(named(strings.Join(slices.DeleteFunc(slices.Clone(grants), onTheFeed), "\n")))
	roles["installer"].run("feed install").exits(0)
	s.exec(named(strings.Join(grants, "\n")))

	refresher, revoked := roles["refresher"], 0
	for _, grant := range grants {
		if m := regexp.MustCompile(`^grant (.+) on (.+) to refresher;`).FindStringSubmatch(grant); m != nil {
			for right := range strings.SplitSeq(m[1], ", ") {
				s.exec(named("revoke " + right + " on " + m[2] + " from refresher"))
				refresher.refuses("GRANT")
				s.exec(named(grant))
				revoked++
			}
		}
	}
	if revoked < 8 {
		t.Errorf("only %d of the refresher's rights were found in the manual", revoked)
	}
	refresher.worksFor(roles["app"])
	roles["app"].exec("select everwarm_feed_default.announce('sku', '1')")
}
