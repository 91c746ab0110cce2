package change_test

import (
	"errors"
	"testing"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/internal/testbed"
)

func TestAChangeMarksOrRemovesAValue(t *testing.T) {
	f := servers.Fleet(t)
	d := f.Process().Open(testbed.NewPrices(t, 3).Def())
	testbed.Load(t, d, "1", "2")
	loaded := f.Header("sku:1")

	marked, err := d.Changer.MarkStale(t.Context(), []string{"1", "3"})
	must(t, err)
	if h := f.Header("sku:1"); !h.Marked || h.Version <= loaded.Version || !marked[0].Cached || marked[1].Cached {
		t.Errorf("got the header %+v, and %+v", h, marked)
	}
	// More ids than one round trip takes.
	marked, err = d.Changer.Invalidate(t.Context(), testbed.IDs(-600, 1))
	must(t, err)
	testbed.Equal(t, "the last result", marked[601].ID, "1")
	testbed.Equal(t, "the keys", f.Keys("sku:*"), []string{"sku:2"})
}

func TestAnInvalidationThatFailedIsRepeated(t *testing.T) {
	f := servers.Fleet(t)
	tap := f.Tap()
	d := f.ProcessOn(tap.UniversalClient, engine.Config{}).Open(testbed.NewPrices(t, 2).Def())
	testbed.Load(t, d, "1", "2")
	tap.Break()
	if _, err := d.Changer.Invalidate(t.Context(), []string{"1", "2"}); !errors.Is(err, redisconn.ErrRedis) || !d.Changer.Pending("1") {
		t.Fatalf("got %v, and nothing is pending", err)
	}
	tap.Mend()

	reads := []store.Read{{ID: "1"}}
	if d.Changer.Get(t.Context(), reads); reads[0].Raw != "" || reads[0].Err != nil || f.Raw("sku:1") != "" {
		t.Errorf("a read found the old value, or failed: %v", reads[0].Err)
	}
	sandboxtest.Eventually(t, "the unread key to go too", func() bool { return f.Raw("sku:2") == "" && !d.Changer.Pending("2") })
}

func TestAFailedInvalidationThatFindsNoMemoryIsNotLost(t *testing.T) {
	f := servers.Fleet(t)
	tap := f.Tap()
	d := f.ProcessOn(tap.UniversalClient, engine.Config{}).Open(testbed.NewPrices(t, 1).Def())
	testbed.Load(t, d, "1")
	for full := false; !full; {
		full = (&memory.Account{Pool: d.Process.Conn.Memory.Backlog}).Take(100) != nil
	}
	tap.Break()
	if _, err := d.Changer.Invalidate(t.Context(), []string{"1"}); !errors.Is(err, redisconn.ErrRedis) {
		t.Fatalf("got %v", err)
	}
	tap.Mend()
	other := f.Process().Named("sku")
	sandboxtest.Eventually(t, "the value to be invalid for others", func() bool {
		_, err := other.State.Poll(t.Context())
		return err == nil && !other.State.Generation().Includes(f.Header("sku:1").Generation)
	})
}
