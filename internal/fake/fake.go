// Package fake holds in memory what a test has set, in place of Redis and the database.
// Package everwarmtest writes to it, and package reader reads from it.
package fake

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Cache is the datasets of one client. The zero value has none.
type Cache struct {
	datasets sync.Map // of *Dataset, by name
}

// Dataset returns the dataset of a name, which starts empty. It refuses a definition that does not suit an earlier one.
func (c *Cache) Dataset(ds *spec.Dataset, ranked bool) (*Dataset, error) {
	known, _ := c.datasets.LoadOrStore(ds.Name, &Dataset{shape: ds.Key, ranked: ranked, keys: map[string]*Key{}})
	d := known.(*Dataset)
	switch {
	case !d.shape.Matches(ds.Key):
		return nil, fmt.Errorf("dataset %q: %w: its key is (%s) here, and (%s) elsewhere", ds.Name, dataset.ErrBadKey, ds.Key, d.shape)
	case d.ranked != ranked:
		return nil, fmt.Errorf("dataset %q: %w: it is used both as a ranking and as another dataset", ds.Name, dataset.ErrBadKey)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.many = d.many || ds.Rows == dataset.Many
	return d, nil
}

// Dataset is safe for concurrent use.
type Dataset struct {
	shape  cachekey.Shape
	ranked bool

	mu      sync.Mutex
	many    bool
	keys    map[string]*Key
	failure error // of every key
	changes []change
}

// Key is what has been set for one id.
type Key struct {
	Value, Stale string // payloads; empty if there is none
	Board        board.List
	Failure      error
}

// Verb says what a change does.
type Verb string

// The verbs.
const (
	Refresh    Verb = "refresh"
	Invalidate Verb = "invalidate"
)

// change is a call that has succeeded, for one id or for those that match a pattern.
type change struct {
	verb    Verb
	id      string
	pattern *cachekey.Pattern
}

// Edit calls edit with the key of an id, while no other call sees it.
func (d *Dataset) Edit(id string, edit func(*Key)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	edit(d.key(id))
}

func (d *Dataset) key(id string) *Key {
	if d.keys[id] == nil {
		d.keys[id] = new(Key)
	}
	return d.keys[id]
}

// FailAll makes every key fail with err, unless that is nil.
func (d *Dataset) FailAll(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failure = err
}

// Get returns the payload of an id, which is empty if it is absent. Unless latest is set, a stale one comes first.
func (d *Dataset) Get(ctx context.Context, id string, latest bool) (payload string, stale bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	k := d.key(id)
	switch {
	case ctx.Err() == nil && k.Stale != "" && !latest:
		return k.Stale, true, nil
	case k.Value == "" && d.many:
		payload = codec.EmptyList
	default:
		payload = k.Value
	}
	return payload, false, cmp.Or(ctx.Err(), d.failure, k.Failure)
}

// Ask answers a question about a board.
func (d *Dataset) Ask(ctx context.Context, id string, q board.Question) (board.Answer, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	k := d.key(id)
	if err := cmp.Or(ctx.Err(), d.failure, k.Failure); err != nil || k.Board.Member == "" {
		return board.Answer{}, err
	}
	return k.Board.Ask(q)
}

// Change records a change to some ids, or to those that match a pattern if there is one, and
// drops their stale values. It passes fail the index of each id that has a failure.
func (d *Dataset) Change(ctx context.Context, verb Verb, ids []string, pattern *cachekey.Pattern, fail func(int, error)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := cmp.Or(ctx.Err(), d.failure); err != nil {
		return err
	}
	for i, id := range ids {
		if k := d.key(id); k.Failure != nil {
			fail(i, k.Failure)
		} else {
			k.Stale, d.changes = "", append(d.changes, change{verb: verb, id: id})
		}
	}
	if pattern != nil {
		d.changes = append(d.changes, change{verb: verb, pattern: pattern})
		for id, k := range d.keys {
			if pattern.Matches(id) {
				k.Stale = ""
			}
		}
	}
	return nil
}

// Changed reports whether a change with this verb has covered an id.
func (d *Dataset) Changed(verb Verb, id string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.changes, func(c change) bool {
		if c.pattern != nil {
			return c.verb == verb && c.pattern.Matches(id)
		}
		return c.verb == verb && c.id == id
	})
}
