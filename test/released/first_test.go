package released

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

// The keys and values of testdata/first/everwarm.yaml.
type (
	sku struct {
		ID          int64
		Name, Price string
		Added       time.Time
	}
	stockKey struct {
		Depot string
		SKU   int64
	}
	stock  struct{ Units int }
	banner struct{ Text string }
)

func newSKU(id int64, name, price string) sku {
	return sku{id, name, price, time.Date(2024, time.February, 29, 12, 30, 0, 1000, time.UTC)}
}

// readers have no loader, so with no refresher they can only return what Redis already holds.
type readers struct {
	skus    *reader.Reader[int64, sku]
	stocks  *reader.Reader[stockKey, []stock]
	banners *reader.Reader[struct{}, banner]
}

func newReaders(d *deployment) readers {
	return readers{
		skus:    newReader(d, dataset.Def[int64, sku]{Name: "sku"}),
		stocks:  newReader(d, dataset.Def[stockKey, []stock]{Name: "stock"}),
		banners: newReader(d, dataset.Def[struct{}, banner]{Name: "banner"}),
	}
}

func wantFromRedis[K comparable, V any](t *testing.T, r *reader.Reader[K, V], key K, want V, stale bool) {
	t.Helper()
	got, err := r.Lookup(t.Context(), key)
	if err != nil || !reflect.DeepEqual(got.Value, want) || got.Stale != stale || got.Source != reader.FromRedis || got.Age > time.Hour {
		t.Errorf("%v: got %+.80v, %v; want %+.80v from Redis with Stale %t", key, got, err, want, stale)
	}
}

func awaitValue[K comparable, V any](t *testing.T, what string, r *reader.Reader[K, V], key K, want V) {
	t.Helper()
	sandboxtest.Eventually(t, what, func() bool {
		got, err := r.Get(t.Context(), key)
		return err == nil && reflect.DeepEqual(got, want)
	})
}

func isNotFound[V any](_ V, err error) bool { return errors.Is(err, reader.ErrNotFound) }

func TestEnvelopesAreReadWithoutALoad(t *testing.T) {
	d := newDeployment(t, firstRelease, "envelopes.json")
	r := newReaders(d)

	t.Run("plain", func(t *testing.T) {
		wantFromRedis(t, r.skus, 1, newSKU(1, "kettle", "19.99"), false)
		wantFromRedis(t, r.stocks, stockKey{"eu/north", 1}, []stock{{7}}, false)
		wantFromRedis(t, r.banners, struct{}{}, banner{"Sale"}, false)
	})
	t.Run("compressed", func(t *testing.T) {
		wantFromRedis(t, r.skus, 2, newSKU(2, strings.Repeat("long ", 2000), "1.00"), false)
	})
	t.Run("absent", func(t *testing.T) {
		if got, err := r.skus.Get(t.Context(), 404); !errors.Is(err, reader.ErrNotFound) {
			t.Errorf("got %+v, %v; want ErrNotFound", got, err)
		}
		if got, err := r.stocks.Get(t.Context(), stockKey{"nowhere", 1}); len(got) != 0 || err != nil {
			t.Errorf("got %+v, %v; want an empty list", got, err)
		}
	})
	t.Run("marked", func(t *testing.T) {
		wantFromRedis(t, r.skus, 3, newSKU(3, "mug", "4.25"), true)
	})
	t.Run("with copies", func(t *testing.T) {
		// Inspect first: a read would repair a copy that it could not open.
		got := d.inspect("sku:4").Entry
		if !got.Pinned || !reflect.DeepEqual(got.Copies, []struct{ Current bool }{{true}, {true}, {true}}) {
			t.Errorf("got %+v, want a pinned key with 3 current copies", got)
		}
		for range 20 {
			wantFromRedis(t, r.skus, 4, newSKU(4, "teapot", "31.00"), false)
		}
	})
}

func TestQueuedJobsAreRun(t *testing.T) {
	d := newDeployment(t, firstRelease, "envelopes.json", "jobs.json")
	var loaded sync.Map
	w, err := worker.New(d.rdb, worker.Config{})
	d.must(err)
	d.must(w.Add(dataset.Def[int64, sku]{Name: "sku", Load: recordingLoader[int64](&loaded, newSKU(3, "cup", "5.00"))}))
	d.must(w.Add(dataset.Def[stockKey, []stock]{Name: "stock", Rows: dataset.Many, Load: recordingLoader[stockKey](&loaded, []stock{{9}})}))
	stopped := make(chan error)
	go func() { stopped <- w.Run(t.Context()) }()
	t.Cleanup(func() { d.must(<-stopped) })

	// Nobody has read yet, so only the saved jobs can ask for these loads.
	for _, key := range []any{int64(3), stockKey{"eu/south", 2}, stockKey{"west", 3}} {
		sandboxtest.Eventually(t, "the jobs' loads", func() bool {
			_, ok := loaded.Load(key)
			return ok
		})
	}
	r := newReaders(d)
	awaitValue(t, "the marked key's new value", r.skus, 3, newSKU(3, "cup", "5.00"))
	awaitValue(t, "the missing key's value", r.stocks, stockKey{"eu/south", 2}, []stock{{9}})
}

// recordingLoader gives every key the same value, and adds the key to loaded.
func recordingLoader[K comparable, V any](loaded *sync.Map, value V) func(context.Context, []K) (map[K]V, error) {
	return func(_ context.Context, keys []K) (map[K]V, error) {
		values := map[K]V{}
		for _, key := range keys {
			loaded.Store(key, true)
			values[key] = value
		}
		return values, nil
	}
}

func TestAFilterShardRejectsAbsentIDsAndAdmitsItsOwn(t *testing.T) {
	d := newDeployment(t, firstRelease, "filter.json")
	var ids struct{ Present, Absent []int64 }
	d.must(json.Unmarshal(d.readFile("filter_ids.json"), &ids))
	if len(ids.Present) == 0 || len(ids.Absent) == 0 {
		t.Fatalf("the fixture lacks ids: %+v", ids)
	}
	// The loader finds every id, so only the filter can say that one does not exist.
	members := newReader(d, dataset.Def[int64, bool]{Name: "member", Load: recordingLoader[int64](new(sync.Map), true)})

	for _, id := range ids.Absent {
		if !isNotFound(members.Get(t.Context(), id)) {
			t.Errorf("the shard did not reject %d", id)
		}
	}
	if found, err := members.GetMany(t.Context(), ids.Present); err != nil || len(found) != len(ids.Present) {
		t.Errorf("the shard admitted %d of its %d ids: %v", len(found), len(ids.Present), err)
	}
}

func TestOutboxRowsAreApplied(t *testing.T) {
	d := newDeployment(t, firstRelease, "envelopes.json")
	d.startPostgres("tables.sql", "feed.sql")
	unchanged := d.inspect("sku:4")

	d.must(d.command("feed", "install").Run())
	d.startRefresher()

	r := newReaders(d)
	awaitValue(t, "the update", r.skus, 1, newSKU(1, "kettle", "17.50"))
	awaitValue(t, "the insert", r.skus, 404, newSKU(404, "saucer", "2.00"))
	awaitValue(t, "the update of a key of two parts", r.stocks, stockKey{"eu/north", 1}, []stock{{6}})
	sandboxtest.Eventually(t, "the delete", func() bool { return isNotFound(r.skus.Get(t.Context(), 2)) })
	sandboxtest.Eventually(t, "the truncate", func() bool { return isNotFound(r.banners.Get(t.Context(), struct{}{})) })
	// New triggers make the other keys stale, and they are still served.
	if got := d.inspect("sku:4"); got.State != "stale" && got.Entry.Version == unchanged.Entry.Version {
		t.Errorf("a key that is not in the outbox went from %+v to %+v", unchanged, got)
	}

	d.exec("update skus set price = 29.00 where id = 4")
	awaitValue(t, "a write after the upgrade", r.skus, 4, newSKU(4, "teapot", "29.00"))
}

// The first release kept no index, so a commit that is linked to only some parts cannot find its keys.
func TestKeysFromBeforeTheIndexTurnStale(t *testing.T) {
	d := newDeployment(t, firstRelease)
	d.startPostgres("tables.sql", "feed.sql")
	d.adoptPostgres("envelopes.json")
	const key = "stock:eu%2Fnorth/1"
	d.wantState("fresh", key)

	d.startRefresher()

	sandboxtest.Eventually(t, "the key of two parts to be stale", func() bool { return d.inspect(key).State == "stale" })
	d.wantState("fresh", "sku:1")
}
