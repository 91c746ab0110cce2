package maintenance_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/maintenance"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// crowded is a private Redis that a test fills.
type crowded struct {
	*testbed.Fleet
	process *testbed.Process
	served  []*engine.Dataset
	t       *testing.T
}

func newCrowded(t *testing.T, args ...string) *crowded {
	t.Parallel()
	f := testbed.New(t, sandboxtest.Redis(t, sandbox.RedisOptions{Args: args}))
	return &crowded{Fleet: f, process: f.Process(), t: t}
}

// fill stores the ids from 1 to n of a dataset, at 8 KB each.
func (c *crowded) fill(name string, n int64, pinned ...int64) *engine.Dataset {
	return c.fillWith(8000, name, n, pinned...)
}

func (c *crowded) fillWith(size int, name string, n int64, pinned ...int64) *engine.Dataset {
	value := make([]byte, size)
	_, _ = rand.Read(value)
	d := c.process.Open(dataset.Def[int64, []byte]{
		Name: name, Batch: 500, Timeout: time.Minute, Hot: dataset.Hot[int64]{IDs: pinned},
		Load: func(_ context.Context, ids []int64) (map[int64][]byte, error) {
			values := map[int64][]byte{}
			for _, id := range ids {
				values[id] = value
			}
			return values, nil
		},
	})
	for ids := range slices.Chunk(testbed.IDs(1, n), min(500, 1+160_000/size)) {
		testbed.Load(c.t, d, ids...)
	}
	c.served = append(c.served, d)
	return d
}

// neglect has Redis believe that a dataset's ids from first to last have not been read for an hour.
func (c *crowded) neglect(name string, first, last int64) {
	const script = `redis.call('RESTORE', KEYS[1], 0, redis.call('DUMP', KEYS[1]), 'REPLACE', 'IDLETIME', 3600) return 1`
	for _, id := range testbed.IDs(first, last) {
		must(c.t, c.RDB.Eval(c.t.Context(), script, []string{c.Prefix + name + ":" + id}).Err())
	}
}

func (c *crowded) memory() maintenance.Memory {
	return maintenance.ReadMemory(redisconn.Info(c.RDB.Info(c.t.Context(), "memory").Val()))
}

// evictUntil makes Redis 97% full, and runs an evictor until it logs a text.
func (c *crowded) evictUntil(text string) {
	time.Sleep(200 * time.Millisecond) // a value that has only just been loaded is always kept
	// The buffers of connections that sent large values would shrink later, and Redis would be less full.
	must(c.t, c.RDB.ClientKillByFilter(c.t.Context(), "type", "normal", "skipme", "no").Err())
	must(c.t, c.RDB.ConfigSet(c.t.Context(), "maxmemory", fmt.Sprint(c.memory().Used*100/97)).Err())
	run(c.t, (&maintenance.Evictor{Process: c.process.Process, Datasets: c.served}).Run)
	sandboxtest.Eventually(c.t, "the log to say "+text, func() bool { return c.Log.Has(text) })
}

// run runs a service until the test ends.
func run(t *testing.T, service func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { service(t.Context()) })
	t.Cleanup(running.Wait)
}

func TestEvictionTakesTheLeastReadButNothingPinnedHotOrForeign(t *testing.T) {
	c := newCrowded(t)
	d := c.fill("sku", 599, 1, 2, 3, 4, 5)
	hot := map[string]int{"6": 9000, "7": 9000, "8": 9000, "9": 9000}
	_, err := d.HotSet.Report(t.Context(), 1000, hot)
	must(t, errors.Join(err, c.RDB.Set(t.Context(), c.Prefix+"sku:0", "theirs", 0).Err()))
	c.neglect("sku", 10, 299)
	c.neglect("sku", 0, 9)
	c.evictUntil("keys were removed")

	if share := c.memory().Share(); share >= maintenance.EvictFrom {
		t.Errorf("Redis is still %.0f%% full", 100*share)
	}
	testbed.Equal(t, "the protected keys", len(c.Keys("sku:?")), 10)
	testbed.Equal(t, "the keys that were read lately", len(c.Keys("sku:[345][0-9][0-9]")), 300)
	testbed.Equal(t, "the keys counted", c.process.Counts.Of(dataset.KeyEvicted), 600-len(c.Keys("sku:*"))+len(c.Keys("sku:*:*")))
}

func TestEvictionTakesDeadEntriesFirst(t *testing.T) {
	c := newCrowded(t)
	dead := c.fill("dead", 200)
	c.fill("live", 400)
	c.neglect("live", 1, 400)
	must(t, dead.State.InvalidateAll(t.Context()))
	c.evictUntil("keys were removed")
	testbed.Equal(t, "the dead entries", len(c.Keys("dead:*")), 0)
	testbed.Equal(t, "the live ones", len(c.Keys("live:*")), 400)
}

func TestEvictionTakesAbsentMarkersFirstAndStopsIfThatIsEnough(t *testing.T) {
	c := newCrowded(t)
	c.fill("sku", 300)
	c.neglect("sku", 1, 300)
	absent := c.process.Open(dataset.Def[string, int]{
		Name: "user", NullTTL: time.Hour, Load: func(context.Context, []string) (map[string]int, error) { return nil, nil },
	})
	c.served = append(c.served, absent)
	for ids := range slices.Chunk(testbed.IDs(1, 600), 20) {
		for i := range ids {
			ids[i] += strings.Repeat("x", 1000)
		}
		testbed.Load(t, absent, ids...)
	}
	c.evictUntil("keys were removed")
	testbed.Equal(t, "the markers", len(c.Keys("user:*")), 0)
	testbed.Equal(t, "the values", len(c.Keys("sku:*")), 300)
	testbed.Equal(t, "the ledger of markers", len(c.Keys("everwarm:markers:*")), 0)
}

func TestWithoutOBJECTEvictionTakesWhatWasUsedLongestAgo(t *testing.T) {
	c := newCrowded(t, "--rename-command", "OBJECT", "", "--rename-command", "DBSIZE", "", "--rename-command", "PTTL", "")
	d := c.fill("sku", 599)
	must(t, d.Entries.Touch(t.Context(), testbed.IDs(1, 99)))
	c.evictUntil("keys were removed")
	if share := c.memory().Share(); share >= maintenance.EvictFrom {
		t.Errorf("Redis is still %.0f%% full", 100*share)
	}
	testbed.Equal(t, "the keys that were read lately", len(c.Keys("sku:?"))+len(c.Keys("sku:??")), 99)
	testbed.Equal(t, "the keys that were loaded lately", len(c.Keys("sku:[45][0-9][0-9]")), 200)
}

func TestUnderAnLFUPolicyEvictionTakesTheLeastOftenRead(t *testing.T) {
	c := newCrowded(t, "--maxmemory-policy", "volatile-lfu", "--lfu-log-factor", "0")
	c.fill("sku", 599)
	for _, id := range slices.Repeat(testbed.IDs(1, 9), 20) {
		c.Raw("sku:" + id)
	}
	c.evictUntil("keys were removed")
	testbed.Equal(t, "the keys that are read often", len(c.Keys("sku:?")), 9)
}

func TestNothingIsEvictedToMakeRoomForOtherData(t *testing.T) {
	c := newCrowded(t)
	c.fill("sku", 100)
	must(t, c.RDB.Set(t.Context(), "theirs", strings.Repeat("x", 4<<20), 0).Err())
	c.evictUntil("other data")
	testbed.Equal(t, "the entries", len(c.Keys("sku:*")), 100)
	sandboxtest.Eventually(t, "the metric", func() bool { return c.process.Counts.Level(dataset.RedisMemory) > maintenance.EvictFrom })
}

func TestAFewLargeValuesAmongManySmallOnesAreEvicted(t *testing.T) {
	c := newCrowded(t)
	c.fillWith(1, "small", 4000)
	c.fillWith(1<<20, "large", 8)
	c.neglect("large", 1, 8)
	c.evictUntil("keys were removed")
	if share := c.memory().Share(); share >= maintenance.EvictFrom {
		t.Errorf("Redis is still %.0f%% full", 100*share)
	}
	testbed.Equal(t, "the small entries", len(c.Keys("small:*")), 4000)
}

func TestKeysThatAreOnlyNamedLikeOursDoNotCountAsOurs(t *testing.T) {
	c := newCrowded(t)
	c.fillWith(1, "sku", 100)
	for i := range 100 {
		must(t, c.RDB.Set(t.Context(), fmt.Sprint(c.Prefix, "sku:session-", i), strings.Repeat("x", 40_000), 0).Err())
	}
	c.evictUntil("other data")
	testbed.Equal(t, "the keys", len(c.Keys("sku:*")), 200)
}

func TestEvictedKeysLeaveTheIndex(t *testing.T) {
	c := newCrowded(t)
	must(t, c.process.Named("sku").State.StartIndex(t.Context()))
	d := c.fill("sku", 599)
	c.evictUntil("keys were removed")
	size, err := d.Index.Size(t.Context())
	must(t, err)
	testbed.Equal(t, "the ids in the index", int(size), len(c.Keys("sku:*")))
}
