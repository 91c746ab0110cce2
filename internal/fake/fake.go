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
	changes []change

	loadFailure, changeFailure error // of every key
}

// Key is what has been set for one id.
type Key struct {
	Value, Stale string // payloads; empty if there is none
	Board        board.List
	Failure      error
}

// Verb says what a change does.
type Verb uint8

// The verbs.
const (
	Refresh Verb = iota
	RefreshAndWait
	Invalidate
)

func (v Verb) String() string { return [...]string{"refresh", "refresh", "invalidate"}[v] }

// change is a call that has succeeded, for some ids or for those that match a pattern.
type change struct {
	verb    Verb
	ids     []string
	pattern *cachekey.Pattern
}

func (c change) covers(id string) bool {
	return slices.Contains(c.ids, id) || c.pattern != nil && c.pattern.Matches(id)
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

// FailLoads makes every key's load fail with err, unless that is nil.
func (d *Dataset) FailLoads(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.loadFailure = err
}

// FailChanges makes every change fail with err, unless that is nil.
func (d *Dataset) FailChanges(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.changeFailure = err
}

// Get returns the payload of an id, which is empty if it is absent. Unless latest is set, a stale one comes first.
func (d *Dataset) Get(ctx context.Context, id string, latest bool) (payload string, stale bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	k := d.key(id)
	payload, stale = k.Value, k.Stale != "" && !latest
	if stale {
		payload = k.Stale
	} else {
		err = cmp.Or(d.loadFailure, k.Failure)
	}
	if d.many && (payload == "" || payload == codec.Nil) {
		payload = codec.EmptyList
	}
	return payload, stale, cmp.Or(ctx.Err(), err)
}

// Ask answers a question about a board.
func (d *Dataset) Ask(ctx context.Context, id string, q board.Question) (board.Answer, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	k := d.key(id)
	if err := cmp.Or(ctx.Err(), d.loadFailure, k.Failure); err != nil || k.Board.Member == "" {
		return board.Answer{}, err
	}
	return k.Board.Ask(q)
}

// Change records a change to some ids, or to those that match a pattern if there is one. It drops
// their stale values, unless the verb only asks for a load. It passes fail the index of each id whose load it waits for in vain.
func (d *Dataset) Change(ctx context.Context, verb Verb, ids []string, pattern *cachekey.Pattern, fail func(int, error)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := cmp.Or(ctx.Err(), d.changeFailure); err != nil {
		return err
	}
	c := change{verb: verb, pattern: pattern}
	for i, id := range ids {
		if err := cmp.Or(d.loadFailure, d.key(id).Failure); err != nil && verb == RefreshAndWait {
			fail(i, err)
		} else {
			c.ids = append(c.ids, id)
		}
	}
	d.changes = append(d.changes, c)
	for id, k := range d.keys {
		if verb != Refresh && c.covers(id) {
			k.Stale = ""
		}
	}
	return nil
}

// Changed reports whether a change with one of the verbs has covered an id.
func (d *Dataset) Changed(id string, verbs ...Verb) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.changes, func(c change) bool { return slices.Contains(verbs, c.verb) && c.covers(id) })
}
