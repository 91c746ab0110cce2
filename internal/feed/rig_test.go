package feed_test

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// lapse makes it look as if no fleet had held the feed for long.
const lapse = "select setval('everwarm_feed_default.pulse', 1)"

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

// recorder is a feed.Cache that lists what it is told: an id to mark, +id to add
// to the filter, STALE, INVALID, and DISTRUST when the filter is replaced.
type recorder struct {
	fail     func(told string) error
	cached   []string    // the ids that Matching searches; nil if it has no index
	outdated atomic.Bool // another definition has taken over

	mu       sync.Mutex
	told     []string
	rightAt  map[string]time.Time // of the first mark of each id, and of STALE, since the last take
	causes   map[string]int       // marks, by table and reason
	reported feed.Progress
}

func (r *recorder) Serving() bool { return !r.outdated.Load() }

func (r *recorder) Matching(_ context.Context, patterns []cachekey.Pattern, limit int) (ids []string, complete bool, err error) {
	for _, id := range r.cached {
		if slices.ContainsFunc(patterns, func(p cachekey.Pattern) bool { return p.Matches(id) }) {
			ids = append(ids, id)
		}
	}
	return ids, r.cached != nil && len(ids) <= limit, nil
}

func (r *recorder) note(rightAt time.Time, told ...string) error {
	for _, one := range told {
		if r.fail != nil && r.fail(one) != nil {
			return r.fail(one)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.told = append(r.told, told...)
	for _, one := range told {
		if _, marked := r.rightAt[one]; !marked {
			r.rightAt[one] = rightAt
		}
	}
	return nil
}

// MoveMembers records each member as a key whose last part it is.
func (r *recorder) MoveMembers(ctx context.Context, members map[string][]string, rightAt, _ time.Time) error {
	var ids []string
	for board, texts := range members {
		for _, text := range texts {
			ids = append(ids, board+"/"+text)
		}
	}
	return r.MarkKeys(ctx, ids, rightAt)
}

func (r *recorder) MarkKeys(_ context.Context, ids []string, rightAt time.Time) error {
	return r.note(rightAt, ids...)
}

func (r *recorder) MarkAll(_ context.Context, rightAt time.Time) error {
	return r.note(rightAt, "STALE")
}

func (r *recorder) InvalidateAll(context.Context) error { return r.note(time.Time{}, "INVALID") }

func (r *recorder) AddToFilter(_ context.Context, ids []string) error {
	return r.note(time.Time{}, strings.Fields("+"+strings.Join(ids, " +"))...)
}

func (r *recorder) CountMarks(table string, reason report.Reason, n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.causes[strings.TrimSpace(table+" "+string(reason))] += n
}

func (r *recorder) Report(_ context.Context, p feed.Progress) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reported.Filter != "" && p.Filter != r.reported.Filter {
		r.told = append(r.told, "DISTRUST")
	}
	r.reported = p
	return nil
}

func (r *recorder) progress() feed.Progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.reported
}

func (r *recorder) paused() bool { return r.progress().Behind }

func (r *recorder) wasTold(what string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Contains(r.told, what)
}

// marks returns how many marks have had a cause, such as "public.t bulk".
func (r *recorder) marks(cause string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.causes[cause]
}

// take returns what it has been told since the last call, sorted and without repeats.
func (r *recorder) take() []string { return slices.Sorted(maps.Keys(r.takeTimes())) }

// takeTimes is like take, but also returns the rightAt of each first mark.
func (r *recorder) takeTimes() map[string]time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	told := map[string]time.Time{}
	for _, one := range r.told {
		told[one] = r.rightAt[one]
	}
	r.told = nil
	clear(r.rightAt)
	return told
}

// asker is a feed.Requests that holds at most one request.
type asker struct {
	arrived chan struct{}
	waiting atomic.Pointer[feed.Answer]
}

func (a *asker) Arrived() <-chan struct{} { return a.arrived }

func (a *asker) Take() feed.Answer {
	if answer := a.waiting.Swap(nil); answer != nil {
		return *answer
	}
	return nil
}

// ask makes a request, and returns the answers so far by dataset.
func (a *asker) ask() (answers func() map[string]bool) {
	var mu sync.Mutex
	followed := map[string]bool{}
	a.waiting.Store(new(feed.Answer(func(dataset string, yes bool) {
		mu.Lock()
		defer mu.Unlock()
		followed[dataset] = yes
	})))
	select {
	case a.arrived <- struct{}{}:
	default:
	}
	return func() map[string]bool {
		mu.Lock()
		defer mu.Unlock()
		return maps.Clone(followed)
	}
}

// rig is a consumer that a test drives by hand.
type rig struct {
	testing.TB
	*feed.Consumer
	asker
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
	r.arrived = make(chan struct{}, 1)
	r.Consumer = feed.NewConsumer(f, &r.asker, slog.New(slog.NewTextHandler(&r.log, nil)))
	for _, d := range datasets {
		r.caches = append(r.caches, &recorder{rightAt: map[string]time.Time{}, causes: map[string]int{}})
		r.Add(d, r.caches[len(r.caches)-1])
	}
	r.SetPatience(time.Minute) // Only the tests of trouble depend on how quick the machine is.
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

// poll polls once, and reports whether more may be waiting.
func (r *rig) poll() (more bool) {
	r.Helper()
	more, err := r.Poll(r.Context(), r.owner)
	ok(r, err)
	return more
}

// run runs the consumer by itself, until stop is called or the test ends.
func (r *rig) run() (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := r.Run(ctx, r.owner); ctx.Err() == nil {
			r.Errorf("the consumer stopped: %v", err)
		}
	})
	r.Cleanup(running.Wait)
	return func() {
		cancel()
		running.Wait()
	}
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
