package feed_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// listing returns a dataset that has one listed entry and no SQL.
func listing(name string, key cachekey.Shape, table string, columns ...string) *spec.Dataset {
	return &spec.Dataset{Def: spec.Def{Name: name, Watch: []dataset.Watch{{Table: table, Key: columns}}}, Key: key}
}

// querying returns a dataset that watches what its query reads.
func querying(name string, key cachekey.Shape, query string) *spec.Dataset {
	return &spec.Dataset{Def: spec.Def{Name: name, Query: query, WatchAll: true}, Key: key}
}

func withFilter(d *spec.Dataset, keys string) *spec.Dataset {
	d.KeysQuery, d.Bloom = keys, &dataset.Bloom{}
	return d
}

func install(t testing.TB, db *pgxpool.Pool, deployment string, datasets ...*spec.Dataset) *feed.Feed {
	t.Helper()
	f, err := feed.New(db, deployment)
	ok(t, err)
	ok(t, f.Install(context.Background(), datasets))
	return f
}

// recorder is a feed.Cache that lists what it is told: an id to refresh, +id
// to add to the filter, STALE, INVALID, and DISTRUST when the filter is replaced.
type recorder struct {
	told     []string
	progress feed.Progress
	fail     func(told string) error
	cached   []string // the ids that Matching searches; nil if it has no index
	outdated bool     // another definition has taken over
	paused   atomic.Bool
}

func (r *recorder) Serving() bool { return !r.outdated }

func (r *recorder) Matching(_ context.Context, patterns []cachekey.Pattern, limit int) (ids []string, complete bool, err error) {
	for _, id := range r.cached {
		if slices.ContainsFunc(patterns, func(p cachekey.Pattern) bool { return p.Matches(id) }) {
			ids = append(ids, id)
		}
	}
	return ids, r.cached != nil && len(ids) <= limit, nil
}

func (r *recorder) note(told ...string) error {
	for _, one := range told {
		if r.fail != nil && r.fail(one) != nil {
			return r.fail(one)
		}
	}
	r.told = append(r.told, told...)
	return nil
}

func (r *recorder) Refresh(_ context.Context, ids []string) error { return r.note(ids...) }
func (r *recorder) MarkStale(context.Context) error               { return r.note("STALE") }
func (r *recorder) InvalidateAll(context.Context) error           { return r.note("INVALID") }

func (r *recorder) AddToFilter(_ context.Context, ids []string) error {
	return r.note(strings.Fields("+" + strings.Join(ids, " +"))...)
}

func (r *recorder) Report(_ context.Context, p feed.Progress) error {
	if r.progress.Filter != "" && p.Filter != r.progress.Filter {
		r.told = append(r.told, "DISTRUST")
	}
	r.progress = p
	r.paused.Store(p.Behind)
	return nil
}

// take returns what it has been told since the last call, sorted and without repeats.
func (r *recorder) take() []string {
	told := r.told
	r.told = nil
	slices.Sort(told)
	return slices.Compact(told)
}

// rig is a consumer that a test drives by hand.
type rig struct {
	testing.TB
	*feed.Consumer
	db     *pgxpool.Pool
	owner  string
	caches []*recorder
	log    strings.Builder
}

// newRig returns a consumer that has not polled yet.
func newRig(t testing.TB, db *pgxpool.Pool, deployment string, datasets ...*spec.Dataset) *rig {
	t.Helper()
	f, err := feed.New(db, deployment)
	ok(t, err)
	r := &rig{TB: t, db: db, owner: "fleet"}
	r.Consumer = feed.NewConsumer(f, slog.New(slog.NewTextHandler(&r.log, nil)))
	for _, d := range datasets {
		r.caches = append(r.caches, new(recorder))
		r.Add(d, r.caches[len(r.caches)-1])
	}
	return r
}

// follow installs the datasets, and returns a consumer that is past the gap of their installation.
func follow(t testing.TB, db *pgxpool.Pool, datasets ...*spec.Dataset) *rig {
	t.Helper()
	install(t, db, "", datasets...)
	return newRig(t, db, "", datasets...).start()
}

func (r *rig) start() *rig {
	r.Helper()
	r.after("", slices.Repeat([]string{"STALE"}, len(r.caches))...)
	if r.log.Len() > 0 {
		r.Fatal(r.log.String())
	}
	return r
}

// after runs some SQL, catches up, and checks what each dataset's cache was told.
func (r *rig) after(sql string, want ...string) {
	r.Helper()
	exec(r, r.db, sql)
	ok(r, r.CatchUp(r.Context(), r.owner))
	for i, cache := range r.caches {
		told := cache.take()
		if at := slices.Index(told, ""); at >= 0 {
			told[at] = "VALUE" // of a dataset with no key
		}
		if slices.Sort(told); strings.Join(told, " ") != want[i] {
			r.Errorf("after %q, dataset %d was told %q, want %q\n%s", sql, i, told, want[i], r.log.String())
		}
	}
}

func (r *rig) outboxRows() int {
	return scalar[int](r, r.db, "select count(*) from everwarm_feed_default.outbox")
}
