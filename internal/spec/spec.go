// Package spec holds the untyped form of a dataset, with which the other parts
// work. It checks the settings and fills in their defaults.
package spec

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/bloom"
	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/spec/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Def holds the settings of a Dataset.
type Def = dataset.Def[string, []byte]

// Dataset is the untyped form that a Def and a YAML dataset both become. Keys
// are ids (see docs/redis.md) and values are msgpack. dataset.Def documents the settings.
type Dataset struct {
	// Query and KeysQuery are the SQL behind Load and Keys, if any. The filter is
	// rebuilt when KeysQuery changes. Fallback and Shared stay with the typed Def.
	Def

	Key cachekey.Shape
	// Boards is the parsed Ranking of a checked dataset. It takes the place of Load.
	Boards *Ranking
	// Count, if set, is a faster way to learn how many ids Keys yields.
	Count func(ctx context.Context) (int64, error)
	// Origin, if set, names the database that Load reads. All refreshers of the dataset
	// must name the same one.
	Origin func(ctx context.Context) (string, error)
	// Check, if set, has Postgres check the SQL of a checked dataset. Its error
	// wraps dataset.ErrUnavailable only if Postgres could not be reached.
	Check func(ctx context.Context, checked *Dataset) error
	// BoardSource, which a ranking needs, returns its Prepare.
	BoardSource func(*Ranking) func(context.Context) (BoardQuery, error)
}

// Binder makes a dataset run its queries on a database.
type Binder func(*Dataset)

// CanLoad reports whether the dataset has a loader.
func (d *Dataset) CanLoad() bool { return d.Load != nil || d.Boards != nil }

// Watched reports whether the dataset follows the change feed.
func (d *Dataset) Watched() bool { return d.WatchAll || len(d.Watch) > 0 }

const (
	maxDuration = 10 * 365 * 24 * time.Hour
	maxTimeout  = 10 * time.Minute
	maxPinned   = 1024
)

// Of returns the checked dataset of a source, with its defaults filled in. A wrong
// setting gives an error that names it. The source is left as it is.
func Of(source dataset.Source) (*Dataset, error) {
	untyped := source.Untyped()
	switch content := seal.Open(&untyped).(type) {
	case *Dataset:
		return content.checked()
	case func() (Def, cachekey.Shape, error):
		def, key, err := content()
		if err != nil {
			return nil, fmt.Errorf("dataset %q: %w", def.Name, err)
		}
		ds := &Dataset{Def: def, Key: key}
		if bind, ok := seal.Open(&def).(Binder); ok {
			bind(ds)
		}
		return ds.checked()
	default:
		return nil, fmt.Errorf("%T is not a dataset.Def", source)
	}
}

// Untyped makes d a dataset.Source.
func (d *Dataset) Untyped() (untyped dataset.Untyped) {
	seal.Put[any](&untyped, d)
	return untyped
}

func (d *Dataset) checked() (*Dataset, error) {
	checked := *d
	for _, step := range []func() error{
		checked.checkName, checked.Key.Validate, checked.fillRanking, checked.checkEffect, checked.fillLimits,
		checked.checkMaintenance, checked.checkWatch, checked.fillBloom,
	} {
		if err := step(); err != nil {
			return nil, fmt.Errorf("dataset %q: %w", d.Name, err)
		}
	}
	return &checked, nil
}

func (d *Dataset) checkName() error {
	if !regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`).MatchString(d.Name) {
		return setting.Refuse("Name", "use 1 to 64 letters, digits, and after the first also _ . -")
	}
	if slices.Contains([]string{"everwarm", "asynq", "rebuild"}, d.Name) {
		return setting.Refuse("Name", "%q is reserved for the cache's own Redis keys", d.Name)
	}
	return nil
}

// checkEffect refuses the settings that would have no effect because the dataset has no Load.
func (d *Dataset) checkEffect() error {
	if d.CanLoad() {
		return nil
	}
	for _, s := range []struct {
		name string
		set  bool
	}{
		{"TTL", d.TTL != 0}, {"MaxStale", d.MaxStale != 0}, {"Retain", d.Retain != 0}, {"NullTTL", d.NullTTL != 0},
		{"MinInterval", d.MinInterval != 0}, {"Batch", d.Batch != 0}, {"MaxConcurrent", d.MaxConcurrent != 0},
		{"Keys", d.Keys != nil}, {"Schedule", d.Schedule != ""}, {"Watch", len(d.Watch) > 0},
		{"WatchAll", d.WatchAll}, {"Query", d.Query != ""}, {"KeysQuery", d.KeysQuery != ""},
		{"Version", d.Version != ""}, {"Bloom", d.Bloom != nil}, {"Hot", len(d.Hot.IDs) > 0 || d.Hot.Copies != 0},
	} {
		if s.set {
			return setting.Refuse(s.name, "has no effect without Load or postgres.Define; set it where the dataset is loaded")
		}
	}
	return nil
}

func (d *Dataset) fillLimits() error {
	for _, s := range []struct {
		name         string
		value, limit time.Duration
	}{
		{"TTL", d.TTL, maxDuration}, {"MaxStale", d.MaxStale, maxDuration}, {"Retain", d.Retain, maxDuration},
		{"NullTTL", d.NullTTL, maxDuration}, {"MinInterval", d.MinInterval, maxDuration}, {"Timeout", d.Timeout, maxTimeout},
		{"MaxLag", d.MaxLag, maxDuration},
	} {
		if s.value != 0 && (s.value < time.Millisecond || s.value > s.limit) {
			return setting.Refuse(s.name, "%v is not between 1ms and %v", s.value, s.limit)
		}
	}
	if !d.CanLoad() {
		return nil
	}
	d.Timeout = cmp.Or(d.Timeout, 10*time.Second)
	d.TTL = cmp.Or(d.TTL, time.Minute)
	d.NullTTL = cmp.Or(d.NullTTL, 30*time.Second)
	d.MaxStale = cmp.Or(d.MaxStale, min(max(time.Hour, 10*d.TTL), cmp.Or(d.Retain, maxDuration)))
	d.Retain = cmp.Or(d.Retain, max(24*time.Hour, d.MaxStale))
	d.Batch = cmp.Or(d.Batch, cachekey.MaxBatch)
	switch {
	case d.Retain < d.MaxStale:
		return setting.Refuse("Retain", "%v is shorter than the %v for which stale values are served", d.Retain, d.MaxStale)
	case d.Batch < 1 || d.Batch > cachekey.MaxBatch:
		return setting.Refuse("Batch", "%d is not between 1 and %d", d.Batch, cachekey.MaxBatch)
	case d.MaxConcurrent < 0:
		return setting.Refuse("MaxConcurrent", "%d is negative", d.MaxConcurrent)
	}
	return nil
}

func (d *Dataset) checkMaintenance() error {
	if len(d.Key) == 0 && d.Keys == nil && d.CanLoad() {
		d.Keys = func(context.Context) iter.Seq2[string, error] {
			return func(yield func(string, error) bool) { yield("", nil) }
		}
	}
	if d.Schedule != "" {
		if d.Keys == nil {
			return setting.Refuse("Schedule", "needs keys, to know what to keep warm")
		}
		if _, err := setting.ParseSchedule(d.Schedule); err != nil {
			return setting.Refuse("Schedule", "%v", err)
		}
	}
	switch {
	case d.Hot.Copies < 0 || d.Hot.Copies > cachekey.MaxCopies:
		return setting.Refuse("Hot.Copies", "%d is not between 1 and %d", d.Hot.Copies, cachekey.MaxCopies)
	case d.Hot.Copies > 0 && len(d.Hot.IDs) == 0:
		return setting.Refuse("Hot.Copies", "has no effect without ids to pin")
	case len(d.Hot.IDs) > maxPinned:
		return setting.Refuse("Hot.IDs", "%d ids are pinned, and the limit is %d", len(d.Hot.IDs), maxPinned)
	}
	return nil
}

func (d *Dataset) checkWatch() error {
	for _, w := range d.Watch {
		if w.Table == "" {
			return setting.Refuse("Watch", "an entry has no table")
		}
		if len(w.Key) != len(d.Key) {
			return setting.Refuse("Watch", "table %s names %d key columns, and the key has %d parts", w.Table, len(w.Key), len(d.Key))
		}
	}
	switch {
	case d.WatchAll && d.Query == "":
		return setting.Refuse("WatchAll", "needs Query, the SQL that says what Load reads")
	case len(d.Unwatched) > 0 && (!d.Watched() || d.Query == "" && d.KeysQuery == ""):
		return setting.Refuse("Unwatched", "has no effect unless the tables of a query are watched")
	case d.MaxLag != 0 && !d.Watched():
		return setting.Refuse("MaxLag", "has no effect unless the dataset is watched; set it where the dataset is loaded")
	case d.MaxLag != 0 && d.MaxLag < d.MinInterval:
		return setting.Refuse("MaxLag", "%v is shorter than the %v between two refreshes of a key", d.MaxLag, d.MinInterval)
	case d.Watched():
		d.MaxLag = cmp.Or(d.MaxLag, min(max(time.Second, 2*d.MinInterval), maxDuration))
	}
	return nil
}

func (d *Dataset) fillBloom() error {
	if d.Bloom == nil {
		return nil
	}
	b := *d.Bloom
	b.Schedule = cmp.Or(b.Schedule, "@every 1h")
	b.FalsePositiveRate = cmp.Or(b.FalsePositiveRate, 0.01)
	d.Bloom = &b
	switch {
	case len(d.Key) == 0:
		return setting.Refuse("Bloom", "has no effect on a dataset of one value")
	case d.Keys == nil:
		return setting.Refuse("Bloom", "needs keys, to know which ids exist")
	case !d.Watched() && !b.WritesAnnounced:
		return setting.Refuse("Bloom", "would hide new rows; watch the tables that keys reads, or declare that writes are announced")
	case !(b.FalsePositiveRate >= bloom.MinRate && b.FalsePositiveRate <= bloom.MaxRate):
		return setting.Refuse("Bloom.FalsePositiveRate", "%v is not between %v and %v", b.FalsePositiveRate, bloom.MinRate, bloom.MaxRate)
	}
	if _, err := setting.ParseSchedule(b.Schedule); err != nil {
		return setting.Refuse("Bloom.Schedule", "%v", err)
	}
	return nil
}

// CheckGuard returns the guard with its defaults filled in, or an error that names the wrong setting.
func CheckGuard(g dataset.Guard) (dataset.Guard, error) {
	switch {
	case g.MaxConcurrent < 0:
		return dataset.Guard{}, setting.Refuse("Guard.MaxConcurrent", "%d is negative", g.MaxConcurrent)
	case g.MaxRate < 0:
		return dataset.Guard{}, setting.Refuse("Guard.MaxRate", "%d is negative", g.MaxRate)
	}
	g.MaxConcurrent, g.MaxEager = cmp.Or(g.MaxConcurrent, 16), cmp.Or(g.MaxEager, 0.05)
	if !(g.MaxEager > 0 && g.MaxEager <= float64(g.MaxConcurrent)) {
		return dataset.Guard{}, setting.Refuse("Guard.MaxEager", "%v is not between 0 and the %d queries that may run at once", g.MaxEager, g.MaxConcurrent)
	}
	return g, nil
}
