package outage_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
)

func TestAFullRedisGivesRightAnswersAndALogLine(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"noeviction", "volatile-lru", "allkeys-lru"} {
		t.Run(policy, func(t *testing.T) {
			g := privateRig(t, sandbox.RedisOptions{Args: []string{"--maxmemory", "4mb", "--maxmemory-policy", policy}})
			// 600 rows of 8 KB that do not compress.
			g.table.Exec("update TABLE set name = (select string_agg(md5(id || '/' || n), '') from generate_series(1, 256) n) where id <= 600")
			g.def.TTL = time.Hour
			g.start()
			r := g.loading()
			for ids := range slices.Chunk(span(1, 600), 25) {
				found, err := r.GetMany(t.Context(), ids)
				for _, id := range ids {
					if found[id].ID != id || g.table.Loads(id) > 4 {
						t.Fatalf("id %d read as id %d after %d loads: %v", id, found[id].ID, g.table.Loads(id), err)
					}
				}
			}
			g.table.Set(1, 50)
			_ = r.Invalidate(t.Context(), 1) // it may fail, and holds for this process anyway
			g.expect(r, 1, 50)
			// A process looks for evictions only while it loads.
			absent := int64(0)
			g.until("a log line that names maxmemory", func() bool {
				absent--
				_, _ = r.Get(t.Context(), absent)
				return g.Log.Has("maxmemory")
			})
		})
	}
}

// fill makes Redis refuse writes.
func (g *rig) fill() {
	g.t.Helper()
	must(g.t, g.RDB.Set(g.t.Context(), "ballast", strings.Repeat("x", 3<<20), 0).Err())
	must(g.t, g.RDB.ConfigSet(g.t.Context(), "maxmemory", "3mb").Err())
}

func TestAFullRedisIsStillSwept(t *testing.T) {
	g := privateRig(t, sandbox.RedisOptions{})
	g.def.Retain = 2 * time.Second
	g.start()
	g.expect(g.remote(), 1, 100)
	g.fill()
	g.until("the unread key to go", func() bool { return g.Raw("sku:1") == "" })
}

func TestChangesMadeWhileRedisIsFullAreNotLost(t *testing.T) {
	g := privateRig(t, sandbox.RedisOptions{})
	g.watch()
	g.start()
	r := g.remote()
	g.awaitFresh(r, 1, 100)
	g.awaitFresh(r, 2, 100)
	g.fill()
	g.table.Exec("update TABLE set price = 50 where id <= 2")
	must(t, g.remote().Invalidate(t.Context(), 2))
	g.until("the invalidated value to go", func() bool { _, err := r.Get(t.Context(), 2); return err != nil })
	g.until("a log line that names maxmemory", func() bool { return g.Log.Has("maxmemory") })

	must(t, g.RDB.ConfigSet(t.Context(), "maxmemory", "0").Err())
	g.awaitFresh(r, 1, 50)
	g.awaitFresh(r, 2, 50)
}
