package cli_test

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
