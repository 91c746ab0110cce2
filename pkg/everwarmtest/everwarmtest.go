// Package everwarmtest gives a unit test a reader.Client that needs no server.
//
// Pass the client to the code under test, which calls reader.For and ranking.For as it always does.
// Its reads get what the test has set through For or ForRanking, and every other key is absent.
// No loader is called, so a dataset from postgres.Define may have a nil pool.
//
// Keys and values go through the real encoding: each read gets its own copy, a type that does not
// fit gives ErrSchema, and Fallback answers a failure. No time passes, so an answer's Age and FreshFor
// are zero. The client starts no goroutine, and all of this package is safe for concurrent use.
package everwarmtest

import (
	"testing"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/fake"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

// NewClient returns a client whose datasets are all empty. It shares nothing with other clients, and need not be closed.
func NewClient() *reader.Client {
	client := new(reader.Client)
	seal.Open(client).MakeFake(client)
	return client
}

// Dataset sets what a client's readers of one dataset get. A key or value that cannot be cached fails the test.
type Dataset[K comparable, V any] struct {
	t      testing.TB
	keys   cachekey.Codec[K]
	values *codec.Codec[V]
	fake   *fake.Dataset
}

// For returns the dataset that def names, in a client from NewClient. The code under test may make its readers before or after.
func For[K comparable, V any](t testing.TB, client *reader.Client, def dataset.Def[K, V]) *Dataset[K, V] {
	t.Helper()
	return open(t, client, def, false)
}

func open[K comparable, V any](t testing.TB, client *reader.Client, def dataset.Def[K, V], ranked bool) *Dataset[K, V] {
	t.Helper()
	cache := seal.Open(client).Fake
	if cache == nil {
		t.Fatal("everwarmtest: the client must come from everwarmtest.NewClient")
	}
	ds, err := spec.Of(def)
	d := &Dataset[K, V]{t: t}
	if err == nil {
		d.fake, err = cache.Dataset(ds, ranked)
	}
	if err != nil {
		t.Fatalf("everwarmtest: %v", err)
	}
	// spec.Of has refused any types that these would.
	d.keys, _ = cachekey.NewCodec[K]()
	d.values, _ = codec.New[V]()
	return d
}

// Set gives a key a value, and ends its failure.
func (d *Dataset[K, V]) Set(key K, value V) {
	d.t.Helper()
	payload := d.encode(value)
	d.edit(key, func(k *fake.Key) { k.Value, k.Failure = payload, nil })
}

// Delete makes a key absent, and ends its failure. It then reads as ErrNotFound,
// or as an empty list if a Def of the dataset has Rows: dataset.Many.
func (d *Dataset[K, V]) Delete(key K) {
	d.t.Helper()
	d.edit(key, func(k *fake.Key) { k.Value, k.Failure = "", nil })
}

// SetStale caches an old value for a key. Reads get it with Stale set, also while the key fails. Only a read with
// reader.Latest gets past it, to what Set, Delete or Fail says. RefreshAndWait and the invalidations drop it.
// The other refreshes do not, since a real client goes on serving the old value until its load is done.
func (d *Dataset[K, V]) SetStale(key K, old V) {
	d.t.Helper()
	payload := d.encode(old)
	d.edit(key, func(k *fake.Key) { k.Stale = payload })
}

// Fail makes a key's loads fail, and so its reads and RefreshAndWait, with an error that wraps err. As with a
// loader's error, it also matches ErrUnavailable, unless it matches ErrBadKey or ErrSchema. A nil err ends the failure.
func (d *Dataset[K, V]) Fail(key K, err error) {
	d.t.Helper()
	d.edit(key, func(k *fake.Key) { k.Failure = err })
}

// FailAll is Fail for every key, as when Postgres is down. Only FailAll(nil) ends it.
func (d *Dataset[K, V]) FailAll(err error) { d.fake.FailLoads(err) }

// FailChanges makes every refresh and invalidation fail, as when Redis is down. A nil err ends that.
func (d *Dataset[K, V]) FailChanges(err error) { d.fake.FailChanges(err) }

// Refreshed reports whether Refresh, RefreshAndWait, RefreshWhere or RefreshAll has succeeded for a key.
func (d *Dataset[K, V]) Refreshed(key K) bool {
	d.t.Helper()
	id, ok := d.id(key)
	return ok && d.fake.Changed(id, fake.Refresh, fake.RefreshAndWait)
}

// Invalidated reports whether Invalidate, InvalidateWhere or InvalidateAll has succeeded for a key.
func (d *Dataset[K, V]) Invalidated(key K) bool {
	d.t.Helper()
	id, ok := d.id(key)
	return ok && d.fake.Changed(id, fake.Invalidate)
}

func (d *Dataset[K, V]) edit(key K, edit func(*fake.Key)) {
	d.t.Helper()
	if id, ok := d.id(key); ok {
		d.fake.Edit(id, edit)
	}
}

func (d *Dataset[K, V]) id(key K) (string, bool) {
	d.t.Helper()
	id, err := d.keys.ID(key)
	return id, d.check(err)
}

func (d *Dataset[K, V]) encode(value V) string {
	d.t.Helper()
	payload, err := d.values.Encode(value)
	d.check(err)
	return string(payload)
}

// check does not stop the test, since it may be called from any goroutine.
func (d *Dataset[K, V]) check(err error) bool {
	d.t.Helper()
	if err != nil {
		d.t.Errorf("everwarmtest: %v", err)
	}
	return err == nil
}
