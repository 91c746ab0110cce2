package released

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/trace"

	"github.com/everwarm/everwarm/jobs"
	"github.com/everwarm/everwarm/pkg/cli"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
	_ "github.com/everwarm/everwarm/pkg/hotkey" // The manual names the package, and nothing in it.
	"github.com/everwarm/everwarm/pkg/metrics"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/tracing"
	"github.com/everwarm/everwarm/pkg/worker"
)

// These functions use every name that a release's README, manual and examples
// show. The compiler is their test: nothing calls them.
var (
	_ = []any{useDefinitions, useReader, useWorker, usePostgres}                    // the first release
	_ = []any{useWatchAll, useWideCalls, useSQLTx, useTracing, useJob, useEnvelope} // what the second added
)

// is compiles only if its argument can be assigned to a T.
func is[T any](T) {}

// returns compiles only if a call's results can be assigned to a T and an error.
func returns[T any](T, error) {}

func useDefinitions() {
	var duration time.Duration
	def := dataset.Def[int64, sku]{
		Name:     "sku",
		Load:     func(context.Context, []int64) (map[int64]sku, error) { return nil, dataset.ErrUnavailable },
		Keys:     func(context.Context) iter.Seq2[int64, error] { return nil },
		Fallback: func(context.Context, int64) (sku, error) { return sku{}, nil },
		Rows:     dataset.One,
		Shared:   true,

		TTL: duration, MaxStale: duration, Retain: duration, NullTTL: duration, Timeout: duration, MinInterval: duration,
		Batch: int(1), MaxConcurrent: int(1),

		Schedule: "@daily",
		Watch:    []dataset.Watch{{Table: "skus", Key: []string{"id"}}},
		Bloom:    &dataset.Bloom{Schedule: "@daily", FalsePositiveRate: float64(0.01), WritesAnnounced: true},
		Hot:      dataset.Hot[int64]{IDs: []int64{42}, Copies: int(1)},
	}
	is[dataset.Rows](dataset.Many)
	is[dataset.Source](def)
	cli.Main(def, dataset.Def[stockKey, []stock]{}, dataset.Def[struct{}, map[string]any]{}, dataset.Def[[16]byte, string]{})
}

func useReader(ctx context.Context, rdb redis.UniversalClient, client *reader.Client, r *reader.Reader[int64, sku], entry reader.Entry[sku]) {
	observer, err := metrics.New(prometheus.DefaultRegisterer)
	is[error](err)
	is[dataset.Observer](observer)
	returns[*reader.Client](reader.New(rdb, reader.Config{
		LocalBytes: int64(1), DisableLocal: true, HotKeyRate: int(1), DisableHotKeys: true,
		Prefix: "shop:", Queue: rdb, Guard: dataset.Guard{MaxConcurrent: int(1), MaxRate: int(1)},
		Logger: slog.Default(), Observer: observer,
	}))
	returns[*reader.Reader[int64, sku]](reader.For(client, dataset.Def[int64, sku]{Name: "sku"}))
	is[error](client.Close())

	returns[sku](r.Get(ctx, 1))
	returns[map[int64]sku](r.GetMany(ctx, []int64{1, 2}))
	returns[reader.Entry[sku]](r.Lookup(ctx, 1))
	is[error](r.Refresh(ctx, 1, 2))
	is[error](r.RefreshAndWait(ctx, 1, 2))
	is[error](r.Invalidate(ctx, 1, 2))
	is[error](r.InvalidateAll(ctx))

	is[sku](entry.Value)
	is[time.Duration](entry.Age)
	is[bool](entry.Stale)
	is[reader.Source](entry.Source)
}

func useWorker(ctx context.Context, rdb redis.UniversalClient, db *pgxpool.Pool, w *worker.Worker, observer dataset.Observer) {
	feed, err := postgres.NewFeed(db, "")
	is[error](err)
	is[*postgres.Feed](feed)
	returns[*worker.Worker](worker.New(rdb, worker.Config{
		Prefix: "shop:", Queue: rdb, Guard: dataset.Guard{}, Feed: feed, Logger: slog.Default(), Observer: observer,
	}))
	is[error](w.Add(dataset.Def[int64, sku]{}))
	is[error](w.Run(ctx))
}

func usePostgres(ctx context.Context, db *pgxpool.Pool, tx pgx.Tx) {
	returns[*pgxpool.Pool](postgres.Open(ctx, "postgres://localhost/shop", int(8)))
	_ = dataset.Def[int64, sku]{Load: postgres.Load[int64, sku](db, "select 1"), Keys: postgres.Keys[int64](db, "select 1")}
	returns[map[stockKey][]stock](postgres.LoadMany[stockKey, stock](db, "select 1")(ctx, []stockKey{}))
	is[error](postgres.Announce(ctx, tx, "default", "sku", int64(1001), int64(1002)))
	is[error](postgres.ErrNotInstalled)
}

func useWatchAll(db *pgxpool.Pool) {
	type pageKey struct {
		Game int
		Day  dataset.Date
	}
	day := dataset.Date{Year: int(2027), Month: time.January, Day: int(31)}
	var text string
	cli.Main(dataset.Def[pageKey, []stock]{
		Load:  postgres.LoadMany[pageKey, stock](db, text),
		Keys:  postgres.Keys[pageKey](db, text),
		Query: text, KeysQuery: text, Version: text,
		WatchAll: true, Unwatched: []string{"page_views"},
		Hot: dataset.Hot[pageKey]{IDs: []pageKey{{Game: 1, Day: day}}},
	}, dataset.Def[dataset.Date, sku]{})
}

func useWideCalls(ctx context.Context, r *reader.Reader[stockKey, []stock]) {
	is[error](r.LookupEach(ctx, []stockKey{}, func(_ stockKey, entry reader.Entry[[]stock], _ error) {
		is[time.Duration](entry.FreshFor)
	}))
	is[error](r.RefreshAll(ctx))
	is[error](r.RefreshWhere(ctx, stockKey{Depot: "west"}, "depot"))
	is[error](r.InvalidateWhere(ctx, stockKey{Depot: "west", SKU: 1}, "depot", "sku"))
}

func useSQLTx(ctx context.Context, tx *sql.Tx) {
	is[error](postgres.Announce(ctx, tx, "default", "stock", stockKey{"west", 1}))
}

func useTracing(provider trace.TracerProvider) {
	observer, _ := metrics.New(prometheus.DefaultRegisterer)
	_ = reader.Config{Observer: tracing.New(provider, observer)}
	_ = worker.Config{Observer: tracing.New(provider, nil)}
}

func useJob(prefix string) {
	returns[*asynq.Task](jobs.Refresh{Dataset: "sku", IDs: []string{"1001"}, IfStale: true}.Task(prefix))
}

func useEnvelope(header *envelope.Header, generation envelope.Generation, now envelope.Time) {
	state, until := header.State(generation, now)
	is[envelope.State](state)
	is[envelope.Time](until)
}

func TestSourcesKeepTheirNames(t *testing.T) {
	got := fmt.Sprintf("%s %s %s %s %s", reader.FromLocal, reader.FromRedis, reader.FromLoad, reader.FromFilter, reader.FromFallback)
	if want := "local redis load filter fallback"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestErrorsMatchUnderBothNames(t *testing.T) {
	for _, names := range [][2]error{
		{dataset.ErrNotFound, reader.ErrNotFound},
		{dataset.ErrUnavailable, reader.ErrUnavailable},
		{dataset.ErrBadKey, reader.ErrBadKey},
		{dataset.ErrSchema, reader.ErrSchema},
	} {
		err := fmt.Errorf("wrapped: %w", dataset.KeyErrors[int64]{7: names[0]})
		if byKey, ok := errors.AsType[dataset.KeyErrors[int64]](err); !ok || !errors.Is(byKey[7], names[1]) || !errors.Is(err, names[1]) {
			t.Errorf("%v does not match %v", err, names[1])
		}
	}
}
