package command_test

import (
	"strings"
	"testing"
)

func TestCheckFindsAnotherDeploymentOnTheFeed(t *testing.T) {
	s := newSite(t, watchedSKU+"deployment: shop\n")
	s.run("feed install").exits(0)
	s.run("check").exits(0, "ok sku feed")
	s.exec("select setval('everwarm_feed_shop.pulse', (extract(epoch from now())::bigint - 12) * 1000000000 + 7)")
	s.run("check").exits(0, "ok sku feed")

	s.serve()
	other := s
	other.prefix = "other-" + s.prefix
	other.eventually("check", "its own `deployment` name")
	other.run("check").exits(4, "error sku feed")
	s.run("check").exits(0, "ok sku feed")
	if keys, err := s.client().Keys(t.Context(), other.prefix+"*").Result(); len(keys) > 0 || err != nil {
		t.Errorf("check wrote %q, %v", keys, err)
	}
}

func TestCheckExplainsAParameter(t *testing.T) {
	s := newSite(t, strings.Replace(sku, "key.id", "$1", 1))
	s.run("check").exits(4, "such as $1, write key.id")
}

func TestAWrongWatchIsNamedWithItsLine(t *testing.T) {
	s := newSite(t, sku)
	for watch, cause := range map[string]string{
		"{table: nosuch, key: [id]}":   "nosuch is not a table",
		"{table: skus, key: [nosuch]}": `skus has no column "nosuch"`,
	} {
		s.datasets = sku + "    watch: [" + watch + "]\n"
		for _, line := range []string{"feed install", "feed sql"} {
			s.run(line).prints(2).exits(2, `everwarm.yaml:6: dataset "sku": watch: `+cause)
		}
	}
}
