package lab

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/database"
)

// crowdTime is how long a scenario's load lasts. It is longer than the champions' TTL.
const crowdTime = 4 * time.Second

// Scenario is a bounded experiment, with the result of its last run.
type Scenario struct {
	ID       string  `json:"id"`
	Title    string  `json:"title"`
	About    string  `json:"about"`
	Disabled bool    `json:"disabled"`
	Result   *Result `json:"result"`

	run func(context.Context) (Result, error)
}

func (l *Lab) catalogue() []Scenario {
	hot := "A rush on one product, which the local cache absorbs."
	if l.Remote != nil {
		hot = "A rush on one pinned product, with the local cache off."
	}
	return []Scenario{
		{ID: "stampede", Title: "Stampede", run: l.stampede, About: "A crowd reads the result of one heavy query while it expires."},
		{ID: "absent", Title: "Absent ids", run: l.absentIDs, About: "A flood of requests for products that do not exist."},
		{ID: "flush", Title: "Flush", run: l.flush, Disabled: l.Redis == nil, About: "FLUSHALL, and then a crowd browses the whole catalogue."},
		{ID: "outage", Title: "Redis outage", run: l.outage, Disabled: l.Redis == nil, About: "Redis freezes for 4 seconds while visitors keep reading."},
		{ID: "hot", Title: "Hot key", run: l.hotKey, About: hot},
		{ID: "edit", Title: "Edited row", run: l.editRow, About: "Plain SQL changes a price, and tells neither cache."},
	}
}

// prime makes a read on both sides, so that a scenario starts with its key cached.
func prime(ctx context.Context, r read) error {
	_, warmErr := r[everwarm](ctx)
	_, plainErr := r[cacheAside](ctx)
	return errors.Join(warmErr, plainErr)
}

func (l *Lab) stampede(ctx context.Context) (Result, error) {
	if err := prime(ctx, l.readChampions()); err != nil {
		return Result{}, err
	}
	o, err := l.crowd(ctx, 800, l.readChampions)
	return compareQueries(o, "champions"), err
}

func (l *Lab) absentIDs(ctx context.Context) (Result, error) {
	o, err := l.crowd(ctx, 1000, func() read {
		return readSKU(l.Shop, l.Aside, database.Products+1+rand.Int64N(1e12))
	})
	return compareQueries(o, "sku"), err
}

func (l *Lab) flush(ctx context.Context) (Result, error) {
	if err := l.Redis.FlushAll(ctx); err != nil {
		return Result{}, err
	}
	o, err := l.crowd(ctx, 1000, func() read {
		return readSKU(l.Shop, l.Aside, 1+rand.Int64N(database.Products))
	})
	return compareQueries(o, "sku"), err
}

func (l *Lab) outage(ctx context.Context) (_ Result, err error) {
	for _, node := range l.Redis.Nodes() {
		defer func() { err = errors.Join(err, node.Thaw()) }()
		if err := node.Freeze(); err != nil {
			return Result{}, err
		}
	}
	o, err := l.crowd(ctx, 200, l.everyday)
	warm, plain := o[everwarm], o[cacheAside]
	r := Result{Unit: "Postgres queries", Everwarm: warm.queries.total(), Aside: plain.queries.total()}
	r.Line = fmt.Sprintf("everwarm answered %d%% of reads from memory (p99 %s); cache-aside answered %d%% from Postgres (p99 %s).",
		warm.percent(), brief(warm.p99), plain.percent(), brief(plain.p99))
	return r, err
}

func (l *Lab) hotKey(ctx context.Context) (Result, error) {
	shop := l.Shop
	if l.Remote != nil {
		shop = l.Remote
	}
	sale := readSKU(shop, l.Aside, database.Pinned)
	if err := prime(ctx, sale); err != nil {
		return Result{}, err
	}
	o, err := l.crowd(ctx, 2000, func() read { return sale })
	warm, plain := o[everwarm], o[cacheAside]
	r := Result{Unit: "commands on the busiest node", Everwarm: warm.commands.largest(), Aside: plain.commands.largest()}
	r.Line = english().Sprintf("For %d reads, the busiest Redis node took %d commands from everwarm and %d from cache-aside.",
		warm.total(), r.Everwarm, r.Aside)
	return r, err
}

func (l *Lab) editRow(ctx context.Context) (Result, error) {
	id := 1 + rand.Int64N(database.Products)
	if err := prime(ctx, readSKU(l.Shop, l.Aside, id)); err != nil {
		return Result{}, err
	}
	price, err := l.Database.RaisePrice(ctx, id)
	if err != nil {
		return Result{}, err
	}
	committed := time.Now()
	var seen pair[bool]
	var outdated pair[time.Duration]
	for !seen[everwarm] || (!seen[cacheAside] && outdated[cacheAside] < crowdTime) {
		warm, warmErr := l.Shop.SKUs.Get(ctx, id)
		plain, plainErr := l.Aside.SKUs.Get(ctx, id)
		if err := errors.Join(warmErr, plainErr); err != nil {
			return Result{}, err
		}
		isNew := pair[bool]{warm.Price == price, len(plain.Rows) == 1 && plain.Rows[0].Price == price}
		for i := range seen {
			if !seen[i] {
				seen[i], outdated[i] = isNew[i], time.Since(committed)
			}
		}
		time.Sleep(5 * time.Millisecond)
	}
	r := Result{Unit: "ms showing the old price", Everwarm: outdated[everwarm].Milliseconds(), Aside: outdated[cacheAside].Milliseconds()}
	verdict := "still had the old one after"
	if seen[cacheAside] {
		verdict = "had it after"
	}
	r.Line = fmt.Sprintf("everwarm served the new price %s after the commit; cache-aside %s %s.",
		brief(outdated[everwarm]), verdict, brief(outdated[cacheAside]))
	return r, nil
}
