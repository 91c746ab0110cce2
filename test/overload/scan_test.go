package overload_test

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

	"github.com/everwarm/everwarm/internal/maintenance"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

const (
	// smallRedis is the maxmemory of each master. Long ids fill it with few reads.
	smallRedis = 6 << 20
	longID     = 1000
	// mostMarkers is how many of those fit in the budget for markers, a fifth of maxmemory.
	mostMarkers = smallRedis / 5 / longID
)

func newSmallFleet(t *testing.T, topology sandbox.Topology) *testbed.Fleet {
	t.Parallel()
	options := sandbox.RedisOptions{Topology: topology, Args: []string{"--maxmemory", fmt.Sprint(smallRedis), "--repl-backlog-size", "64kb"}}
	return testbed.New(t, sandboxtest.Redis(t, options))
}

// longIDs returns n ids that start with a name.
func longIDs(name string, n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = fmt.Sprintf("%s%0*d", name, longID-len(name), i)
	}
	return ids
}

// nothing is a loader that finds no row.
func nothing[K comparable](context.Context, []K) (map[K]int, error) { return nil, nil }

// scan reads keys that have no value, a few at a time.
func scan[K comparable](t *testing.T, r *reader.Reader[K, int], keys []K, want error) {
	for some := range slices.Chunk(keys, 25) {
		if found, err := r.GetMany(patient(t), some); len(found) > 0 || !errors.Is(err, want) {
			t.Errorf("a scan found %d keys: %.300v", len(found), err)
			return
		}
	}
}

func fullness(t *testing.T, f *testbed.Fleet) float64 {
	return maintenance.ReadMemory(redisconn.Info(f.RDB.Info(t.Context(), "memory").Val())).Share()
}

func TestScansOfAbsentIDsStayWithinTheBudgetForMarkers(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		topology sandbox.Topology
		masters  int
		remote   bool
	}{{sandbox.Single, 1, true}, {sandbox.Sentinel, 1, false}, {sandbox.Cluster, 3, true}} {
		t.Run(string(c.topology), func(t *testing.T) {
			s := &shop{Fleet: newSmallFleet(t, c.topology), Prices: testbed.NewPrices(t, 200), t: t}
			s.def = s.Def()
			source := testbed.NewProbe(t, nothing[string])
			defs := []dataset.Def[string, int]{{Name: "user", Load: source.Load, NullTTL: time.Hour}, {Name: "page", Load: source.Load, NullTTL: time.Hour}}
			if c.remote {
				s.Worker(s.def, defs[0], defs[1])
				defs[0], defs[1] = testbed.Remote(defs[0]), testbed.Remote(defs[1])
			}
			prices := s.reader()
			_, err := prices.GetMany(patient(t), span(1, 200))
			must(t, err)
			testbed.AwaitStores(prices, span(1, 200)...)

			var scanning sync.WaitGroup
			for _, def := range defs {
				r := testbed.For(s.Client(reader.Config{}), def)
				scanning.Go(func() { scan(t, r, longIDs(def.Name, c.masters*mostMarkers*3/4), nil) })
			}
			scanning.Wait()
			if n := len(s.Keys("user:*")) + len(s.Keys("page:*")); n < c.masters*mostMarkers/5 || n > c.masters*mostMarkers {
				t.Errorf("Redis holds %d markers", n)
			}
			testbed.Equal(t, "the real values", len(s.Keys("sku:*")), 200)

			r := testbed.For(s.Client(reader.Config{DisableLocal: true}), defs[0])
			for range 50 {
				if _, err := r.Get(patient(t), "popular"); !errors.Is(err, reader.ErrNotFound) {
					t.Fatal(err)
				}
			}
			if loads := source.Loads("popular"); loads > 10 {
				t.Errorf("50 reads of one absent id took %d loads", loads)
			}
		})
	}
}

func TestAScanOfBadIDsLeavesFewFailures(t *testing.T) {
	f := newSmallFleet(t, sandbox.Single)
	r := testbed.For(f.Client(reader.Config{}), dataset.Def[string, int]{
		Name: "user", TTL: time.Hour,
		Load: func(_ context.Context, ids []string) (map[string]int, error) {
			failed := dataset.KeyErrors[string]{}
			for _, id := range ids {
				failed[id] = dataset.ErrBadKey
			}
			return nil, failed
		},
	})
	scan(t, r, longIDs("bad", mostMarkers/2), reader.ErrBadKey)
	if n := len(f.Keys("rebuild:*")); n == 0 || n >= mostMarkers/2 { // An id that is asked for once gets half of the budget.
		t.Errorf("Redis holds %d failures", n)
	}
}

func TestAnAbsentIDThatWasNotStoredHidesNoNewRow(t *testing.T) {
	f := newSmallFleet(t, sandbox.Single)
	var rows sync.Map
	def := dataset.Def[string, int]{Name: "user", NullTTL: time.Hour, Load: func(_ context.Context, ids []string) (map[string]int, error) {
		found := map[string]int{}
		for _, id := range ids {
			if _, ok := rows.Load(id); ok {
				found[id] = 1
			}
		}
		return found, nil
	}}
	r := testbed.For(f.Client(reader.Config{}), def)
	scan(t, r, longIDs("scan", mostMarkers), nil)
	ids := longIDs("new", 25)
	scan(t, r, ids, nil)
	testbed.AwaitStores(r, ids...)
	ids = slices.DeleteFunc(ids, func(id string) bool { return f.Raw("user:"+id) != "" })
	if len(ids) == 0 {
		t.Fatal("every marker was stored")
	}
	// No commit would reach a local entry of a key that the index of keys lacks.
	rows.Store(ids[0], true)
	_, err := r.Get(patient(t), ids[0])
	must(t, err)
}

func TestTheIndexOfKeysLosesAbsentIDsWithTheirMarkers(t *testing.T) {
	type pair struct {
		Site string
		Page int
	}
	t.Parallel()
	for name, nullTTL := range map[string]time.Duration{"turned away": time.Hour, "expired": time.Second} {
		t.Run(name, func(t *testing.T) {
			f := newSmallFleet(t, sandbox.Single)
			def := dataset.Def[pair, int]{Name: "page", Load: nothing[pair], NullTTL: nullTTL}
			d := f.Process().Open(def)
			must(t, d.State.StartIndex(t.Context()))
			var keys []pair
			for _, site := range longIDs("site", mostMarkers/2) {
				keys = append(keys, pair{site, 1})
			}
			scan(t, testbed.For(f.Client(reader.Config{}), def), keys, nil)
			eventually(t, "the index to hold just the markers", func() bool {
				members, err := d.Index.Size(t.Context())
				markers := len(f.Keys("page:*"))
				return err == nil && int(members) == 2*markers && (markers > 0) == (nullTTL == time.Hour)
			})
			if n := len(f.Keys("page:*")); n > mostMarkers/3 {
				t.Errorf("Redis holds %d markers, each with two members of the index", n)
			}
		})
	}
}

func TestAScanOfRealKeysNeverFillsRedis(t *testing.T) {
	t.Parallel()
	for name, remote := range map[string]bool{"loader": false, "worker": true} {
		t.Run(name, func(t *testing.T) {
			// Once this Redis is full, it evicts the other program's sessions, and then refuses its writes.
			const sessions = 2000
			f := newSmallFleet(t, sandbox.Single)
			theirs := f.RDB.Pipeline()
			theirs.ConfigSet(t.Context(), "maxmemory-policy", "volatile-lru")
			for i := range sessions {
				theirs.Set(t.Context(), fmt.Sprint(f.Prefix, "session:", i), "", time.Hour)
			}
			_, err := theirs.Exec(t.Context())
			must(t, err)
			value := make([]byte, 8000)
			_, _ = rand.Read(value)
			def := dataset.Def[int64, []byte]{Name: "file", Timeout: time.Minute, Load: func(_ context.Context, ids []int64) (map[int64][]byte, error) {
				values := map[int64][]byte{}
				for _, id := range ids {
					values[id] = value
				}
				return values, nil
			}}
			if remote {
				f.Worker(def)
				def = testbed.Remote(def)
			}
			r := testbed.For(f.Client(reader.Config{DisableLocal: true}), def)
			for ids := range slices.Chunk(span(1, smallRedis*5/4/8000), 5) {
				// A starved refresher may not evict in time.
				if found, err := r.GetMany(patient(t), ids); len(found) < len(ids) && (!remote || !strings.Contains(fmt.Sprint(err), "maxmemory")) {
					t.Fatalf("found %d of %v: %v", len(found), ids, err)
				}
				testbed.AwaitStores(r, ids...)
				must(t, f.RDB.Set(t.Context(), "theirs", "value", 0).Err())
			}
			testbed.Equal(t, "the sessions", len(f.Keys("session:*")), sessions)
			if share := fullness(t, f); share < 0.5 {
				t.Errorf("Redis is only %.0f%% full", 100*share)
			}
		})
	}
}
