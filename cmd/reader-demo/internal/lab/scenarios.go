package lab

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/aside"
	"github.com/everwarm/everwarm/cmd/reader-demo/internal/database"
	"github.com/everwarm/everwarm/cmd/reader-demo/internal/shop"
	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/pkg/reader"
)

// pollPeriod is how often a scenario looks for an event that it waits for.
const pollPeriod = 10 * time.Millisecond

// Scenario is a bounded experiment, with the result of its last run.
//
// The everyday traffic goes on meanwhile, and must stay out of the result. So a
// scenario counts what its own reads report, or reads a dataset that the everyday traffic does not.
type Scenario struct {
	ID       string  `json:"id"`
	Title    string  `json:"title"`
	About    string  `json:"about"`
	Disabled bool    `json:"disabled"`
	Result   *Result `json:"result"`

	run func(context.Context) (Result, error)
}

func (l *Lab) newScenarios() []Scenario {
	hot := "A rush on one product, with the local cache on."
	if l.ShopWithoutLocal != nil {
		hot = "A rush on one product, with the local cache off."
	}
	return []Scenario{
		{ID: "stampede", Title: "Stampede", run: l.stampede, About: "A crowd reads the result of one heavy query while it expires."},
		{ID: "absent", Title: "Absent ids", run: l.absentIDs, About: "A flood of requests for products that do not exist."},
		{ID: "flush", Title: "Flush", run: l.flush, Disabled: l.Redis == nil, About: "FLUSHALL, and then a crowd browses the whole catalogue."},
		{ID: "outage", Title: "Redis outage", run: l.outage, Disabled: l.Redis == nil, About: "Redis freezes for 4 seconds while a crowd reads pages that are cached."},
		{ID: "hot", Title: "Hot key", run: l.hotKey, About: hot},
		{ID: "edit", Title: "Edited row", run: l.editRow, About: "Plain SQL renames a category, and tells neither cache."},
		{ID: "writes", Title: "Continuous writes", run: l.continuousWrites, About: sprintf(
			"Bids keep changing %d lots while a crowd reads them. Cache-aside has a TTL of %[2]s, and everwarm a max_lag of %[2]s.",
			database.Lots, formatDuration(database.LotLag))},
	}
}

// compareQueries reports the Postgres queries that a crowd caused, in a dataset that only it reads.
func (l *Lab) compareQueries(ctx context.Context, dataset, subject string, crowd func() (pair[readStats], error)) (Result, error) {
	before, err := l.Refresher.Loads(ctx)
	if err != nil {
		return Result{}, err
	}
	reads, err := crowd()
	if err != nil {
		return Result{}, err
	}
	after, err := l.Refresher.Loads(ctx)
	summary := sprintf("For %d reads of %s on each side.", reads[everwarm].total, subject)
	if rejected := reads[everwarm].bySource[reader.FromFilter]; rejected > 0 {
		summary += sprintf(" The Bloom filter answered %d.", rejected)
	}
	queries := pair[int64]{after[dataset].Queries - before[dataset].Queries, reads[cacheAside].loaded}
	return Result{
		Comparisons: []Comparison{compare("Postgres queries", queries, reads)},
		Summary:     summary + " " + compareLatency(reads),
	}, err
}

func (l *Lab) stampede(ctx context.Context) (Result, error) {
	// Both sides start with a new value, so that it expires once during the crowd.
	_, err := l.Aside.Champions.Reload(ctx)
	if err = errors.Join(err, l.Shop.Champions.RefreshAndWait(ctx, struct{}{})); err != nil {
		return Result{}, err
	}
	return l.compareQueries(ctx, "champions", "one key", func() (pair[readStats], error) {
		reads, err := l.runCrowd(ctx, 800, l.readChampions)
		// No read waits for a rebuild, so one may still be under way. Its query belongs to the crowd.
		for err == nil {
			var entry reader.Entry[[]shop.Champion]
			if entry, err = l.Shop.Champions.Lookup(ctx, struct{}{}); !entry.Stale {
				break
			}
			if !background.Sleep(ctx, pollPeriod) {
				err = ctx.Err()
			}
		}
		return reads, err
	})
}

func (l *Lab) absentIDs(ctx context.Context) (Result, error) {
	return l.browse(ctx, "absent products", func() int64 { return database.Products + 1 + rand.Int64N(1e12) })
}

func (l *Lab) flush(ctx context.Context) (Result, error) {
	if err := l.Redis.FlushAll(ctx); err != nil {
		return Result{}, err
	}
	return l.browse(ctx, sprintf("%d products", database.Products), func() int64 { return 1 + rand.Int64N(database.Products) })
}

// browse has a crowd read products, and compares the queries.
func (l *Lab) browse(ctx context.Context, subject string, nextID func() int64) (Result, error) {
	return l.compareQueries(ctx, shop.ScenarioDataset, subject, func() (pair[readStats], error) {
		return l.runCrowd(ctx, 1000, func() read { return readSKU(l.Shop.ScenarioSKUs, l.Aside.ScenarioSKUs, nextID()) })
	})
}

// preload loads keys on both sides, so that a scenario starts with them cached for a whole TTL.
func preload[V any](ctx context.Context, values *reader.Reader[int64, V], asideValues *aside.Cache[V], ids ...int64) error {
	for _, id := range ids {
		if _, err := asideValues.Reload(ctx, id); err != nil {
			return err
		}
	}
	if err := values.RefreshAndWait(ctx, ids...); err != nil {
		return err
	}
	_, err := values.GetMany(ctx, ids)
	return err
}
