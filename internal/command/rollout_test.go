package command_test

import (
	"context"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/command"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

// serveUntil starts a refresher, and returns a function that stops it.
func (s site) serveUntil() (stop func()) {
	s.Helper()
	ctx, cancel := context.WithCancel(s.Context())
	log, ended, args := new(transcript), make(chan struct{}), []string{"run", "-c", s.config()}
	go func() {
		defer close(ended)
		command.Run(ctx, args, strings.NewReader(""), log, log)
	}()
	stop = func() {
		cancel()
		<-ended
	}
	s.Cleanup(stop)
	log.awaitReady(s.T)
	return stop
}

func TestAQueryGainsAColumnAndAFilterBesideOldRefreshers(t *testing.T) {
	const settings = "\n  sku:\n    key: {id: int}\n    ttl: 1h\n    watch: true\n    query: "
	old := newSite(t, settings+"select id, name from skus where id = key.id\n")
	next := old
	next.datasets = settings + "select id, name, price from skus where id = key.id and id <> 2\n"
	old.run("feed install").exits(0)
	old.serve()
	old.eventually("status --json", `"feed":{"lag_seconds":0`)
	old.run("refresh sku 1 2 3 --wait").exits(0)

	type priced struct {
		Name  string
		Price float64
	}
	client, err := reader.New(old.client(), reader.Config{Prefix: old.prefix})
	old.must(err)
	defer client.Close()
	r, err := reader.For(client, dataset.Def[int64, priced]{Name: "sku"})
	old.must(err)
	if _, err := r.Get(t.Context(), 1); err == nil {
		t.Fatal("the old query has given a price")
	}

	next.run("feed install").exits(0)
	stop := next.serveUntil()
	sandboxtest.Eventually(t, "the new column", func() bool { value, _ := r.Get(t.Context(), 1); return value.Price == 1 })
	sandboxtest.Eventually(t, "the filtered row to go", func() bool { return next.run("get sku 2").code == 3 })
	next.run("status").exits(0, "sku 1 ", "Outdated for sku, and standing by")

	// Only the new definition follows this column, and no value has the old shape again.
	for _, price := range []string{"71", "72", "73", "74"} {
		next.exec("update skus set price = " + price + " where id = 1")
		sandboxtest.Eventually(t, "the price "+price, func() bool { return strings.Contains(next.run("get sku 1").exits(0, "price").stdout, price) })
		next.run("refresh sku 3 --wait").exits(0)
		next.run("get sku 3").exits(0, "price")
	}

	stop()
	old.eventually("get sku 2", `"sku 2"`)
	old.exec("update skus set name = 'back' where id = 2")
	old.eventually("get sku 2", `"back"`)
	old.run("status --json").exits(0, `"outdated_refreshers":[]`)
}

func TestASecondTenantOnOnePrefixIsRefusedWhileTheFirstLives(t *testing.T) {
	first := newSite(t, sku)
	first.exec("create schema other; create table other.skus as select id, 'theirs' as name, price from skus")
	second, same, elsewhere, join := first, first, first, map[bool]string{true: "&", false: "?"}[strings.Contains(first.postgres, "?")]
	second.postgres += join + "search_path=other"
	same.postgres = strings.Replace(first.postgres, "127.0.0.1", "localhost", 1) + join + "search_path=public"
	elsewhere.postgres = servers.Database(t)
	elsewhere.exec(tables)

	stop := first.serveUntil()
	first.run("get sku 1").exits(0, `"sku 1"`)
	second.run("run").exits(2, `dataset "sku"`, "search_path public", "search_path other", "its own prefix")
	second.run("check").exits(4, "error sku database")
	elsewhere.run("run").exits(2, "load it from elsewhere")
	same.serveUntil()()
	first.run("inspect sku 1").exits(0, "state fresh")

	stop()
	second.run("check").exits(0)
	second.serve()
	second.run("get sku 1").exits(0, `"theirs"`)
}

func TestWhere(t *testing.T) {
	s := newSite(t, `
  page:
    key: {shelf: int, lang: text}
    query: select name from skus where id = key.shelf
`+sku[1:])
	s.serve()
	s.run("refresh page 2/de 2/en 12/de 5000/a=b --wait").exits(0)
	s.awaitNoJobs("page")
	s.exec("update skus set name = 'new' where id = 2; insert into skus values (5000, 'born')")
	blind := s.withoutDatabase()
	blind.run("refresh page --where shelf=02 --wait").prints(0, "page: 2 changed, 0 unchanged, 0 absent, 0 failed")
	blind.run("refresh page --where lang=a=b").exits(0, "Queued a refresh of 1 id")
	blind.eventually("get page 5000/a=b", `"born"`)
	blind.run("refresh page --where shelf=7").exits(0, "0 ids")
	s.awaitNoJobs("page")
	blind.run("invalidate page --where lang=de --where shelf=12").exits(0, "Invalidated 1 id")
	blind.run("invalidate page --where lang=de").exits(0, "Invalidated 1 id")
	blind.run("inspect page 2/en").exits(0, "state fresh")

	for line, text := range map[string]string{
		"refresh page --where shelf":                   "PART=VALUE",
		"refresh page --where shelf=1 --where shelf=2": "each part once",
		"refresh page --where shelf=x":                 "integer",
		"invalidate page --where game=2":               `no part "game"`,
		"invalidate page --where shelf=2 --all":        "--where takes no",
		"invalidate page 2/de --where shelf=2":         "--where takes no",
		"invalidate sku --where id=2":                  "has several",
	} {
		blind.run(line).exits(2, text)
	}
}
